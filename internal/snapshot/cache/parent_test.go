package cache_test

import (
	"errors"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"sandbar/internal/snapshot"
	"sandbar/internal/snapshot/cache"
	st "sandbar/internal/snapshot/snapshottest"
	"sandbar/internal/sparse"
)

// scribble writes, zeroes or punches a few ranges of a file, and of content, which it holds.
func scribble(t *testing.T, random *rand.Rand, path string, content []byte) {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	st.Must(t, err)
	defer f.Close()
	for range random.IntN(4) {
		at := random.IntN(len(content))
		part := content[at:min(len(content), at+1+random.IntN(3*block))]
		clear(part)
		switch random.IntN(3) {
		case 0:
			err = unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, int64(at), int64(len(part)))
		case 1:
			copy(part, st.Random(byte(random.Uint32()), len(part)))
			fallthrough
		default:
			_, err = f.WriteAt(part, int64(at))
		}
		st.Must(t, err)
	}
}

// Two hosts take turns with a guest, each building on what it has from before.
func TestGenerationsRoundTripBetweenHosts(t *testing.T) {
	t.Parallel()
	for name, newDir := range map[string]func(testing.TB) string{"xfs": st.XFS, "tmpdir": testing.TB.TempDir} {
		t.Run(name, func(t *testing.T) {
			b, g, dir, random := st.NewBucket(t), st.NewGuest(1), newDir(t), rand.New(rand.NewPCG(1, 0))
			g.Disk = append(g.Disk, 1, 2, 3)
			hosts := []*cache.Cache{open(t, b, dir+"/a", roomy), open(t, b, dir+"/b", roomy)}
			ref := upload(t, b, g, org, "").Ref
			for range 16 {
				host := hosts[random.IntN(2)]
				from, err := whole(t.Context(), host, ref)
				st.Must(t, err)
				g.Check(t, from.State, from.Memory, from.Disk)
				vm, err := os.MkdirTemp(dir, "") //nolint:usetesting // on the file system under test
				req := cache.SaveRequest{Owner: org, Parent: ref, State: vm + "/state", Memory: vm + "/memory", Disk: vm + "/disk"}
				st.Must(t, errors.Join(err, sparse.Clone(req.State, from.State), sparse.Clone(req.Memory, from.Memory), sparse.Clone(req.Disk, from.Disk)))
				from.Release()
				scribble(t, random, req.Memory, g.Memory)
				scribble(t, random, req.Disk, g.Disk)
				saved, err := host.Save(t.Context(), req)
				st.Must(t, err)
				ref = saved.Ref
			}
			last, err := whole(t.Context(), open(t, b, dir+"/cold", roomy), ref)
			st.Must(t, err)
			g.Check(t, last.State, last.Memory, last.Disk)
		})
	}
}

func TestClonesDivergeOnlyWhereWritten(t *testing.T) {
	t.Parallel()
	const page, pages = 4096, 1500 // more extents than one call maps
	dir := st.XFS(t)
	original, clone := filepath.Join(dir, "original"), filepath.Join(dir, "clone")
	content := st.Random(1, pages*page)
	for at := page; at < len(content); at += 2 * page {
		clear(content[at : at+page])
	}
	st.Must(t, errors.Join(sparse.Clone(original, st.File(t, content)), sparse.Clone(clone, original)))
	f, err := os.OpenFile(clone, os.O_WRONLY, 0)
	st.Must(t, err)
	defer f.Close()
	want := []sparse.Range{{Offset: 2 * page, Length: page}, {Offset: 1401 * page, Length: page}}
	for _, r := range want {
		_, err := f.WriteAt([]byte{7}, r.Offset+5)
		st.Must(t, err)
	}
	if got, err := sparse.Diverged(clone, original); err != nil || !slices.Equal(got, want) {
		t.Errorf("Diverged = %v, %v; want %v", got, err, want)
	}
}

func TestCachedParentIsNotDownloadedButMustExist(t *testing.T) {
	t.Parallel()
	b, g := st.NewBucket(t), st.NewGuest(1)
	c := open(t, b, t.TempDir(), roomy)
	parent, err := c.Save(t.Context(), g.Request(t, org, ""))
	st.Must(t, err)
	b.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodGet || st.Is(r, http.MethodPut, "packs") {
			t.Errorf("an unchanged guest cost a %s of %s", r.Method, r.URL)
		}
		next.ServeHTTP(w, r)
	})
	_, err = c.Save(t.Context(), g.Request(t, org, parent.Ref))
	st.Must(t, err)
	b.Intercept(nil)

	for object := range b.Objects() {
		b.Write(object, nil)
	}
	child, err := c.Save(t.Context(), g.Request(t, org, parent.Ref))
	st.Must(t, err)
	wake(t, b, open(t, b, t.TempDir(), roomy), child.Ref, g, 2*st.GuestBlocks)
}

func TestManySmallSavesDoNotGatherPacks(t *testing.T) {
	t.Parallel()
	b, g := st.NewBucket(t), st.NewGuest(1)
	saved := upload(t, b, g, snapshot.Builtin, "")
	for round := range 2 * st.GuestBlocks {
		copy(g.Memory[round*block:], st.Random(byte(round+2), block))
		req := g.Request(t, org, saved.Ref)
		req.Tracked, req.Changed = true, []sparse.Range{{Offset: int64(round * block), Length: block}}
		var err error
		saved, err = b.Store.Save(t.Context(), req)
		st.Must(t, err)
		// The template's two packs, 16 thin ones that are left alone, and the new one.
		if packs := len(saved.Manifest.Packs); packs > 19 {
			t.Fatalf("save %d names %d packs", round, packs)
		}
	}
	last, err := whole(t.Context(), open(t, b, t.TempDir(), roomy), saved.Ref)
	st.Must(t, err)
	g.Check(t, last.State, last.Memory, last.Disk)
}
