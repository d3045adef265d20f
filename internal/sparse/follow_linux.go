package sparse

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Follower keeps a copy of a file that is being written to. One goroutine uses it at a time.
//
// Each CatchUp does only the copying that earlier ones left, also those that failed. So the
// caller can do most of the work while the writer runs, and stop it only for a short last pass.
type Follower interface {
	// Prepare does the part of the next CatchUp that does not depend on the source. Call it before each.
	Prepare() error
	// CatchUp brings the copy up to date within own, which is in order, in whole blocks of 64 KiB, and never
	// shrinks. The copy is exact if nothing wrote to the source meanwhile.
	CatchUp(ctx context.Context, own []Range) error
	// Changed returns, in order, where the copy may have changed since Saved.
	Changed() []Range
	// Whole says that the copy has all of the source. Otherwise it has only what is Changed.
	Whole() bool
	// ReadsData says that each CatchUp reads all of the source's data.
	ReadsData() bool
	// Saved says that the copy's content is kept elsewhere. Changes count from here.
	Saved() error
	// ChangedIn is Changed for a Clone of the source, if that can be told without reading it.
	ChangedIn(clone string, own []Range) (changed []Range, known bool)
}

// Follow returns a Follower that keeps its copy of source at path, where there must be no file.
// The source's length must not change.
func Follow(path, source string) Follower {
	if _, err := extentsOf(source, new(unix.Stat_t), 0, 0); err == nil && Reflinks(filepath.Dir(source)) {
		return &mirror{following: following{path: path, source: source}}
	}
	return newDelta(path, source)
}

// following is what both kinds of Follower keep.
type following struct {
	path, source string
	changed, own []Range
}

func (f *following) Changed() []Range { return f.changed }

// withFiles opens the copy, which it makes as long as the source, and the source.
func (f *following) withFiles(use func(dst, src *os.File, size int64) error) error {
	src, err := os.Open(f.source)
	if err != nil {
		return err
	}
	defer src.Close()
	info, err := src.Stat()
	if err != nil {
		return err
	}
	dst, err := os.OpenFile(f.path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if copied, statErr := dst.Stat(); statErr != nil || copied.Size() != info.Size() {
		err = dst.Truncate(info.Size())
	}
	if err == nil {
		err = use(dst, src, info.Size())
	}
	return errors.Join(err, dst.Close())
}

// takeOwn counts what is newly within own as changed, and returns that. It may be a hole as
// before, which then stands for zeros and no longer for another file's content.
func (f *following) takeOwn(own []Range) (gained []Range) {
	gained = Subtract(own, f.own)
	f.own, f.changed = own, Union(f.changed, gained)
	return gained
}
