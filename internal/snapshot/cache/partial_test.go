package cache_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"sandbar/internal/blockserver/overlay"
	"sandbar/internal/snapshot"
	"sandbar/internal/snapshot/buckettest"
	"sandbar/internal/snapshot/cache"
	st "sandbar/internal/snapshot/snapshottest"
	"sandbar/internal/sparse"
)

func openLazy(t *testing.T, b *st.Bucket, dir string) *cache.Cache {
	t.Helper()
	c := open(t, b, dir, roomy)
	c.LoadAllOnDemand(0)
	return c
}

func onDemand(t *testing.T, c *cache.Cache, startsFrom string, file cache.File) *cache.Entry {
	t.Helper()
	entries, err := c.Load(t.Context(), startsFrom, cache.Want{File: file, OnDemand: true})
	st.Must(t, err)
	return entries[0]
}

func expectRead(t *testing.T, entry *cache.Entry, content []byte, offset, length int) {
	t.Helper()
	got := make([]byte, length)
	st.Must(t, entry.Reader.ReadAt(t.Context(), got, int64(offset)))
	if !bytes.Equal(got, content[offset:][:length]) {
		t.Fatalf("the %d bytes at %d of the %s are wrong", length, offset, entry.Part)
	}
}

func putBlob(t *testing.T, b *st.Bucket, content []byte) cache.File {
	t.Helper()
	ref, err := b.Store.PutBlob(t.Context(), org, st.File(t, content))
	st.Must(t, err)
	b.Traffic()
	return cache.Blob(ref)
}

func TestOnlyLargeFilesAreLoadedOnDemand(t *testing.T) {
	t.Parallel()
	b := st.NewBucket(t)
	c, content := open(t, b, t.TempDir(), roomy), st.Random(1, 64*block)
	small, large := putBlob(t, b, content[:8*block]), putBlob(t, b, content)
	first, clone := onDemand(t, c, "", large), onDemand(t, c, "", large)
	if moved := b.Traffic(); first.Reader == nil || moved.Gets > 0 {
		t.Fatalf("a large file came as %+v, with %+v", first, moved)
	}
	expectRead(t, first, content, 40*block, 1)
	b.Traffic()
	if expectRead(t, clone, content, 40*block, block); b.Traffic().Gets > 0 {
		t.Error("a clone fetched the same block again")
	}
	st.CheckFile(t, onDemand(t, c, "", small).Path, content[:8*block])
}

func TestAFileThatIsOftenStartedFromIsCompleted(t *testing.T) {
	t.Parallel()
	b, dir, content := st.NewBucket(t), t.TempDir(), st.Random(1, 64*block)
	c, file := open(t, b, dir, roomy), putBlob(t, b, content)
	c.LoadAllOnDemand(2)
	first := onDemand(t, c, "", file)
	expectRead(t, first, content, 0, block)
	onDemand(t, c, "", file).Release()
	for !c.Has(file) {
		time.Sleep(time.Millisecond)
	}
	if got := b.Traffic().GetBytes / block; got != 64 {
		t.Errorf("fetched %d blocks in all, of 64", got)
	}
	expectRead(t, first, content, 60*block, block)
	for first.Release(); len(files(t, dir)) > 2; {
		time.Sleep(time.Millisecond) // the partial entry goes with its last user
	}
	st.CheckFile(t, onDemand(t, c, "", file).Path, content)
}

func TestAStartsListIsFetchedAhead(t *testing.T) {
	t.Parallel()
	b, g, content := st.NewBucket(t), st.NewGuest(1), st.Random(2, 64*block)
	layer, req := putBlob(t, b, content), g.Request(t, org, "")
	req.Touched = snapshot.StartList{"memory": {3, 12, 1 << 30}}
	saved, err := b.Store.Save(t.Context(), req)
	st.Must(t, err)
	touched := []uint32{1, 20, 21, 40, 63}
	openLazy(t, b, t.TempDir()).NoteStart(t.Context(), saved.Ref, snapshot.StartList{layer.Ref: touched})

	c := openLazy(t, b, t.TempDir())
	memory, drive := onDemand(t, c, saved.Ref, part(saved.Ref, snapshot.Memory)), onDemand(t, c, saved.Ref, layer)
	b.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { t.Errorf("asked S3 for %s", r.URL) })
	expectRead(t, memory, g.Memory, 3*block, block)
	expectRead(t, memory, g.Memory, 12*block, block)
	for _, index := range touched {
		expectRead(t, drive, content, int(index)*block, block)
	}
	b.Intercept(nil)

	for _, roots := range [][]string{{saved.Ref}, nil} {
		err = buckettest.Collect(t.Context(), b.Store, org, roots, time.Now().Add(time.Hour))
		st.Must(t, err)
		if list, err := b.Store.StartList(t.Context(), saved.Ref); err != nil || len(list) != 2*len(roots) {
			t.Errorf("with the roots %v, the list is %v, %v", roots, list, err)
		}
	}
}

