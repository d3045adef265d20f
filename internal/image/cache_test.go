package image

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
)

func TestEntriesAreBuiltOnceAndWhole(t *testing.T) {
	t.Setenv("SANDBAR_CACHE_DIR", t.TempDir())
	var builds atomic.Int32
	// Each call opens a cache of its own, as another process would.
	ensure := func(recipe string, failure error) (File, error) {
		cache, err := Open(io.Discard)
		if err != nil {
			return File{}, err
		}
		built, err := cache.ensure(t.Context(), "thing", recipe, func(_ context.Context, out, _ string) error {
			builds.Add(1)
			return errors.Join(os.WriteFile(filepath.Join(out, "file"), []byte(recipe), 0o644), failure)
		})
		return built.files["file"], err
	}
	expectBuilds := func(after string, want int32) {
		t.Helper()
		if got := builds.Swap(0); got != want {
			t.Errorf("%s: %d builds, want %d", after, got, want)
		}
	}

	if _, err := ensure("abc", io.ErrShortWrite); !errors.Is(err, io.ErrShortWrite) {
		t.Errorf("a failed build gave %v", err)
	}
	expectBuilds("a failure", 1)

	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			const digest = "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
			if file, err := ensure("abc", nil); err != nil || file.Digest != digest || file.Size != 3 {
				t.Errorf("ensure = %+v, %v", file, err)
			}
		})
	}
	callers.Wait()
	expectBuilds("four callers at once", 1)

	other, err := ensure("other", nil)
	expectBuilds("another recipe", 1)
	if err := errors.Join(err, os.Chmod(other.Path, 0o644), os.Truncate(other.Path, 1)); err != nil {
		t.Fatal(err)
	}
	if mended, err := ensure("other", nil); err != nil || mended != other {
		t.Errorf("after damage: %+v, %v; want %+v", mended, err, other)
	}
	expectBuilds("damage", 1)
}
