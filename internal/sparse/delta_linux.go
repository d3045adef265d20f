package sparse

import (
	"context"
	"hash/maphash"
	"os"
	"runtime"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	deltaBlock = 64 << 10
	// A pass reads with up to maxReaders threads, each of which takes blocksPerRun neighbours at a time.
	maxReaders   = 8
	blocksPerRun = 64
)

// delta is the Follower for a file system that cannot tell what has changed. A pass reads all of
// the source's data, and compares each block with a fingerprint. Once it has been saved, the copy
// holds only the blocks that change, so it takes little space.
type delta struct {
	following
	// seed is secret, so that the writer cannot choose two contents with one fingerprint.
	seed maphash.Seed
	// blocks are those that held data in the last pass, in order.
	blocks  []fingerprinted
	partial bool
	// punch is punchHole, but for tests.
	punch func(*os.File, Range) error
}

type fingerprinted struct {
	offset int64
	// sum is zero if the block has yet to be copied.
	sum uint64
}

func newDelta(path, source string) *delta {
	return &delta{following: following{path: path, source: source}, seed: maphash.MakeSeed(), punch: punchHole}
}

func punchHole(file *os.File, r Range) error {
	return unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, r.Offset, r.Length)
}

func (*delta) Prepare() error                            { return nil }
func (*delta) ReadsData() bool                           { return true }
func (d *delta) Whole() bool                             { return !d.partial }
func (*delta) ChangedIn(string, []Range) ([]Range, bool) { return nil, false }

func (d *delta) Saved() error {
	d.changed, d.partial = nil, true
	return os.Remove(d.path)
}

func (d *delta) CatchUp(ctx context.Context, own []Range) error {
	return d.withFiles(func(dst, src *os.File, size int64) error {
		own = Intersect(own, []Range{{0, size}})
		data, err := DataRanges(src)
		if err != nil {
			return err
		}
		blocks, emptied := d.blocksOf(Intersect(data, own), size)
		d.changed = Union(d.changed, emptied)
		for _, r := range Union(emptied, Subtract(own, d.own)) {
			if err := d.punch(dst, r); err != nil {
				return err
			}
		}
		d.takeOwn(own)
		d.blocks = blocks
		return d.copyChanged(ctx, dst, src, size)
	})
}

// blocksOf returns the blocks that data touches, and the ranges of those that held data and no longer do.
// It forgets the fingerprints of the latter.
func (d *delta) blocksOf(data []Range, size int64) (blocks []fingerprinted, emptied []Range) {
	blocks, former := make([]fingerprinted, 0, len(d.blocks)), d.blocks
	passTo := func(offset int64) {
		for ; len(former) > 0 && former[0].offset < offset; former = former[1:] {
			// Should the pass fail with this block punched out of the copy, the same content must not count as copied.
			former[0].sum = 0
			emptied = Extend(emptied, Range{former[0].offset, min(deltaBlock, size-former[0].offset)})
		}
	}
	var next int64
	for _, r := range data {
		for next = max(next, r.Offset-r.Offset%deltaBlock); next < r.Offset+r.Length; next += deltaBlock {
			block := fingerprinted{offset: next}
			if passTo(next); len(former) > 0 && former[0].offset == next {
				block, former = former[0], former[1:]
			}
			blocks = append(blocks, block)
		}
	}
	passTo(size)
	return blocks, emptied
}

func (d *delta) copyChanged(ctx context.Context, dst, src *os.File, size int64) error {
	written := make([][]Range, min(runtime.GOMAXPROCS(0), maxReaders))
	var taken atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for reader := range written {
		group.Go(func() error {
			buffer := make([]byte, deltaBlock)
			for ctx.Err() == nil {
				first := int(taken.Add(blocksPerRun) - blocksPerRun)
				if first >= len(d.blocks) {
					return nil
				}
				for i := first; i < min(first+blocksPerRun, len(d.blocks)); i++ {
					block := &d.blocks[i]
					content := buffer[:min(deltaBlock, size-block.offset)]
					if _, err := src.ReadAt(content, block.offset); err != nil {
						return err
					}
					sum := max(1, maphash.Bytes(d.seed, content))
					if sum == block.sum {
						continue
					}
					block.sum, written[reader] = 0, Extend(written[reader], Range{block.offset, int64(len(content))})
					if _, err := dst.WriteAt(content, block.offset); err != nil {
						return err
					}
					block.sum = sum
				}
			}
			return ctx.Err()
		})
	}
	err := group.Wait()
	for _, ranges := range written {
		d.changed = Union(d.changed, ranges)
	}
	return err
}
