// Package sparse reads and copies files with holes without filling them in.
package sparse

// Range is a run of bytes in a file.
type Range struct {
	Offset, Length int64
}
