// Package localdisk is a host's own file system. It is an interface so that a
// simulation can fail one rename, fill the disk or cut the power.
package localdisk

import (
	"context"

	"sandbar/internal/sparse"
)

// FS holds a host's state directory. A change is durable only after Sync, unless
// its method says otherwise. An error for a missing file wraps fs.ErrNotExist.
type FS interface {
	// BootID changes whenever the machine starts, and so whenever changes that were not synced may be lost.
	BootID() (string, error)
	// Lock takes the lock file at path until unlock is called or the process ends. It does not wait.
	Lock(path string) (unlock func() error, err error)

	MkdirAll(path string) error
	RemoveAll(path string) error
	// ReadDir returns the names in a directory, sorted.
	ReadDir(path string) ([]string, error)
	ReadFile(path string) ([]byte, error)
	WriteFile(path string, data []byte) error
	// WriteDurably replaces a file in one step, and syncs it.
	WriteDurably(path string, data []byte) error
	// Touch creates an empty file unless there is one.
	Touch(path string) error
	// Overwrite writes to the start of a file that exists. It never creates one.
	Overwrite(path string, data []byte) error
	Rename(oldPath, newPath string) error
	Sync(path string) error

	// Clone makes dst a sparse copy of src.
	Clone(dst, src string) error
	// Follow keeps a copy of a guest's disk at path; see sparse.Follow.
	Follow(path, disk string) sparse.Follower
	// FormatDisk creates a guest's empty writable disk.
	FormatDisk(ctx context.Context, path string, sizeMiB int) error
	// ExtendDisk lengthens a guest's disk to sizeMiB, and says whether it was shorter. It never shortens one.
	ExtendDisk(path string, sizeMiB int) (extended bool, err error)
	// WithGrowTools writes to dst an initramfs whose guest grows into an extended disk; see image.WithGrowTools.
	WithGrowTools(ctx context.Context, initramfs, dst string) error
	// WithAgent returns the path of an initramfs that boots agent; see image.WithAgent.
	WithAgent(initramfs string, agent []byte, spare string) (string, error)

	// Stat is zero for a file that is gone.
	Stat(path string) FileUsage
	// Writeback is zero where the kernel does not tell.
	Writeback(path string) Writeback
	Layout(path string) (sparse.Layout, error)
	// Space measures the file system that holds dir, in bytes.
	Space(dir string) (size, free int64, err error)
	// Reflinks says whether a Clone within dir shares blocks with its source.
	Reflinks(dir string) bool
}

// FileUsage is what a sparse file takes, and when it was last written.
type FileUsage struct {
	Allocated    int64
	ModifiedNano int64
}

// Writeback counts a file's pages that the host has yet to write out, and that it is writing.
type Writeback struct {
	Dirty, Writing uint64
}
