package sparse

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// DataRanges returns the parts of f that are not holes, in order. They may
// hold zeros too. It moves f's offset.
func DataRanges(f *os.File) ([]Range, error) {
	var ranges []Range
	for end := int64(0); ; {
		start, err := f.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return ranges, nil
		}
		if err == nil {
			end, err = f.Seek(start, unix.SEEK_HOLE)
		}
		if err != nil {
			return nil, fmt.Errorf("find data ranges: %w", err)
		}
		ranges = append(ranges, Range{Offset: start, Length: end - start})
	}
}

// Overlay writes src's data ranges over the same places in the existing file
// dst, and returns them. Where src has a hole, dst keeps what it had.
func Overlay(dst, src string) ([]Range, error) {
	in, err := os.Open(src)
	if err != nil {
		return nil, fmt.Errorf("overlay on %s: %w", dst, err)
	}
	defer in.Close()
	out, err := os.OpenFile(dst, os.O_WRONLY, 0)
	if err != nil {
		return nil, fmt.Errorf("overlay %s: %w", src, err)
	}
	ranges, err := copyData(out, in)
	if err := errors.Join(err, out.Close()); err != nil {
		return nil, fmt.Errorf("overlay %s on %s: %w", src, dst, err)
	}
	return ranges, nil
}

// CopyRanges gives dst, which must read as zeros there, src's content within
// ranges, which are in order: by reflink if it can, else keeping the holes. It
// moves both files' offsets.
func CopyRanges(dst, src *os.File, ranges []Range) error {
	if ranges = share(dst, src, ranges); len(ranges) == 0 {
		return nil
	}
	data, err := DataRanges(src)
	if err != nil {
		return err
	}
	return copyEach(dst, src, Intersect(data, ranges))
}

func copyData(dst, src *os.File) ([]Range, error) {
	ranges, err := DataRanges(src)
	if err != nil {
		return nil, err
	}
	return ranges, copyEach(dst, src, ranges)
}

func copyEach(dst, src *os.File, ranges []Range) error {
	for _, r := range ranges {
		if _, err := src.Seek(r.Offset, io.SeekStart); err != nil {
			return err
		}
		if _, err := dst.Seek(r.Offset, io.SeekStart); err != nil {
			return err
		}
		// Between files this is copy_file_range: no pass through our memory.
		if _, err := io.CopyN(dst, src, r.Length); err != nil {
			return err
		}
	}
	return nil
}

const pageSize = 4096

var zeroPage [pageSize]byte

// IsZero reports whether b holds only zeros.
func IsZero(b []byte) bool {
	for len(b) > 0 {
		n := min(len(b), pageSize)
		if !bytes.Equal(b[:n], zeroPage[:n]) {
			return false
		}
		b = b[n:]
	}
	return true
}

// WriteAt writes b to w at offset but skips its zero pages, so that they stay
// holes. That part of w must read as zeros beforehand.
func WriteAt(w io.WriterAt, b []byte, offset int64) error {
	return eachRun(b, func(start, end int, zero bool) error {
		if zero {
			return nil
		}
		_, err := w.WriteAt(b[start:end], offset+int64(start))
		return err
	})
}

// eachRun splits b into the longest runs of pages that are all zero or all not.
func eachRun(b []byte, visit func(start, end int, zero bool) error) error {
	zeroAt := func(i int) bool { return IsZero(b[i:min(i+pageSize, len(b))]) }
	for start := 0; start < len(b); {
		zero, end := zeroAt(start), start+pageSize
		for end < len(b) && zeroAt(end) == zero {
			end += pageSize
		}
		if err := visit(start, min(end, len(b)), zero); err != nil {
			return err
		}
		start = end
	}
	return nil
}
