package snapshot

import (
	"context"
	"os"
	"slices"
	"sort"

	"sandbar/internal/sparse"
)

// Overlay describes a file that has only what a guest wrote. Elsewhere its holes are
// not zeros: they stand for the file that the guest was started from.
type Overlay struct {
	// Own are the ranges that the file has. They are in order, and do not overlap.
	Own []sparse.Range
	// Under reads the rest.
	Under *Reader
}

// split returns the blocks of a file that lie over Under, but for those that are surely
// zeros, and Under's blocks that show through. data are the file's ranges that are no holes.
func (o *Overlay) split(ctx context.Context, data []sparse.Range, size int64) (own []uint32, inherited []block, _ error) {
	under, err := o.Under.Manifest(ctx)
	if err != nil {
		return nil, nil, err
	}
	// A block that is only partly the file's own is not all zeros just because that part is a hole.
	data = sparse.Intersect(data, o.Own)
	for _, r := range o.Own {
		for _, edge := range []int64{r.Offset, r.Offset + r.Length} {
			if edge%BlockSize != 0 {
				data = append(data, sparse.Range{Offset: edge - 1, Length: 1})
			}
		}
	}
	file := under.File(o.Under.part)
	for _, b := range file.blocks {
		switch offset, length := file.extent(b.index); {
		case len(o.within(offset, BlockSize)) > 0:
		case int64(length) != min(BlockSize, size-offset): // it was the last, and the file has grown
			data = append(data, sparse.Range{Offset: offset, Length: 1})
		default:
			inherited = append(inherited, block{index: b.index, hash: b.hash})
		}
	}
	return BlocksOf(data, size), inherited, nil
}

// within returns the parts of a range that are the file's own.
func (o *Overlay) within(offset int64, length int) []sparse.Range {
	first := sort.Search(len(o.Own), func(i int) bool { return o.Own[i].Offset+o.Own[i].Length > offset })
	return sparse.Intersect(o.Own[first:], []sparse.Range{{Offset: offset, Length: int64(length)}})
}

// readBlock fills into with what the guest would read there.
func (o *Overlay) readBlock(ctx context.Context, file *os.File, into []byte, offset int64) error {
	own := o.within(offset, len(into))
	if slices.Equal(own, []sparse.Range{{Offset: offset, Length: int64(len(into))}}) {
		_, err := file.ReadAt(into, offset)
		return err
	}
	if err := o.Under.ReadAt(ctx, into, offset); err != nil {
		return err
	}
	for _, r := range own {
		if _, err := file.ReadAt(into[r.Offset-offset:][:r.Length], r.Offset); err != nil {
			return err
		}
	}
	// With the whole block in it, the file can serve a later start on this host.
	_, err := file.WriteAt(into, offset)
	return err
}
