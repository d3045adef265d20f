// Package sparse reads and copies files with holes without filling them in.
package sparse

import (
	"cmp"
	"math"
	"slices"
)

// Range is a run of bytes in a file.
type Range struct {
	Offset, Length int64
}

// Intersect returns what two lists share. Each must be in order, with no overlap.
func Intersect(a, b []Range) (both []Range) {
	for len(a) > 0 && len(b) > 0 {
		endA, endB := a[0].Offset+a[0].Length, b[0].Offset+b[0].Length
		if start, end := max(a[0].Offset, b[0].Offset), min(endA, endB); start < end {
			both = append(both, Range{start, end - start})
		}
		if endA < endB {
			a = a[1:]
		} else {
			b = b[1:]
		}
	}
	return both
}

// Union returns what either list covers, in order and in as few ranges as it can.
func Union(a, b []Range) (either []Range) {
	all := slices.Concat(a, b)
	slices.SortFunc(all, func(a, b Range) int { return cmp.Compare(a.Offset, b.Offset) })
	for _, r := range all {
		either = Extend(either, r)
	}
	return either
}

// Extend appends r, which begins no earlier than the last of ranges. It joins the two if they meet.
func Extend(ranges []Range, r Range) []Range {
	if len(ranges) > 0 {
		if last := &ranges[len(ranges)-1]; r.Offset <= last.Offset+last.Length {
			last.Length = max(last.Length, r.Offset+r.Length-last.Offset)
			return ranges
		}
	}
	return append(ranges, r)
}

// Subtract returns what a covers and b does not. Each must be in order, with no overlap.
func Subtract(a, b []Range) []Range {
	var gaps []Range
	var at int64
	for _, r := range b {
		gaps, at = append(gaps, Range{at, r.Offset - at}), r.Offset+r.Length
	}
	return Intersect(a, append(gaps, Range{at, math.MaxInt64 - at}))
}

// Total adds up the ranges' lengths.
func Total(ranges []Range) (bytes int64) {
	for _, r := range ranges {
		bytes += r.Length
	}
	return bytes
}
