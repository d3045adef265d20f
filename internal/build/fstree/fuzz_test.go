package fstree

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/ulikunitz/xz"

	"sandbar/internal/sandbox"
)

// FuzzReadLayer wants a layer either refused as the sender's fault, or whole in its image.
func FuzzReadLayer(f *testing.F) {
	f.Add(archive(f, "a/", "a/x", "y=>a/x", "link->/anywhere"))
	f.Add(archive(f, "a/.wh..wh..opq", "b/.wh.gone", "link->b", "link/x"))
	f.Add(archive(f, "a", "a/b", "../c"))
	var packed bytes.Buffer
	if w, err := (xz.WriterConfig{DictCap: 4096}).NewWriter(&packed); err == nil {
		_, _ = w.Write(archive(f, "a/", "a/x"))
		_ = w.Close()
	}
	f.Add(packed.Bytes())
	f.Fuzz(func(t *testing.T, data []byte) {
		tree, err := readTar(t, Limits{Bytes: 1 << 20, Entries: 100, NameBytes: 1 << 16}, data)
		if err != nil {
			if sandbox.CodeOf(err) != sandbox.CodeInvalid {
				t.Errorf("the host takes the blame: %v", err)
			}
			return
		}
		name := filepath.Join(t.TempDir(), "image")
		if err := tree.WriteEROFS(name); err != nil {
			t.Fatal(err)
		}
		image, _ := os.ReadFile(name)
		again, err := ReadEROFS(bytes.NewReader(image))
		if err != nil {
			t.Fatal(err)
		}
		if got, want := list(t, again), list(t, tree); !slices.Equal(got, want) {
			t.Errorf("the image holds %q, and the layer %q", got, want)
		}
	})
}
