package sparse_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"sandbar/internal/snapshot/snapshottest"
	"sandbar/internal/sparse"
)

const block = 64 << 10

// followed is a file with a Follower.
type followed struct {
	sparse.Follower
	t      testing.TB
	source *os.File
	copy   string
	all    []sparse.Range
}

func follow(t testing.TB, dir string, size int64) *followed {
	source, err := os.Create(filepath.Join(dir, "source"))
	snapshottest.Must(t, err)
	t.Cleanup(func() { _ = source.Close() })
	snapshottest.Must(t, source.Truncate(size))
	path := filepath.Join(dir, "copy")
	return &followed{sparse.Follow(path, source.Name()), t, source, path, []sparse.Range{{Length: size}}}
}

func (f *followed) write(offset, length int64) {
	content := make([]byte, length)
	_, _ = rand.Read(content)
	_, err := f.source.WriteAt(content, offset)
	snapshottest.Must(f.t, err)
}

func (f *followed) catchUp(own []sparse.Range) {
	snapshottest.Must(f.t, errors.Join(f.Prepare(), f.CatchUp(f.t.Context(), own)))
}

func (f *followed) read(path string) []byte {
	content, err := os.ReadFile(path)
	snapshottest.Must(f.t, err)
	return content
}

func onEachFileSystem(t *testing.T, test func(t *testing.T, dir string)) {
	t.Run("the temporary directory", func(t *testing.T) { test(t, t.TempDir()) })
	t.Run("XFS", func(t *testing.T) { test(t, snapshottest.XFS(t)) })
}

// What was saved before, with the changed ranges of the copy laid over it, must be the source.
func TestFollowerMissesNoChange(t *testing.T) {
	onEachFileSystem(t, func(t *testing.T, dir string) {
		const size = 64 * block
		f, random, saved := follow(t, dir, size), mathrand.New(mathrand.NewPCG(1, 2)), make([]byte, size)
		canceled, cancel := context.WithCancel(t.Context())
		cancel()
		for round := range 30 {
			for range 6 {
				offset, length := random.Int64N(size/4096-40)*4096, (1+random.Int64N(40))*4096
				switch random.IntN(6) {
				case 0, 1:
					snapshottest.Must(t, unix.Fallocate(int(f.source.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, length))
				case 2:
					f.catchUp(f.all)
				case 3:
					_ = errors.Join(f.Prepare(), f.CatchUp(canceled, f.all))
				default:
					f.write(offset, length)
				}
			}
			f.catchUp(f.all)
			copied, want := f.read(f.copy), f.read(f.source.Name())
			for _, r := range f.Changed() {
				copy(saved[r.Offset:][:r.Length], copied[r.Offset:])
			}
			if !bytes.Equal(saved, want) || f.Whole() && !bytes.Equal(copied, want) {
				t.Fatalf("in round %d the copy differs from the source", round)
			}
			snapshottest.Must(t, f.Saved())
		}
	})
}

func TestFollowerReportsOnlyWhatChanged(t *testing.T) {
	onEachFileSystem(t, func(t *testing.T, dir string) {
		f, own := follow(t, dir, 64*block), []sparse.Range{{Length: 32 * block}}
		f.write(0, 32*block)
		f.catchUp(own)
		snapshottest.Must(t, f.Saved())
		if f.catchUp(own); len(f.Changed()) > 0 {
			t.Errorf("with no write, %v has changed", f.Changed())
		}

		// A block that becomes the file's own has changed, although it is a hole as before.
		f.write(3*block, block)
		own = append(own, sparse.Range{Offset: 40 * block, Length: block})
		want := []sparse.Range{{Offset: 3 * block, Length: block}, own[1]}
		clone := filepath.Join(dir, "clone")
		snapshottest.Must(t, sparse.Clone(clone, f.source.Name()))
		if changed, known := f.ChangedIn(clone, own); known != f.Whole() || known && !slices.Equal(changed, want) {
			t.Errorf("in a clone, %v has changed (known: %t); want %v", changed, known, want)
		}
		if f.catchUp(own); !slices.Equal(f.Changed(), want) {
			t.Errorf("%v has changed; want %v", f.Changed(), want)
		}
		var copied unix.Stat_t
		if snapshottest.Must(t, unix.Stat(f.copy, &copied)); !f.Whole() && copied.Blocks*512 > 2*block {
			t.Errorf("the copy of one block takes %d bytes", copied.Blocks*512)
		}
	})
}

// scatter gives the source so many extents, with a hole after each.
func (f *followed) scatter(extents int64) {
	for i := range extents {
		f.write(i*8192, 4096)
	}
}

func TestFollowerOfAScatteredFile(t *testing.T) {
	const extents = 5000 // enough to be mapped in parts
	f := follow(t, snapshottest.XFS(t), 1024*block)
	f.scatter(extents)
	f.catchUp(f.all)
	snapshottest.Must(t, f.Saved())
	want := []sparse.Range{{Length: 4096}, {Offset: extents/2*8192 - 4096, Length: 8192}, {Offset: 1000 * block, Length: 4096}}
	for _, r := range want {
		f.write(r.Offset, r.Length)
	}
	if f.catchUp(f.all); !slices.Equal(f.Changed(), want) || !bytes.Equal(f.read(f.copy), f.read(f.source.Name())) {
		t.Errorf("%v has changed, want %v; or the copy differs", f.Changed(), want)
	}
}

// BenchmarkLastPass times the pass for which a guest is held, after 16 more writes.
func BenchmarkLastPass(b *testing.B) {
	fill := func(f *followed) {
		for at := int64(0); at < 1<<30; at += 16 << 20 {
			f.write(at, 16<<20)
		}
	}
	for _, each := range []struct {
		name string
		dir  func(testing.TB) string
		fill func(*followed)
	}{
		{"temporary directory, 1 GiB", testing.TB.TempDir, fill},
		{"XFS, 1 GiB", snapshottest.XFS, fill},
		{"XFS, 50000 extents", snapshottest.XFS, func(f *followed) { f.scatter(50000) }},
	} {
		b.Run(each.name, func(b *testing.B) {
			dir := each.dir(b)
			f := follow(b, dir, 10<<30)
			each.fill(f)
			f.catchUp(f.all)
			for b.Loop() {
				b.StopTimer()
				for range 16 {
					f.write(mathrand.Int64N(4096)*block, 4096)
				}
				snapshottest.Must(b, errors.Join(f.source.Sync(), f.Prepare()))
				b.StartTimer()
				snapshottest.Must(b, f.CatchUp(b.Context(), f.all))
			}
			began := time.Now()
			snapshottest.Must(b, sparse.Clone(filepath.Join(dir, "clone"), f.source.Name()))
			b.ReportMetric(float64(time.Since(began).Milliseconds()), "ms/clone")
		})
	}
}
