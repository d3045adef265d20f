package fake

import (
	"context"

	"sandbar/internal/sparse"
)

// follower is a sparse.Follower that copies a drive whole, and takes all of it to have changed if any has.
type follower struct {
	disk          processDisk
	path, source  string
	copied, saved File
}

func (d processDisk) Follow(path, source string) sparse.Follower {
	return &follower{disk: d, path: path, source: source}
}

func (*follower) Prepare() error  { return nil }
func (*follower) ReadsData() bool { return true }
func (*follower) Whole() bool     { return true }

func (*follower) ChangedIn(string, []sparse.Range) ([]sparse.Range, bool) { return nil, false }

func (f *follower) CatchUp(ctx context.Context, _ []sparse.Range) (err error) {
	if err := f.disk.hook(ctx, Call{"disk.CatchUp", f.path}); err != nil {
		return err
	}
	if f.copied, err = f.disk.Read(f.source); err != nil {
		return err
	}
	return f.disk.Write(f.path, f.copied)
}

func (f *follower) Changed() []sparse.Range {
	if f.copied == f.saved {
		return nil
	}
	return []sparse.Range{{Length: int64(f.copied.SizeMiB) << 20}}
}

func (f *follower) Saved() error {
	f.saved = f.copied
	f.disk.removeAll(f.path)
	return nil
}
