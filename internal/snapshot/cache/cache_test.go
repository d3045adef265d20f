package cache_test

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"sandbar/internal/snapshot"
	"sandbar/internal/snapshot/cache"
	st "sandbar/internal/snapshot/snapshottest"
)

const (
	org   = "org_1"
	block = snapshot.BlockSize
	roomy = 1 << 30
)

func open(t *testing.T, b *st.Bucket, dir string, maxBytes int64) *cache.Cache {
	t.Helper()
	c, err := cache.Open(dir, b.Store, maxBytes)
	st.Must(t, err)
	c.Recovered()
	return c
}

type snapshotFiles struct {
	State, Memory, Disk string
	Release             func()
}

// whole loads all three files of a snapshot.
func whole(ctx context.Context, c *cache.Cache, ref string) (*snapshotFiles, error) {
	entries, err := c.Load(ctx, "", cache.Want{File: part(ref, snapshot.State)}, cache.Want{File: part(ref, snapshot.Memory)}, cache.Want{File: part(ref, snapshot.Disk)})
	if err != nil {
		return nil, err
	}
	return &snapshotFiles{entries[0].Path, entries[1].Path, entries[2].Path, func() {
		for _, entry := range entries {
			entry.Release()
		}
	}}, nil
}

func part(ref string, part snapshot.Part) cache.File { return cache.File{Ref: ref, Part: part} }

// upload saves g as another host would.
func upload(t *testing.T, b *st.Bucket, g st.Guest, owner, parent string) snapshot.Saved {
	t.Helper()
	saved, err := b.Store.Save(t.Context(), g.Request(t, owner, parent))
	st.Must(t, err)
	return saved
}

// wake checks that ref holds g, and that this many blocks had to be downloaded.
func wake(t *testing.T, b *st.Bucket, c *cache.Cache, ref string, g st.Guest, blocks int64) *snapshotFiles {
	t.Helper()
	b.Traffic()
	s, err := whole(t.Context(), c, ref)
	st.Must(t, err)
	defer s.Release()
	g.Check(t, s.State, s.Memory, s.Disk)
	if got := b.Traffic().GetBytes / block; got != blocks {
		t.Errorf("downloaded %d blocks, want %d", got, blocks)
	}
	return s
}

func files(t *testing.T, dir string) (paths []string) {
	t.Helper()
	st.Must(t, filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

// stall holds every download of a pack until resume is called.
func stall(t *testing.T, b *st.Bucket) (reached <-chan struct{}, resume func()) {
	arrived, gate := make(chan struct{}), make(chan struct{})
	arrive := sync.OnceFunc(func() { close(arrived) })
	b.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if st.Is(r, http.MethodGet, "packs") {
			arrive()
			<-gate
		}
		next.ServeHTTP(w, r)
	})
	resume = sync.OnceFunc(func() { close(gate) })
	t.Cleanup(resume)
	return arrived, resume
}

func TestSavedFilesAreAdopted(t *testing.T) {
	t.Parallel()
	b, g, dir := st.NewBucket(t), st.NewGuest(1), t.TempDir()
	c := open(t, b, dir, roomy)
	req := g.Request(t, org, "")
	saved, err := c.Save(t.Context(), req)
	st.Must(t, err)
	ref, err := c.SaveBlob(t.Context(), org, st.File(t, []byte("layer")))
	st.Must(t, err)
	st.Must(t, os.Remove(req.Memory))

	b.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { t.Errorf("asked S3 for %s", r.URL) })
	for _, c := range []*cache.Cache{c, open(t, b, dir, roomy)} {
		s := wake(t, b, c, saved.Ref, g, 0)
		blob, err := c.Whole(t.Context(), cache.Blob(ref))
		st.Must(t, err)
		st.CheckFile(t, blob.Path, []byte("layer"))
		blob.Release()
		for path, want := range map[string]fs.FileMode{dir: 0o700, s.Memory: 0o444, blob.Path: 0o444} {
			if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
				t.Errorf("%s: %v, %v; want mode %v", path, info, err, want)
			}
		}
	}
}

