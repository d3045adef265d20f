package fstree

import (
	"bytes"
	"context"
	"errors"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/ulikunitz/xz"

	"sandbar/internal/sandbox"
)

func TestCopyingIsBounded(t *testing.T) {
	if _, err := layer(t, "a->.", "b->.").glob(t.Context(), "*/*/*/*/*/*/*/*/none", false, 100); sandbox.CodeOf(err) != sandbox.CodeInvalid {
		t.Errorf("a pattern over links to . gives %v", err)
	}
	tree := layer(t, "file", "a=>file", "b=>file")
	if size := tree.ContentBytes(); size != 4 {
		t.Errorf("the tree holds %d bytes", size)
	}
	for limits, fits := range map[Limits]bool{{Bytes: 12, Entries: 4}: true, {Bytes: 11, Entries: 4}: false, {Bytes: 12, Entries: 3}: false} {
		if err := new(limits).Spend(tree); (err == nil) != fits {
			t.Errorf("%+v gives %v", limits, err)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := WriteTar(ctx, io.Discard, []Entry{{Node: tree}}, TarOptions{}); !errors.Is(err, context.Canceled) {
		t.Errorf("a canceled copy gives %v", err)
	}
}

func TestSavedLayerHoldsDir(t *testing.T) {
	for entry, want := range map[string][2]bool{
		"a/b/file": {true, false}, "a/other": {false, false}, "a/b/\xff/not-utf8": {true, false},
		"a/.wh.b": {false, true}, "a/.wh..wh..opq": {false, true}, "a->c": {false, true},
	} {
		name := filepath.Join(t.TempDir(), "erofs")
		if err := layer(t, entry).WriteEROFS(name); err != nil {
			t.Fatal(err)
		}
		file, err := os.Open(name)
		if err != nil {
			t.Fatal(err)
		}
		tree, err := ReadEROFS(file)
		if err := errors.Join(err, file.Close()); err != nil {
			t.Fatal(err)
		}
		if held, hides := tree.HoldsDir("/a/b/"); [2]bool{held, hides} != want {
			t.Errorf("with %s: held %v, hides %v", entry, held, hides)
		}
	}
}

func TestXZTakesOneDictionary(t *testing.T) {
	const dictionary = 1 << 20
	var packed bytes.Buffer
	w, err := xz.WriterConfig{DictCap: dictionary, BlockSize: 32}.NewWriter(&packed)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := w.Write(archive(t, "a")); errors.Join(err, w.Close()) != nil {
		t.Fatal(err)
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	tree, err := readTar(t, DefaultLimits, packed.Bytes())
	runtime.ReadMemStats(&after)
	if taken := after.TotalAlloc - before.TotalAlloc; err != nil || tree.Lookup("a") == nil || taken > 4*dictionary {
		t.Errorf("a stream of small blocks took %d bytes (%v)", taken, err)
	}

	// The first block's header follows the stream's. Its fifth byte is the dictionary's size, and its last four a checksum.
	header := packed.Bytes()[12:24]
	header[4] = 32 // 256 MiB
	le.PutUint32(header[8:], crc32.ChecksumIEEE(header[:8]))
	if _, err := readTar(t, DefaultLimits, packed.Bytes()); sandbox.CodeOf(err) != sandbox.CodeInvalid || !strings.Contains(err.Error(), "dictionary") {
		t.Errorf("a dictionary over the limit gives %v", err)
	}
}