func TestPartialEntriesAreBounded(t *testing.T) {
	t.Parallel()
	b, dir, content := st.NewBucket(t), t.TempDir(), st.Random(1, 64*block)
	c, file := openLazy(t, b, dir), putBlob(t, b, content)
	entry := onDemand(t, c, "", file)
	expectRead(t, entry, content, 0, len(content))
	if idle := c.Idle(); idle < int64(len(content)) {
		t.Errorf("%d bytes can be freed, of %d that can be fetched again", idle, len(content))
	}
	if c.Shed(1); c.Idle() >= block {
		t.Errorf("%d bytes are left", c.Idle())
	}
	expectRead(t, entry, content, 0, len(content))

	// The next process must not evict it before its VMs have been found.
	next, err := cache.Open(dir, b.Store, 0)
	st.Must(t, err)
	if next.Usage() < int64(len(content)) {
		t.Error("the entry is gone before its VM could hold it")
	}
	if next.Recovered(); len(files(t, dir)) > 0 {
		t.Errorf("nobody holds %v", files(t, dir))
	}
	again, err := next.Partial(t.Context(), file)
	st.Must(t, err)
	expectRead(t, again, content, 0, len(content))
}

func TestAFileThatWasFoundDamagedIsFetchedWhole(t *testing.T) {
	t.Parallel()
	b, g := st.NewBucket(t), st.NewGuest(1)
	c, saved := openLazy(t, b, t.TempDir()), upload(t, b, g, org, "")
	for _, pack := range saved.Manifest.Packs {
		b.Write(pack, nil)
	}
	disk := part(saved.Ref, snapshot.Disk)
	onDemand(t, c, "", disk)
	c.NoteDamage(disk)
	if _, err := c.Load(t.Context(), "", cache.Want{File: disk, OnDemand: true}); !errors.Is(err, snapshot.ErrMissing) {
		t.Errorf("the next start got %v", err)
	}
}

// lazyGuest is a VM that was started on demand, and what its files should read as.
type lazyGuest struct {
	st.Guest
	dir          string
	memory, disk *cache.Entry
	overlay      *overlay.Disk
	dirty        []sparse.Range
}

func startLazily(t *testing.T, c *cache.Cache, dir, ref string, g st.Guest) *lazyGuest {
	vm := &lazyGuest{Guest: g, memory: onDemand(t, c, ref, part(ref, snapshot.Memory)), disk: onDemand(t, c, ref, part(ref, snapshot.Disk))}
	var err error
	vm.dir, err = os.MkdirTemp(dir, "") //nolint:usetesting // on the file system under test
	st.Must(t, errors.Join(err, overlay.Create(vm.dir+"/disk", int64(len(g.Disk))), os.WriteFile(vm.dir+"/memory", nil, 0o600), os.Truncate(vm.dir+"/memory", int64(len(g.Memory)))))
	vm.overlay, err = overlay.Open(vm.dir+"/disk", vm.disk.Reader.ReadAt)
	st.Must(t, err)
	t.Cleanup(func() { _ = vm.overlay.Close() })
	return vm
}

// run reads a little and writes a little, and returns the pages of memory that it wrote.
func (vm *lazyGuest) run(t *testing.T, random *rand.Rand) (changed []sparse.Range) {
	const page = 4096
	memory, err := os.OpenFile(vm.dir+"/memory", os.O_WRONLY, 0)
	st.Must(t, err)
	defer memory.Close()
	for range random.IntN(5) {
		at := random.IntN(len(vm.Memory)/page) * page
		pages := vm.Memory[at:min(len(vm.Memory), at+page*(1+random.IntN(20)))]
		if clear(pages); random.IntN(3) > 0 {
			copy(pages, st.Random(byte(random.Uint32()), len(pages)))
		}
		_, err := memory.WriteAt(pages, int64(at))
		changed = sparse.Union(changed, []sparse.Range{{Offset: int64(at), Length: int64(len(pages))}})

		at = random.IntN(len(vm.Disk))
		sectors := vm.Disk[at:min(len(vm.Disk), at+1+random.IntN(3*block))]
		got := make([]byte, len(sectors))
		if st.Must(t, errors.Join(err, vm.overlay.ReadAt(t.Context(), got, int64(at)))); !bytes.Equal(got, sectors) {
			t.Fatalf("the disk reads wrongly at %d", at)
		}
		if clear(sectors); random.IntN(3) == 0 {
			st.Must(t, vm.overlay.Discard(t.Context(), int64(at), int64(len(sectors))))
		} else {
			copy(sectors, st.Random(byte(random.Uint32()), len(sectors)))
			st.Must(t, vm.overlay.WriteAt(t.Context(), sectors, int64(at)))
		}
	}
	vm.dirty = sparse.Union(vm.dirty, changed)
	return changed
}

