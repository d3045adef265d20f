package fstree

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"sandbar/internal/shorttest"
)

func TestCompressedLayerIsRead(t *testing.T) {
	shorttest.Skip(t, "erofs-utils")
	random, dir := rand.New(rand.NewPCG(1, 2)), t.TempDir()
	files := map[string][]byte{"zeros": make([]byte, 20<<20)}
	for i := range 200 {
		// Runs that compress well, badly and not at all give extents of every kind and length.
		var content []byte
		for range 1 + random.IntN(8) {
			variety := []int{1, 2, 256}[random.IntN(3)]
			for range random.IntN(1 << (8 + random.IntN(10))) {
				content = append(content, byte(random.IntN(variety)))
			}
		}
		if i%4 == 0 {
			content = content[:len(content)/blockSize*blockSize]
		}
		files[fmt.Sprint(i)] = content
	}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	// These are the flags in the scripts of internal/image.
	name := filepath.Join(t.TempDir(), "layer")
	if output, err := exec.Command("mkfs.erofs", "--quiet", "-zlz4", "-C16384", name, dir).CombinedOutput(); err != nil {
		t.Fatalf("mkfs.erofs: %v\n%s", err, output)
	}
	image, _ := os.ReadFile(name)
	tree, err := ReadEROFS(bytes.NewReader(image))
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range files {
		var got bytes.Buffer
		if err := tree.Lookup(name).copyTo(&got); err != nil || !bytes.Equal(got.Bytes(), want) {
			t.Errorf("the file %s of %d bytes came back changed (%v)", name, len(want), err)
		}
	}
}
