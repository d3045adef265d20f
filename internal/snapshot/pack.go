package snapshot

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"

	"sandbar/internal/sparse"
)

const (
	// packSize times parallelism is most of the memory that a save takes.
	packSize = 4 << 20
	// batchBlocks neighbours stay together in a pack, so one range fetches them.
	batchBlocks = 16
)

var encoder = sync.OnceValues(func() (*zstd.Encoder, error) {
	return zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false),
		zstd.WithWindowSize(BlockSize), zstd.WithEncoderConcurrency(min(runtime.GOMAXPROCS(0), 4*parallelism)))
})

// packer gathers one manifest's new blocks into packs.
type packer struct {
	store *Store
	owner string

	mu sync.Mutex
	// places has every block that needs no further upload. The place is zero
	// while the batch that met the block first is still compressing it.
	places map[hash]place
	packs  []string // the parent's, then the new ones that are closed
	open   []byte
	// forDisk says that the open pack is a disk pack.
	forDisk  bool
	uploaded int64
}

func (s *Store) newPacker(ref string, parent *Manifest) *packer {
	owner, _, _ := split(ref)
	return &packer{store: s, owner: owner, places: make(map[hash]place, parent.dataBlocks()), packs: slices.Clone(parent.Packs)}
}

// reuse spares the parent's blocks an upload, but for those in the packs to leave.
func (p *packer) reuse(parent *Manifest, leave map[uint32]bool) {
	for _, f := range parent.Files {
		for _, b := range f.blocks {
			if _, known := p.places[b.hash]; !known && !leave[b.pack] {
				p.places[b.hash] = b.place
			}
		}
	}
}

// pack uploads the sources' new blocks and fills in m's Files and Packs.
func (s *Store) pack(ctx context.Context, m, parent *Manifest, sources []source) (uploaded int64, err error) {
	p := s.newPacker(m.Ref, parent)
	thin := packsToLeave(parent, p.owner)
	unfitForDisk := packsWithMemory(parent)
	maps.Copy(unfitForDisk, thin)
	var readings, disk, rest []*reading
	for _, src := range sources {
		leave, kind := thin, &rest
		if src.part == Disk {
			leave, kind = unfitForDisk, &disk
		}
		r, err := src.open(ctx, leave)
		if err != nil {
			return 0, fmt.Errorf("%s: %w", src.part, err)
		}
		defer r.from.Close()
		readings, *kind = append(readings, r), append(*kind, r)
	}
	// The disk goes first, so that memory can name the blocks that it shares with
	// the disk, as its page cache does, and never the other way round.
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelism)
	p.forDisk = true
	p.reuse(parent, unfitForDisk)
	p.addAll(groupCtx, group, disk)
	p.forDisk = false
	p.reuse(parent, thin)
	p.addAll(groupCtx, group, rest)
	if err := cmp.Or(group.Wait(), ctx.Err()); err != nil {
		return 0, err
	}
	for _, r := range readings {
		r.file.blocks = append(r.file.blocks, slices.DeleteFunc(r.unread, func(b block) bool { return b.hash == hash{} })...)
		slices.SortFunc(r.file.blocks, func(a, b block) int { return cmp.Compare(a.index, b.index) })
		r.file.DataBlocks = len(r.file.blocks)
		m.Files = append(m.Files, r.file)
	}
	p.resolve(m)
	return p.uploaded, nil
}

// addAll returns once the readings are in closed packs. Their uploads go on in group.
func (p *packer) addAll(ctx context.Context, group *errgroup.Group, readings []*reading) {
	var compressing sync.WaitGroup
	for _, r := range readings {
		for batch := range slices.Chunk(r.unread, batchBlocks) {
			if ctx.Err() != nil {
				break
			}
			compressing.Add(1)
			group.Go(func() error {
				if err := p.store.packing.Acquire(ctx, 1); err != nil {
					compressing.Done()
					return err
				}
				defer p.store.packing.Release(1)
				name, full, err := p.addBatch(ctx, r, batch)
				compressing.Done()
				if full != nil {
					err = p.store.put(ctx, name, full)
				}
				return err
			})
		}
	}
	compressing.Wait()
	if len(p.open) > 0 {
		name, data := p.closePack()
		group.Go(func() error { return p.store.put(ctx, name, data) })
	}
}

// resolve gives m's blocks their places, and names only the packs in use.
func (p *packer) resolve(m *Manifest) {
	renumbered := map[uint32]uint32{}
	for _, f := range m.Files {
		for i := range f.blocks {
			at := p.places[f.blocks[i].hash]
			if _, ok := renumbered[at.pack]; !ok {
				renumbered[at.pack] = uint32(len(m.Packs))
				m.Packs = append(m.Packs, p.packs[at.pack])
			}
			at.pack = renumbered[at.pack]
			f.blocks[i].place = at
		}
	}
}

type scratch struct {
	block  [BlockSize]byte
	frames [batchBlocks * maxFrameSize]byte
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// addBatch sets the hash of each block that is not all zeros, and packs those
// that are new. It returns the pack that this filled, if it did.
func (p *packer) addBatch(ctx context.Context, r *reading, batch []block) (name string, full []byte, err error) {
	zstdEncoder, err := encoder()
	if err != nil {
		return "", nil, err
	}
	buffers, _ := scratches.Get().(*scratch)
	defer scratches.Put(buffers)

	var fresh []block
	frames := buffers.frames[:0]
	for i := range batch {
		if p.has(batch[i].hash) {
			continue // it is inherited, and so is usually the parent's too
		}
		offset, length := r.file.extent(batch[i].index)
		content := buffers.block[:length]
		if err := r.readBlock(ctx, content, offset); err != nil {
			return "", nil, err
		}
		if sparse.IsZero(content) {
			continue
		}
		batch[i].hash = sha256.Sum256(content)
		if p.reserve(batch[i].hash) {
			start := len(frames)
			frames = zstdEncoder.EncodeAll(content, frames)
			at := place{offset: uint32(start), length: uint32(len(frames) - start)}
			fresh = append(fresh, block{hash: batch[i].hash, place: at})
		}
	}
	name, full = p.appendFrames(fresh, frames)
	return name, full, nil
}

func (p *packer) has(h hash) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, known := p.places[h]
	return known
}

// reserve reports whether the block is new, in which case the caller must store it.
func (p *packer) reserve(h hash) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, known := p.places[h]
	if !known {
		p.places[h] = place{}
	}
	return !known
}

// appendFrames adds frames to the open pack, and returns that if it is now full.
func (p *packer) appendFrames(fresh []block, frames []byte) (name string, full []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, b := range fresh {
		p.places[b.hash] = place{uint32(len(p.packs)), uint32(len(p.open)) + b.offset, b.length}
	}
	if len(p.open)+len(frames) > packSize/8 {
		// One allocation for the rest, where append would make many.
		p.open = slices.Grow(p.open, packSize+batchBlocks*maxFrameSize-len(p.open))
	}
	p.open = append(p.open, frames...)
	if len(p.open) < packSize {
		return "", nil
	}
	return p.closePack()
}

func (p *packer) closePack() (name string, data []byte) {
	series := plainSeries
	if p.forDisk {
		series = diskSeries
	}
	name, data = join(p.owner, kindPack, newSeriesID(series)), p.open
	p.packs, p.open = append(p.packs, name), nil
	p.uploaded += int64(len(data))
	return name, data
}