func TestBlocksOfRelativesAreReused(t *testing.T) {
	t.Parallel()
	b, g := st.NewBucket(t), st.NewGuest(1)
	c := open(t, b, t.TempDir(), roomy)
	template := upload(t, b, g, snapshot.Builtin, "").Ref
	wake(t, b, c, template, g, 2*st.GuestBlocks)

	copy(g.Memory, st.Random(2, 3*block))
	first := upload(t, b, g, org, template).Ref
	wake(t, b, c, first, g, 3)

	copy(g.Disk, st.Random(3, 2*block))
	wake(t, b, c, upload(t, b, g, org, first).Ref, g, 2)
}

func TestDiskNeedsNoMemoryBlocks(t *testing.T) {
	t.Parallel()
	b, g, dir := st.NewBucket(t), st.NewGuest(1), t.TempDir()
	c := open(t, b, dir, roomy)
	base, err := b.Store.Save(t.Context(), snapshot.SaveRequest{Owner: org, Disk: st.File(t, g.Disk)})
	st.Must(t, err)
	saved := upload(t, b, g, org, base.Ref)
	memoryPack := saved.Manifest.Packs[0]
	sound := b.Read(memoryPack)
	b.Write(memoryPack, nil)

	_, err = c.Whole(t.Context(), part(saved.Ref, snapshot.Memory))
	if damage, ok := errors.AsType[*snapshot.DamageError](err); !ok || damage.Object != memoryPack || len(files(t, dir)) > 0 {
		t.Errorf("without its memory's pack: %v, leaving %v", err, files(t, dir))
	}
	disk, err := c.Whole(t.Context(), part(saved.Ref, snapshot.Disk))
	st.Must(t, err)
	defer disk.Release()
	st.CheckFile(t, disk.Path, g.Disk)

	b.Write(memoryPack, sound)
	wake(t, b, c, saved.Ref, g, st.GuestBlocks)
}

func TestOneDownloadOutlivesTheCallerWhoBeganIt(t *testing.T) {
	t.Parallel()
	b, g := st.NewBucket(t), st.NewGuest(1)
	c, ref := open(t, b, t.TempDir(), roomy), upload(t, b, g, org, "").Ref
	reached, resume := stall(t, b)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	first, disk := make(chan error), part(ref, snapshot.Disk)
	go func() {
		_, err := c.Whole(ctx, disk)
		first <- err
	}()
	<-reached

	var others sync.WaitGroup
	got, errs := make([]*cache.Entry, 10), make([]error, 10)
	for i := range got {
		others.Go(func() { got[i], errs[i] = c.Whole(t.Context(), disk) })
	}
	for c.Waiters(disk) <= len(got) {
		time.Sleep(time.Millisecond)
	}
	cancel()
	if err := <-first; !errors.Is(err, context.Canceled) {
		t.Errorf("the cancelled caller got %v", err)
	}
	resume()
	others.Wait()
	st.Must(t, errors.Join(errs...))
	for _, entry := range got {
		st.CheckFile(t, entry.Path, g.Disk)
	}
	if gets := b.Traffic().Gets; gets != 1 {
		t.Errorf("%d requests fetched one pack", gets)
	}
}

func TestEviction(t *testing.T) {
	t.Parallel()
	const size = 4 * block
	b, dir := st.NewBucket(t), t.TempDir()
	c := open(t, b, dir, 2*size+size/2)
	var refs []string
	for seed, n := range []int{size, size, size, size, 3 * size} {
		// The holes take no room, so they must not count.
		ref, err := b.Store.PutBlob(t.Context(), org, st.File(t, append(st.Random(byte(seed), n), make([]byte, 1<<20)...)))
		st.Must(t, err)
		refs = append(refs, ref)
	}
	hold := func(i int) *cache.Entry {
		entry, err := c.Whole(t.Context(), cache.Blob(refs[i]))
		st.Must(t, err)
		return entry
	}
	expect := func(want ...int) {
		t.Helper()
		var got []int
		for i, ref := range refs {
			if c.Has(cache.Blob(ref)) {
				got = append(got, i)
			}
		}
		if onDisk := files(t, dir); !slices.Equal(got, want) || len(onDisk) != 2*len(want) || c.Usage()/size != int64(len(want)) {
			t.Errorf("has %v in %d files and %d bytes, want %v", got, len(onDisk), c.Usage(), want)
		}
	}

	held := hold(0)
	for _, i := range []int{1, 2, 1, 3, 4} {
		hold(i).Release()
	}
	expect(0, 1, 3)
	second := hold(0)
	second.Release()
	second.Release()
	c.Forget(refs[0])
	expect(0, 1, 3)
	held.Release()
	expect(1, 3)

	hold(1).Release()
	c = open(t, b, dir, size+size/2)
	expect(1)
}

