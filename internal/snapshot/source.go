package snapshot

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"

	"sandbar/internal/sparse"
)

// source is a file to store. If base is set, the file equals it outside changed.
type source struct {
	part    Part
	path    string
	base    *File
	changed []sparse.Range
	overlay *Overlay // nil for a whole file
}

// reading is a source on its way into packs.
type reading struct {
	source
	from *os.File
	// file has the blocks that are known from base.
	file File
	// unread are the others that may hold data. Those that an overlay inherits have their hash already.
	unread []block
}

// open finds the blocks that must be read: those that may have changed or lie in
// a pack to leave, and are not holes. If it succeeds, the caller closes from.
func (src source) open(ctx context.Context, leave map[uint32]bool) (_ *reading, err error) {
	r, access := &reading{source: src}, os.O_RDONLY
	if src.overlay != nil {
		access = os.O_RDWR
	}
	if r.from, err = os.OpenFile(src.path, access, 0); err != nil {
		return nil, err
	}
	if err := r.plan(ctx, leave); err != nil {
		_ = r.from.Close()
		return nil, err
	}
	return r, nil
}

func (r *reading) plan(ctx context.Context, leave map[uint32]bool) error {
	info, err := r.from.Stat()
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() || info.Size() > MaxFileSize {
		return fmt.Errorf("%s is not a regular file of at most %d bytes: %w", r.path, int64(MaxFileSize), ErrInvalid)
	}
	data, err := sparse.DataRanges(r.from)
	if err != nil {
		return err
	}
	r.file = File{Part: r.part, Size: info.Size()}
	indexes := BlocksOf(data, r.file.Size)
	if r.overlay != nil {
		if indexes, r.unread, err = r.overlay.split(ctx, data, r.file.Size); err != nil {
			return err
		}
	}
	if r.base != nil && r.base.Size == r.file.Size {
		indexes = r.takeFromBase(indexes, leave)
	}
	for _, index := range indexes {
		r.unread = append(r.unread, block{index: index})
	}
	return nil
}

// takeFromBase gives file the blocks that have not changed, and returns the others.
func (r *reading) takeFromBase(indexes []uint32, leave map[uint32]bool) (unread []uint32) {
	among := func(sorted []uint32, index uint32) bool {
		_, found := slices.BinarySearch(sorted, index)
		return found
	}
	changed := BlocksOf(r.changed, r.file.Size)
	unread = slices.DeleteFunc(slices.Clone(indexes), func(index uint32) bool { return !among(changed, index) })
	for _, b := range r.base.blocks {
		switch {
		case among(changed, b.index):
		case r.overlay != nil && !among(indexes, b.index):
			// It is inherited, or was discarded: one hole for another does not show as a change.
		case leave[b.pack]:
			unread = append(unread, b.index)
		default:
			r.file.blocks = append(r.file.blocks, b)
		}
	}
	return unread
}

func (r *reading) readBlock(ctx context.Context, into []byte, offset int64) (err error) {
	if r.overlay != nil {
		err = r.overlay.readBlock(ctx, r.from, into, offset)
	} else {
		_, err = r.from.ReadAt(into, offset)
	}
	if err != nil {
		return fmt.Errorf("read %s at %d: %w", r.path, offset, err)
	}
	return nil
}

// BlocksOf returns, in order, the indexes of the blocks that the ranges touch.
func BlocksOf(ranges []sparse.Range, size int64) []uint32 {
	var indexes []uint32
	var next int64
	byOffset := func(a, b sparse.Range) int { return cmp.Compare(a.Offset, b.Offset) }
	for _, r := range slices.SortedFunc(slices.Values(ranges), byOffset) {
		end := min(r.Offset+r.Length, size)
		for next = max(next, r.Offset/BlockSize); next*BlockSize < end; next++ {
			indexes = append(indexes, uint32(next))
		}
	}
	return indexes
}
