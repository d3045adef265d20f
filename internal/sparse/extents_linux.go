package sparse

import (
	"errors"
	"fmt"
	"math"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ErrNoReflinks means that the file system cannot tell what two files share.
var ErrNoReflinks = errors.New("the files are not on one XFS file system")

// Diverged returns, in order, ranges outside which two files of one length are
// surely equal, because both have a hole there or share their blocks as a Clone
// does. It reads no data. Nothing may write to either file meanwhile.
func Diverged(a, b string) ([]Range, error) {
	var maps [2][]extent
	var stats [2]unix.Stat_t
	for i, path := range []string{a, b} {
		var err error
		// Until it is flushed, a write to a shared block shows the old address.
		if maps[i], err = extentsOf(path, &stats[i], fiemapSync, math.MaxInt); err != nil {
			return nil, fmt.Errorf("map %s: %w", path, err)
		}
	}
	if stats[0].Dev != stats[1].Dev {
		return nil, ErrNoReflinks
	}
	if stats[0].Size != stats[1].Size {
		return nil, fmt.Errorf("%s has %d bytes, and %s has %d", a, stats[0].Size, b, stats[1].Size)
	}
	return differences(maps[0], maps[1], Range{0, stats[0].Size}), nil
}

// differences compares two files' extents within a range. No range that it returns spans two extents of either.
func differences(a, b []extent, within Range) (ranges []Range) {
	for at, last := within.Offset, within.Offset+within.Length; at < last; {
		left, leftEnd := placeOf(&a, at)
		right, rightEnd := placeOf(&b, at)
		end := min(leftEnd, rightEnd, last)
		if left != right || left == unknown {
			ranges = append(ranges, Range{at, end - at})
		}
		at = end
	}
	return ranges
}

// What placeOf returns in place of an address on the device.
const (
	hole    = -1
	unknown = -2
)

// placeOf says where the byte at offset is stored, and up to where the file goes
// on likewise. It drops the extents that end before offset.
func placeOf(extents *[]extent, offset int64) (address, end int64) {
	for len(*extents) > 0 && (*extents)[0].logical+(*extents)[0].length <= offset {
		*extents = (*extents)[1:]
	}
	if len(*extents) == 0 {
		return hole, math.MaxInt64
	}
	switch next := (*extents)[0]; {
	case offset < next.logical:
		return hole, next.logical
	case next.flags&^extentLast != extentShared: // any other flag makes the address doubtful
		return unknown, next.logical + next.length
	default:
		return next.physical + offset - next.logical, next.logical + next.length
	}
}

// From linux/fiemap.h, which x/sys does not cover.
const (
	fiemapIoctl  = 0xC020660B
	fiemapSync   = 0x1
	extentLast   = 0x1
	extentShared = 0x2000
)

type extent struct {
	logical, physical, length int64
	_                         [2]uint64
	flags                     uint32
	_                         [3]uint32
}

type fiemap struct {
	start, length           int64
	flags, mapped, count, _ uint32
	extents                 [512]extent
}

// extentsOf stops once it has enough extents.
func extentsOf(path string, stat *unix.Stat_t, flags uint32, enough int) ([]extent, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var system unix.Statfs_t
	if err := errors.Join(unix.Fstat(int(f.Fd()), stat), unix.Fstatfs(int(f.Fd()), &system)); err != nil {
		return nil, err
	}
	if system.Type != unix.XFS_SUPER_MAGIC {
		return nil, ErrNoReflinks
	}
	return extentsWithin(f, Range{0, stat.Size}, flags, enough)
}

func extentsWithin(f *os.File, within Range, flags uint32, enough int) (extents []extent, _ error) {
	end := within.Offset + within.Length
	for request := (&fiemap{start: within.Offset}); request.start < end && len(extents) < enough; {
		request.length, request.flags, request.count = end-request.start, flags, uint32(len(request.extents))
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), fiemapIoctl, uintptr(unsafe.Pointer(request))); errno != 0 { //nolint:gosec // the kernel's own layout
			return nil, errno
		}
		if request.mapped == 0 {
			break
		}
		extents = append(extents, request.extents[:request.mapped]...)
		last := extents[len(extents)-1]
		request.start = last.logical + last.length
	}
	return extents, nil
}

// share reflinks as many of the ranges as it can, and returns the rest.
func share(dst, src *os.File, ranges []Range) []Range {
	for i, r := range ranges {
		at, length := uint64(r.Offset), uint64(r.Length) //nolint:gosec // never negative
		request := unix.FileCloneRange{Src_fd: int64(src.Fd()), Src_offset: at, Src_length: length, Dest_offset: at}
		if length > 0 && unix.IoctlFileCloneRange(int(dst.Fd()), &request) != nil { // 0 would mean all
			return ranges[i:]
		}
	}
	return nil
}
