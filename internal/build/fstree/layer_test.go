package fstree

import (
	"archive/tar"
	"bytes"
	"encoding/hex"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

func TestUnlistedDirectoryKeepsTheLowerOne(t *testing.T) {
	// The tests' archives give what they list the owner 70000.
	for _, tt := range []struct {
		layers string // bottom first
		kept   bool
	}{
		{"a/b/ | a/b/x", true},
		{"a/b/ | other | a/b/x", true},
		{"a/b/ | a/b/.wh..wh..opq", true},
		{"a/b/ | a/.wh..wh..opq a/b/x", false},
		{"a/b/ | a/.wh..wh..opq | a/b/x", false},
		{"a/b/ | a/.wh.b | a/b/x", false},
		{"a/b/ | a/b/x a/.wh.b", false},
		{"a/b | a/b/x", false},
		{"c/b/ a->c | a/b/x", false},
	} {
		var merged, top *Node
		var saved []io.ReaderAt
		for entries := range strings.SplitSeq(tt.layers, "|") {
			merged, top = Merge(merged, layer(t, strings.Fields(entries)...)), layer(t, strings.Fields(entries)...)
			name := filepath.Join(t.TempDir(), "erofs")
			if err := top.InheritDirs(saved); err != nil {
				t.Fatal(err)
			}
			if err := top.WriteEROFS(name); err != nil {
				t.Fatal(err)
			}
			image, _ := os.ReadFile(name)
			saved = slices.Insert(saved, 0, io.ReaderAt(bytes.NewReader(image)))
		}
		for how, tree := range map[string]*Node{"merged": merged, "stacked": top} {
			if dir := tree.Lookup("a/b"); (dir.uid == 70_000 && dir.mode == fs.ModeDir|fs.ModeSetgid|0o750) != tt.kept {
				t.Errorf("%s, %s: a/b is %d %s", tt.layers, how, dir.uid, dir.mode)
			}
		}
	}
}

func TestCompressions(t *testing.T) {
	plain := archive(t, "a")
	pack := func(open func(io.Writer) (io.WriteCloser, error)) []byte {
		var packed bytes.Buffer
		w, _ := open(&packed)
		_, _ = w.Write(plain)
		_ = w.Close()
		return packed.Bytes()
	}
	zstandard := pack(func(w io.Writer) (io.WriteCloser, error) { return zstd.NewWriter(w) })
	// Go has no bzip2 writer.
	bzip2, _ := hex.DecodeString("425a68393141592653596090e59300006cdb80c980600065800000e0001e000808200054349ea0000f50493546833441" +
		"99c7434207b021131e4f24d7be1022020b3138118681d66a5f0b9234bdb494d9980f8bb9229c2848304872c980")
	for name, data := range map[string][]byte{
		"none": plain, "zstd": zstandard, "bzip2": bzip2,
		"gzip":                       pack(func(w io.Writer) (io.WriteCloser, error) { return gzip.NewWriter(w), nil }),
		"xz":                         pack(func(w io.Writer) (io.WriteCloser, error) { return xz.NewWriter(w) }),
		"zstd after a skipped frame": append([]byte("\x5e\x2a\x4d\x18\x03\x00\x00\x00abc"), zstandard...),
	} {
		tree, err := readTar(t, DefaultLimits, data)
		if err != nil || !slices.Equal(list(t, tree), []string{"a:a"}) || !NewFile(data).IsArchive() {
			t.Errorf("%s: %v", name, err)
		}
	}
	plain = bytes.Repeat([]byte("text "), 500)
	for _, data := range [][]byte{nil, plain, make([]byte, 1024), pack(func(w io.Writer) (io.WriteCloser, error) { return gzip.NewWriter(w), nil })} {
		if NewFile(data).IsArchive() {
			t.Errorf("%.20q is taken for an archive", data)
		}
	}
}

func TestSelecting(t *testing.T) {
	tree := layer(t, "a/x.go", "a/x.md", "a/b/y.go", "a/b/y.md", "top.md")
	found, _ := tree.Glob(t.Context(), "a/**/*.go", true)
	if got := strings.Join(list(t, tree.WithParents(found)), " "); got != "a/b/y.go:a/b/y.go a/x.go:a/x.go" {
		t.Errorf("with parents: %s", got)
	}
	found, _ = tree.Glob(t.Context(), "*", false)
	kept, err := Exclude(t.Context(), found, []string{"*.md", "b", "!b/y.md"})
	if err != nil || len(kept) != 1 || strings.Join(list(t, kept[0].Node), " ") != "b/y.md:a/b/y.md x.go:a/x.go" {
		t.Errorf("excluding gives %v, %v", kept, err)
	}
	if tree.Entries() != 7 {
		t.Error("selecting changed the tree")
	}
}

func TestWriteTarKeepsWhatALayerHas(t *testing.T) {
	tree := layer(t, "d/", "d/file", "link=>d/file", "unlisted/x")
	var data bytes.Buffer
	if err := WriteTar(t.Context(), &data, []Entry{{Node: tree, Owned: true}}, TarOptions{}); err != nil {
		t.Fatal(err)
	}
	var names []string
	for archive := tar.NewReader(&data); ; {
		header, err := archive.Next()
		if err != nil {
			break
		}
		names = append(names, header.Name+header.Linkname)
		if header.Linkname == "" && (header.Uid != 70_000 || header.Mode != 0o2750 || header.PAXRecords[paxXattr+"security.capability"] == "") {
			t.Errorf("got %+v", header)
		}
	}
	if want := []string{"d", "d/file", "linkd/file", "unlisted/x"}; !slices.Equal(names, want) {
		t.Errorf("got %q, want %q", names, want)
	}
}

func TestEntriesBelowALinkAreChargedTheirWholePath(t *testing.T) {
	long := strings.Repeat("d", 250)
	limits, entries := Limits{Bytes: 100, Entries: 100, NameBytes: 1000}, []string{long + "/", "l->" + long, "l/1", "l/2", "l/3"}
	if _, err := readTar(t, limits, archive(t, entries...)); err == nil || !strings.Contains(err.Error(), "limit of 1000 bytes") {
		t.Errorf("got %v", err)
	}
}
