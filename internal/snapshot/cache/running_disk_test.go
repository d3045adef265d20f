package cache_test

import (
	"os"
	"path/filepath"
	"testing"

	"sandbar/internal/snapshot"
	"sandbar/internal/snapshot/cache"
	st "sandbar/internal/snapshot/snapshottest"
	"sandbar/internal/sparse"
)

// Each save is from a file that has only the block that changed. There are enough of them
// for compaction, which needs blocks that the file lacks.
func TestSavesOfOnlyWhatChangedAddUpToTheDisk(t *testing.T) {
	const blocks = 24
	b, dir := st.NewBucket(t), t.TempDir()
	c, want := open(t, b, t.TempDir(), roomy), st.Random(0, blocks*block)
	saved, err := c.SaveRunningDisk(t.Context(), cache.RunningDisk{Dir: dir, SaveRequest: cache.SaveRequest{Owner: org, Disk: st.File(t, want)}})
	st.Must(t, err)
	for i := range blocks - 2 {
		only := make([]byte, len(want))
		if i != 3 { // that one is discarded
			copy(only[i*block:], st.Random(byte(i+1), block))
		}
		copy(want[i*block:][:block], only[i*block:])
		if i == 5 {
			st.Must(t, os.Remove(filepath.Join(dir, "manifest")))
		}
		b.Traffic()
		saved, err = c.SaveRunningDisk(t.Context(), cache.RunningDisk{Dir: dir, OnlyChanged: true, SaveRequest: cache.SaveRequest{
			Owner: org, Parent: saved.Ref, Disk: st.File(t, only), DiskTracked: true, DiskChanged: []sparse.Range{{Offset: int64(i) * block, Length: block}},
		}})
		if st.Must(t, err); i < 5 && (saved.Uploaded > 2*block || b.Traffic().GetBytes > 0) {
			t.Errorf("save %d uploaded %d bytes, or downloaded some", i, saved.Uploaded)
		}
	}
	if packs := len(saved.Manifest.Packs); packs > 16 || c.Idle() > 0 {
		t.Errorf("the last save names %d packs, and the cache holds %d bytes", packs, c.Idle())
	}
	disk, err := c.Whole(t.Context(), part(saved.Ref, snapshot.Disk))
	st.Must(t, err)
	st.CheckFile(t, disk.Path, want)
}