func (vm *lazyGuest) request(t *testing.T, parent string) cache.SaveRequest {
	dir, err := os.MkdirTemp(vm.dir, "") //nolint:usetesting // as above
	own, ownErr := overlay.Own(vm.dir+"/disk", false)
	req := cache.SaveRequest{
		Owner: org, Parent: parent, State: st.File(t, vm.State), Memory: filepath.Join(dir, "memory"), Disk: filepath.Join(dir, "disk"),
		MemoryOverlay: &snapshot.Overlay{Own: vm.dirty, Under: vm.memory.Reader}, DiskOverlay: &snapshot.Overlay{Own: own, Under: vm.disk.Reader},
	}
	st.Must(t, errors.Join(err, ownErr, sparse.Clone(req.Memory, vm.dir+"/memory"), sparse.Clone(req.Disk, vm.dir+"/disk")))
	return req
}

// Guests that have fetched only a little are saved, several times each, and woken on either of two hosts.
func TestHalfFetchedGuestsSaveTheRightBytes(t *testing.T) {
	t.Parallel()
	for name, newDir := range map[string]func(testing.TB) string{"xfs": st.XFS, "tmpdir": testing.TB.TempDir} {
		t.Run(name, func(t *testing.T) {
			b, g, dir, random := st.NewBucket(t), st.NewGuest(1), newDir(t), rand.New(rand.NewPCG(2, 0))
			hosts := []*cache.Cache{openLazy(t, b, dir+"/a"), openLazy(t, b, dir+"/b")}
			ref := upload(t, b, g, org, "").Ref
			for range 12 {
				host := hosts[random.IntN(2)]
				vm := startLazily(t, host, dir, ref, g)
				expectRead(t, vm.memory, g.Memory, random.IntN(len(g.Memory)-block), block)
				for range 1 + random.IntN(3) {
					changed := vm.run(t, random)
					req := vm.request(t, ref)
					switch random.IntN(4) {
					case 0:
						req.Parent = "" // as if it had been lost
					case 1, 2:
						req.Tracked, req.Changed = true, changed
					}
					saved, err := host.Save(t.Context(), req)
					st.Must(t, err)
					ref = saved.Ref
					to := t.TempDir()
					st.Must(t, b.Store.Fetch(t.Context(), saved.Manifest, snapshot.Paths{snapshot.State: to + "/s", snapshot.Memory: to + "/m", snapshot.Disk: to + "/d"}))
					g.Check(t, to+"/s", to+"/m", to+"/d")
				}
				vm.memory.Release()
				vm.disk.Release()
			}
		})
	}
}

func TestSavingAHalfFetchedGuestMovesOnlyWhatItWrote(t *testing.T) {
	t.Parallel()
	b, g, dir := st.NewBucket(t), st.NewGuest(1), t.TempDir()
	c, ref := openLazy(t, b, dir+"/cache"), upload(t, b, g, org, "").Ref
	vm := startLazily(t, c, dir, ref, g)
	copy(g.Disk[block:], st.Random(2, block))
	st.Must(t, vm.overlay.WriteAt(t.Context(), slices.Clone(g.Disk[block:2*block]), block))
	b.Traffic()
	saved, err := c.Save(t.Context(), vm.request(t, ref))
	st.Must(t, err)
	if moved := b.Traffic(); moved.Gets > 0 || moved.PutBytes/block != 1 {
		t.Errorf("one block was written, and the save moved %+v", moved)
	}
	if expectRead(t, onDemand(t, c, "", part(saved.Ref, snapshot.Disk)), g.Disk, block, block); b.Traffic().Gets > 0 {
		t.Error("a wake on the same host fetched the block that the guest wrote")
	}
}
