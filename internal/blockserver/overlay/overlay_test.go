package overlay_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"testing"

	"sandbar/internal/blockserver/overlay"
	"sandbar/internal/snapshot"
	st "sandbar/internal/snapshot/snapshottest"
	"sandbar/internal/sparse"
)

const block = snapshot.BlockSize

func over(content []byte) overlay.Under {
	return func(_ context.Context, into []byte, offset int64) error {
		clear(into)
		copy(into, content[min(int(offset), len(content)):])
		return nil
	}
}

func create(t *testing.T, size int) string {
	path := t.TempDir() + "/disk"
	st.Must(t, overlay.Create(path, int64(size)))
	return path
}

func open(t *testing.T, path string, under overlay.Under) *overlay.Disk {
	disk, err := overlay.Open(path, under)
	st.Must(t, err)
	t.Cleanup(func() { _ = disk.Close() })
	return disk
}

func expect(t *testing.T, disk *overlay.Disk, want []byte) {
	t.Helper()
	got := make([]byte, disk.Size())
	if st.Must(t, disk.ReadAt(t.Context(), got, 0)); !bytes.Equal(got, want) {
		t.Error("the disk reads wrongly")
	}
}

func TestWritesToOneBlockAtOnceAreAllKept(t *testing.T) {
	under, want := st.Random(1, 4*block), st.Random(1, 4*block)
	path := create(t, len(under))
	disk := open(t, path, over(under))
	var writers sync.WaitGroup
	for at := 512; at < len(want); at += 4096 {
		sector := want[at:][:512]
		copy(sector, st.Random(byte(at>>12), 512))
		writers.Go(func() {
			if err := disk.WriteAt(t.Context(), sector, int64(at)); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	expect(t, disk, want)
	expect(t, open(t, path, over(under)), want)
}

func TestAfterAPowerCutOnlySyncedBlocksAreTheDisksOwn(t *testing.T) {
	under := over(st.Random(1, 8*block))
	path := create(t, 8*block)
	expectOwn := func(machineRestarted bool, blocks ...int64) {
		t.Helper()
		var want []sparse.Range
		for _, index := range blocks {
			want = sparse.Extend(want, sparse.Range{Offset: index * block, Length: block})
		}
		if got, err := overlay.Own(path, machineRestarted); err != nil || !slices.Equal(got, want) {
			t.Errorf("Own(%t) = %v, %v; want %v", machineRestarted, got, err, want)
		}
	}
	first := open(t, path, under)
	st.Must(t, errors.Join(first.WriteAt(t.Context(), []byte{1}, block), first.Sync(), first.Discard(t.Context(), 5*block, 2*block)))
	expectOwn(false, 1, 5, 6)
	expectOwn(true, 1)
	// A flush that reaches the next server covers what the last one wrote.
	st.Must(t, open(t, path, under).Sync())
	expectOwn(true, 1, 5, 6)
}

func TestAWriteThatIsCutShortChangesNothing(t *testing.T) {
	content, away := st.Random(1, block), errors.New("away")
	path := create(t, block)
	err := open(t, path, func(context.Context, []byte, int64) error { return away }).WriteAt(t.Context(), []byte{1}, 5)
	if !errors.Is(err, away) {
		t.Errorf("the write returned %v", err)
	}
	expect(t, open(t, path, over(content)), content)
}

func TestADiskGrowsOnlyBeforeItIsOpened(t *testing.T) {
	content := st.Random(1, block)
	path := create(t, block)
	st.Must(t, os.Truncate(path, 2*block))
	disk := open(t, path, over(content))
	st.Must(t, disk.WriteAt(t.Context(), []byte{7}, 2*block-1))
	for _, offset := range []int64{-1, 2*block - 1, 1 << 62} {
		if disk.WriteAt(t.Context(), []byte{1, 2}, offset) == nil || disk.Discard(t.Context(), offset, 2) == nil {
			t.Errorf("two bytes at %d were changed", offset)
		}
	}
	expect(t, disk, slices.Concat(content, make([]byte, block-1), []byte{7}))
}
