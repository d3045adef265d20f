package sparse

import (
	"context"
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// extentsPerPart is how many of a file's extents are worth a thread of their own.
const extentsPerPart = 2048

// mirror is the Follower for XFS. Its copy shares every block with the source, so a write gives
// the source a new block. A pass compares the two files' addresses, and reads no data.
//
// A Clone would do the same, but it takes far longer for each extent, and keeps the source locked throughout.
type mirror struct {
	following
	// extents are the copy's, from Prepare.
	extents []extent
}

func (*mirror) ReadsData() bool { return false }
func (*mirror) Whole() bool     { return true }

func (m *mirror) Saved() error {
	m.changed = nil
	return nil
}

func (m *mirror) Prepare() error {
	return m.withFiles(func(dst, _ *os.File, size int64) (err error) {
		m.extents, err = extentsWithin(dst, Range{0, size}, fiemapSync, math.MaxInt)
		return err
	})
}

func (m *mirror) CatchUp(ctx context.Context, own []Range) error {
	m.takeOwn(own)
	defer func() { m.extents = nil }()
	return m.withFiles(func(dst, src *os.File, size int64) error {
		differing, err := m.differences(src, size)
		if err != nil {
			return fmt.Errorf("map %s: %w", m.source, err)
		}
		m.changed = Union(m.changed, differing)
		// One extent at a time, so that a writer never waits long for the source's lock.
		for _, r := range differing {
			if err := ctx.Err(); err != nil {
				return err
			}
			at, length := uint64(r.Offset), uint64(r.Length) //nolint:gosec // never negative
			request := unix.FileCloneRange{Src_fd: int64(src.Fd()), Src_offset: at, Src_length: length, Dest_offset: at}
			if err := unix.IoctlFileCloneRange(int(dst.Fd()), &request); err != nil {
				return fmt.Errorf("share %d bytes at %d of %s: %w", r.Length, r.Offset, m.source, err)
			}
		}
		return nil
	})
}

// differences maps a scattered source in several parts at once, since its writer may be waiting.
func (m *mirror) differences(src *os.File, size int64) ([]Range, error) {
	parts := max(1, min(runtime.GOMAXPROCS(0), len(m.extents)/extentsPerPart))
	found := make([][]Range, parts)
	var group errgroup.Group
	for part, start := 0, int64(0); part < parts; part++ {
		within, copied := Range{start, size - start}, m.extents[len(m.extents)*part/parts:]
		if part < parts-1 {
			start = m.extents[len(m.extents)*(part+1)/parts].logical
			within.Length = start - within.Offset
		}
		group.Go(func() error {
			extents, err := extentsWithin(src, within, fiemapSync, math.MaxInt)
			found[part] = differences(extents, copied, within)
			return err
		})
	}
	err := group.Wait()
	return slices.Concat(found...), err
}

func (m *mirror) ChangedIn(clone string, own []Range) ([]Range, bool) {
	since, err := Diverged(clone, m.path)
	return Union(Union(m.changed, since), Subtract(own, m.own)), err == nil
}
