package sparse_test

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"sandbar/internal/sparse"
)

const (
	page = 4096
	size = 8<<20 + 100
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// file makes a sparse file in which each given page is filled with its byte.
func file(t *testing.T, pages map[int64]byte) string {
	t.Helper()
	f, err := os.Create(filepath.Join(t.TempDir(), "file"))
	must(t, err)
	defer f.Close()
	for n, fill := range pages {
		_, err := f.WriteAt(bytes.Repeat([]byte{fill}, page), n*page)
		must(t, err)
	}
	must(t, f.Truncate(size))
	return f.Name()
}

func check(t *testing.T, path string, pages map[int64]byte, want ...sparse.Range) {
	t.Helper()
	got, err := os.ReadFile(path)
	must(t, err)
	content, err := os.ReadFile(file(t, pages))
	must(t, err)
	if !bytes.Equal(got, content) {
		t.Error("content differs")
	}
	f, err := os.Open(path)
	must(t, err)
	defer f.Close()
	ranges, err := sparse.DataRanges(f)
	must(t, err)
	if !slices.Equal(ranges, want) {
		t.Errorf("data ranges = %v, want %v", ranges, want)
	}
}

func span(first, count int64) sparse.Range {
	return sparse.Range{Offset: first * page, Length: count * page}
}

func TestCloneKeepsHolesAndNeverOverwrites(t *testing.T) {
	pages := map[int64]byte{1: 'a', 2: 'b', 2048: 'c'}
	dst := filepath.Join(t.TempDir(), "clone")
	must(t, sparse.Clone(dst, file(t, pages)))
	if err := sparse.Clone(dst, file(t, nil)); !errors.Is(err, fs.ErrExist) {
		t.Errorf("clone onto an existing file: %v", err)
	}
	check(t, dst, pages, span(1, 2), sparse.Range{Offset: 2048 * page, Length: 100})
}

func TestDig(t *testing.T) {
	pages := map[int64]byte{}
	for n := range int64(1500) {
		pages[n] = 0
	}
	pages[3], pages[1023], pages[1024] = 'a', 'b', 'c'
	path := file(t, pages)
	must(t, sparse.Dig(path))
	check(t, path, pages, span(3, 1), span(1023, 2))
}

func TestOverlayCopiesWrittenZerosButNotHoles(t *testing.T) {
	dst := file(t, map[int64]byte{0: 'a', 1: 'b', 2: 'c'})
	changed, err := sparse.Overlay(dst, file(t, map[int64]byte{1: 0, 9: 'z'}))
	must(t, err)
	if want := []sparse.Range{span(1, 1), span(9, 1)}; !slices.Equal(changed, want) {
		t.Errorf("changed = %v, want %v", changed, want)
	}
	check(t, dst, map[int64]byte{0: 'a', 2: 'c', 9: 'z'}, span(0, 3), span(9, 1))
}
