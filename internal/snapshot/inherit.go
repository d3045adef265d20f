package snapshot

import (
	"os"
	"slices"

	"sandbar/internal/sparse"
)

// inheritance is what a file that is being fetched takes unread from a local one.
type inheritance struct {
	from   *os.File
	ranges []sparse.Range
}

// inherit finds the blocks of file that intact locals have in the same place,
// and returns the rest. The caller closes the inheritances' files.
func inherit(file *File, locals []Local) (taken []inheritance, rest []block) {
	rest = slices.Clone(file.blocks)
	for _, local := range locals {
		theirs := local.Manifest.File(file.Part)
		if !local.Intact || theirs == nil || theirs.Size != file.Size {
			continue
		}
		from, err := os.Open(local.Paths[file.Part])
		if err != nil {
			continue // it only leaves more to download
		}
		var ranges []sparse.Range
		candidates := theirs.blocks
		rest = slices.DeleteFunc(rest, func(b block) bool {
			for len(candidates) > 0 && candidates[0].index < b.index {
				candidates = candidates[1:]
			}
			if len(candidates) == 0 || candidates[0].index != b.index || candidates[0].hash != b.hash {
				return false
			}
			offset, length := file.extent(b.index)
			ranges = sparse.Extend(ranges, sparse.Range{Offset: offset, Length: int64(length)})
			return true
		})
		taken = append(taken, inheritance{from, ranges})
	}
	return taken, rest
}

func copyInherited(to *os.File, taken []inheritance) error {
	for _, each := range taken {
		if err := sparse.CopyRanges(to, each.from, each.ranges); err != nil {
			return err
		}
	}
	return nil
}