func TestSurvivesMeddling(t *testing.T) {
	t.Parallel()
	b, g, dir := st.NewBucket(t), st.NewGuest(1), filepath.Join(t.TempDir(), "cache")
	c, ref := open(t, b, dir, roomy), upload(t, b, g, org, "").Ref
	s := wake(t, b, c, ref, g, 2*st.GuestBlocks)
	overwrite := func() error {
		return errors.Join(os.Chmod(s.Disk, 0o600), os.WriteFile(s.Disk, bytes.Repeat([]byte{1}, len(g.Disk)), 0))
	}
	for _, meddling := range []struct {
		do     func() error
		blocks int64
	}{
		{func() error { return os.RemoveAll(dir) }, 2 * st.GuestBlocks},
		{func() error { return os.Remove(s.Memory) }, st.GuestBlocks},
		{overwrite, st.GuestBlocks},
	} {
		held, err := whole(t.Context(), c, ref)
		st.Must(t, err)
		st.Must(t, meddling.do())
		wake(t, b, c, ref, g, meddling.blocks)
		held.Release()
		wake(t, b, c, ref, g, 0)
	}

	st.Must(t, overwrite())
	c = open(t, b, dir, roomy)
	wake(t, b, c, ref, g, st.GuestBlocks)

	c.Forget(ref)
	wipe := sync.OnceValue(func() error { return os.RemoveAll(dir) })
	b.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if st.Is(r, http.MethodGet, "packs") && wipe() != nil {
			t.Error(wipe())
		}
		next.ServeHTTP(w, r)
	})
	b.Traffic()
	disk, err := c.Whole(t.Context(), part(ref, snapshot.Disk))
	st.Must(t, err)
	if st.CheckFile(t, disk.Path, g.Disk); b.Traffic().Gets != 2 {
		t.Error("the download did not start again")
	}
}

func TestKillInMidDownload(t *testing.T) {
	if dir := os.Getenv("VICTIM_DIR"); dir != "" {
		c, err := cache.Open(dir, snapshot.New(st.Config(os.Getenv("VICTIM_URL")), os.Getenv("VICTIM_BUCKET")), roomy)
		st.Must(t, err)
		_, err = whole(t.Context(), c, os.Getenv("VICTIM_REF"))
		t.Fatalf("the stalled download returned: %v", err)
	}
	t.Parallel()
	b, g, dir := st.NewBucket(t), st.NewGuest(1), t.TempDir()
	ref := upload(t, b, g, org, "").Ref
	reached, resume := stall(t, b)
	victim := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestKillInMidDownload$")
	victim.Env = append(os.Environ(), "VICTIM_DIR="+dir, "VICTIM_URL="+b.URL, "VICTIM_BUCKET="+b.Name, "VICTIM_REF="+ref)
	st.Must(t, victim.Start())
	ended := make(chan error, 1)
	go func() { ended <- victim.Wait() }()
	select {
	case <-reached:
	case err := <-ended:
		t.Fatalf("the process ended before its download: %v", err)
	}
	st.Must(t, victim.Process.Kill())
	<-ended
	resume()
	if len(files(t, dir)) == 0 {
		t.Fatal("the process left nothing to clean up")
	}

	c := open(t, b, dir, roomy)
	if left := files(t, dir); len(left) > 0 || c.Has(part(ref, snapshot.Disk)) {
		t.Errorf("kept %v", left)
	}
	wake(t, b, c, ref, g, 2*st.GuestBlocks)
}

func TestEntriesOfAnEarlierBootAreDropped(t *testing.T) {
	t.Parallel()
	b, g, dir := st.NewBucket(t), st.NewGuest(1), t.TempDir()
	ref := upload(t, b, g, org, "").Ref
	s := wake(t, b, open(t, b, dir, roomy), ref, g, 2*st.GuestBlocks)
	st.Must(t, os.Rename(filepath.Dir(filepath.Dir(s.Disk)), filepath.Join(dir, "earlier-boot")))
	if open(t, b, dir, roomy).Has(part(ref, snapshot.Disk)) || len(files(t, dir)) > 0 {
		t.Errorf("kept %v", files(t, dir))
	}
}
