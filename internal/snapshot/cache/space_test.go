package cache_test

import (
	"errors"
	"net/http"
	"sync/atomic"
	"testing"

	st "sandbar/internal/snapshot/snapshottest"
)

func TestPurgeRemovesWhatLeftS3(t *testing.T) {
	t.Parallel()
	b, dir := st.NewBucket(t), t.TempDir()
	c := open(t, b, dir, roomy)
	kept, deleted, held := st.NewGuest(1), st.NewGuest(2), st.NewGuest(3)
	keptRef, deletedRef, heldRef := upload(t, b, kept, org, "").Ref, upload(t, b, deleted, org, "").Ref, upload(t, b, held, org, "").Ref
	wake(t, b, c, keptRef, kept, 2*st.GuestBlocks)
	keptFiles := len(files(t, dir))
	wake(t, b, c, deletedRef, deleted, 2*st.GuestBlocks)
	inUse, err := whole(t.Context(), c, heldRef)
	st.Must(t, err)
	blob, err := c.SaveBlob(t.Context(), org, st.File(t, []byte("layer")))
	st.Must(t, err)
	for _, ref := range []string{deletedRef, heldRef, blob} {
		b.Write(ref, nil)
	}

	before := c.Usage()
	b.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(http.StatusForbidden) })
	if err := c.Purge(t.Context()); err == nil || c.Usage() != before {
		t.Errorf("with no answer from S3: %v, and %d of %d bytes stay", err, c.Usage(), before)
	}
	b.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) { next.ServeHTTP(w, r) })
	st.Must(t, c.Purge(t.Context()))
	held.Check(t, inUse.State, inUse.Memory, inUse.Disk)
	inUse.Release()
	if left := files(t, dir); len(left) != keptFiles {
		t.Errorf("these files are left, where %d should be: %v", keptFiles, left)
	}
	wake(t, b, c, keptRef, kept, 0)
}

func TestShedSparesWhatIsHeldOrRecent(t *testing.T) {
	t.Parallel()
	b := st.NewBucket(t)
	c := open(t, b, t.TempDir(), roomy)
	held, old, recent := st.NewGuest(1), st.NewGuest(2), st.NewGuest(3)
	inUse, err := whole(t.Context(), c, upload(t, b, held, org, "").Ref)
	st.Must(t, err)
	defer inUse.Release()
	heldBytes, recentRef := c.Usage(), upload(t, b, recent, org, "").Ref
	wake(t, b, c, upload(t, b, old, org, "").Ref, old, 2*st.GuestBlocks)
	wake(t, b, c, recentRef, recent, 2*st.GuestBlocks)

	idle := c.Idle()
	if c.Shed(1); c.Idle() >= idle || c.Idle() != c.Usage()-heldBytes {
		t.Errorf("%d bytes were idle, and then %d of %d", idle, c.Idle(), c.Usage())
	}
	wake(t, b, c, recentRef, recent, 0)
	if c.Shed(roomy); c.Usage() != heldBytes {
		t.Errorf("%d bytes are left; want the %d that are held", c.Usage(), heldBytes)
	}
}

func TestDownloadAsksForItsSpaceFirst(t *testing.T) {
	t.Parallel()
	b, g, dir := st.NewBucket(t), st.NewGuest(1), t.TempDir()
	c, ref, full := open(t, b, dir, roomy), upload(t, b, g, org, "").Ref, errors.New("full")
	c.Reserve = func(int64, int64) (func(), error) { return nil, full }
	if _, err := whole(t.Context(), c, ref); !errors.Is(err, full) || len(files(t, dir)) > 0 {
		t.Errorf("refused: %v, leaving %v", err, files(t, dir))
	}
	var asked, disk, unreleased atomic.Int64
	c.Reserve = func(bytes, diskBytes int64) (func(), error) {
		asked.Add(bytes)
		disk.Add(diskBytes)
		unreleased.Add(1)
		return func() { unreleased.Add(-1) }, nil
	}
	wake(t, b, c, ref, g, 2*st.GuestBlocks)
	if disk.Load() != st.GuestBlocks*block || asked.Load() < 2*disk.Load() || unreleased.Load() > 0 {
		t.Errorf("asked for %d bytes, %d of them the disk's, and kept %d claims", asked.Load(), disk.Load(), unreleased.Load())
	}
}
