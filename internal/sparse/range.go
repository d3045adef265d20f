// Package sparse reads and copies files with holes without filling them in.
package sparse

// Range is a run of bytes in a file.
type Range struct {
	Offset, Length int64
}

func intersect(a, b []Range) (both []Range) {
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
