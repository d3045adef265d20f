package cache_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"sandbar/internal/snapshot"
	"sandbar/internal/snapshot/cache"
	st "sandbar/internal/snapshot/snapshottest"
	"sandbar/internal/sparse"
)

// fill writes distinct blocks that compress well, so that the emulator is not what is measured.
func fill(t testing.TB, path string, random *rand.ChaCha8, where sparse.Range) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	st.Must(t, err)
	defer f.Close()
	content := make([]byte, block)
	for i := range content {
		content[i] = byte(i%251 + 1)
	}
	for at := where.Offset; at < where.Offset+where.Length; at += block {
		_, _ = random.Read(content[:block/16])
		_, err := f.WriteAt(content, at)
		st.Must(t, err)
	}
}

// BenchmarkChangedGuest shows what grows with a guest's data rather than with
// its 50 MiB of change. The data is half in memory and half on the disk.
func BenchmarkChangedGuest(b *testing.B) {
	for _, system := range []struct {
		name string
		dir  func(testing.TB) string
	}{{"xfs", st.XFS}, {"tmpdir", testing.TB.TempDir}} {
		for _, mib := range []int64{128, 1024} {
			b.Run(fmt.Sprintf("%s/%dMiB", system.name, mib), func(b *testing.B) { benchmarkChangedGuest(b, system.dir(b), mib<<20/2) })
		}
	}
}

func benchmarkChangedGuest(b *testing.B, dir string, size int64) {
	bucket, random, change := st.NewBucket(b), rand.NewChaCha8([32]byte{}), sparse.Range{Length: 25 << 20}
	c, err := cache.Open(filepath.Join(dir, "cache"), bucket.Store, 8<<30)
	st.Must(b, err)
	newRequest := func() cache.SaveRequest {
		files, err := os.MkdirTemp(dir, "") //nolint:usetesting // on the file system under test
		st.Must(b, errors.Join(err, os.WriteFile(files+"/state", []byte("state"), 0o600)))
		return cache.SaveRequest{Owner: org, State: files + "/state", Memory: files + "/memory", Disk: files + "/disk"}
	}
	first := newRequest()
	fill(b, first.Memory, random, sparse.Range{Length: size})
	fill(b, first.Disk, random, sparse.Range{Length: size})
	parent, err := c.Save(b.Context(), first)
	st.Must(b, err)

	var child snapshot.Saved
	b.Run("save", func(b *testing.B) {
		for b.Loop() {
			b.StopTimer()
			c.Forget(child.Ref)
			next := newRequest()
			next.Parent, next.Tracked, next.Changed = parent.Ref, true, []sparse.Range{change}
			st.Must(b, errors.Join(sparse.Clone(next.Memory, first.Memory), sparse.Clone(next.Disk+".live", first.Disk)))
			fill(b, next.Memory, random, change)
			fill(b, next.Disk+".live", random, change)
			st.Must(b, sparse.Clone(next.Disk, next.Disk+".live"))
			b.StartTimer()
			child, err = c.Save(b.Context(), next)
			b.StopTimer()
			st.Must(b, errors.Join(err, os.RemoveAll(filepath.Dir(next.Disk))))
			b.StartTimer()
		}
	})
	wake := func(b *testing.B) {
		files, err := whole(b.Context(), c, child.Ref)
		st.Must(b, err)
		files.Release()
	}
	b.Run("wake-same-host", func(b *testing.B) {
		for b.Loop() {
			wake(b)
		}
	})
	b.Run("wake-beside-parent", func(b *testing.B) {
		for b.Loop() {
			b.StopTimer()
			c.Forget(child.Ref)
			b.StartTimer()
			wake(b)
		}
	})
}
