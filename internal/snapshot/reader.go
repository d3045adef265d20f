package snapshot

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"sandbar/internal/sparse"
	"sandbar/internal/syncutil"
)

// demandTimeout is short, because a guest stands still until a silent connection is given up.
const demandTimeout = 15 * time.Second

// Copies are the files on this machine in which a Reader looks before it asks S3.
//
// Nothing in them is trusted: each page and block is checked whenever it is read. So
// they need no record of what they hold, and any process may add to them or remove them.
type Copies struct {
	// Manifest and Data are sparse copies of the manifest and of the part. What is fetched is kept there.
	Manifest, Data string
	// Relatives may have some of the part's blocks, at the same places.
	Relatives []string
}

// Reader reads one part of a manifest on demand. It is safe for concurrent use.
// Its errors are a DamageError, or else pass with time.
type Reader struct {
	store  *Store
	ref    string
	part   Part
	copies Copies

	list     atomic.Pointer[blockList]
	renewing singleflight.Group
	streams  streams

	mu sync.Mutex
	// coming has the blocks that are being fetched. Each channel is closed when that ends, well or not.
	coming map[uint32]chan struct{}
}

// Reader reads nothing yet.
func (s *Store) Reader(ref string, part Part, copies Copies) *Reader {
	return &Reader{store: s, ref: ref, part: part, copies: copies, coming: map[uint32]chan struct{}{}}
}

// Size returns the part's length.
func (r *Reader) Size(ctx context.Context) (size int64, err error) {
	err = r.withList(ctx, func(list *blockList) error {
		size = list.file.Size
		return nil
	})
	return size, err
}

// Manifest returns the manifest with the blocks of this part alone.
func (r *Reader) Manifest(ctx context.Context) (m *Manifest, err error) {
	err = r.withList(ctx, func(list *blockList) (err error) {
		m = new(*list.index.header.Manifest)
		m.Files = slices.Clone(m.Files)
		m.File(r.part).blocks, err = list.all(ctx)
		return err
	})
	return m, err
}

// ReadAt fills into. What lies beyond the part's end reads as zeros.
func (r *Reader) ReadAt(ctx context.Context, into []byte, offset int64) error {
	if len(into) == 0 {
		return nil
	}
	first, last := uint32(offset/BlockSize), uint32((offset+int64(len(into))-1)/BlockSize)
	stream := r.streams.join(first, last, len(into))
	spare, _ := spareBlocks.Get().(*[BlockSize]byte)
	defer spareBlocks.Put(spare)
	return r.withList(ctx, func(list *blockList) error {
		r.fetchSoon(list, r.streams.ahead(stream, false))
		for index, rest, skip := first, into, int(offset%BlockSize); len(rest) > 0; index, skip = index+1, 0 {
			content, length := spare[:], min(len(rest), BlockSize-skip)
			if length == BlockSize {
				content = rest[:BlockSize]
			}
			if err := r.readBlock(ctx, list, index, content, stream, last); err != nil {
				return err
			}
			if length < BlockSize {
				copy(rest, content[skip:])
			}
			rest = rest[length:]
		}
		return nil
	})
}

var spareBlocks = sync.Pool{New: func() any { return new([BlockSize]byte) }}

// readBlock fills into, which has BlockSize bytes. last is the last block that the caller will ask for.
func (r *Reader) readBlock(ctx context.Context, list *blockList, index uint32, into []byte, from *stream, last uint32) error {
	page, at, listed, err := list.find(ctx, index)
	if err != nil || !listed {
		clear(into)
		return err
	}
	wanted := page[at]
	_, length := list.file.extent(index)
	clear(into[length:])
	if into = into[:length]; r.readCopy(wanted, into) {
		return nil
	}
	if r.arrival(index) == nil {
		r.fetchSoon(list, neighbours(page, at, last))
	}
	r.fetchSoon(list, r.streams.ahead(from, true))
	if arrived := r.arrival(index); arrived != nil {
		select {
		case <-arrived:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if r.readCopy(wanted, into) {
		return nil
	}
	// The fetch failed, perhaps on another block, or its result could not be kept. Asking for this block alone settles it.
	ctx, cancel := context.WithTimeout(ctx, demandTimeout)
	defer cancel()
	alone := &need{block: wanted, targets: []target{{length: length}}}
	return r.store.download(ctx, list.index.Packs()[wanted.pack], []*need{alone}, func(_ *need, _, content []byte) error {
		keepLocal(r.copies.Data, content, int64(index)*BlockSize)
		copy(into, content)
		return nil
	})
}

// readCopy says whether this machine has the block, and if so leaves it in into.
func (r *Reader) readCopy(b block, into []byte) bool {
	offset := int64(b.index) * BlockSize
	holds := func(path string) bool {
		return readLocal(path, into, offset) && !sparse.IsZero(into) && sha256.Sum256(into) == b.hash
	}
	if holds(r.copies.Data) {
		return true
	}
	if !slices.ContainsFunc(r.copies.Relatives, holds) {
		return false
	}
	// The relative may leave the cache, and the next snapshot's relative will be this file.
	keepLocal(r.copies.Data, into, offset)
	return true
}

// withList calls use, and once more with the manifest as S3 has it now if that finds damage.
// A blob that was collected and stored again has the same name, but other packs.
func (r *Reader) withList(ctx context.Context, use func(*blockList) error) error {
	list := r.list.Load()
	if list == nil {
		if index, err := ReadIndex(r.ref, r.copies.Manifest); err == nil {
			if list, err = r.store.newBlockList(index, r.part, r.copies.Manifest); err != nil {
				return err
			}
			r.list.Store(list)
		}
	}
	if list != nil {
		if err := use(list); !isDamage(err) {
			return err
		}
	}
	list, err := syncutil.Shared(ctx, &r.renewing, "", r.renew)
	if err != nil {
		return fmt.Errorf("read the %s of %s: %w", r.part, r.ref, err)
	}
	return use(list)
}

func (r *Reader) renew(ctx context.Context) (*blockList, error) {
	index, err := r.store.Index(ctx, r.ref)
	if err != nil {
		return nil, err
	}
	keepLocal(r.copies.Manifest, index.head, 0)
	list, err := r.store.newBlockList(index, r.part, r.copies.Manifest)
	if err == nil {
		r.list.Store(list)
	}
	return list, err
}
