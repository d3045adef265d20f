package guest

import (
	"context"
	"io"
	"io/fs"

	"sandbar/internal/guest/wire"
)

// The calls in this file are for the steps of a template's build. A build's VM
// is always booted afresh, so its agent is current and they need no Feature.

// BuildScratch is a directory on the guest's disk that is in no layer.
const BuildScratch = "/dev/.sandbar-build"

// Unpacking says where and how Unpack writes.
type Unpacking struct {
	// Dir is absolute, and is made if it is missing. It may lie below BuildScratch.
	Dir string
	// DirMode, if set, is the mode of Dir should it have to be made.
	DirMode *fs.FileMode
	// Owner is user[:group], and replaces the owners in the tar unless it is empty.
	Owner string
	// KeepDirOwners leaves a directory that exists with the owner that it has.
	KeepDirOwners bool
	// Replace lets a file take the place of a directory, and a directory that of a file.
	Replace bool
}

// Unpack writes a tar into the template's files, as root and with no sync.
// Unlike WriteTar it keeps owners, special modes, devices and every extended
// attribute, and follows the image's links wherever they lead.
func (c *Client) Unpack(ctx context.Context, how Unpacking, body io.Reader) error {
	return c.upload(ctx, wire.OpBuildUnpack, As{}, how, body, nil)
}

// StepMount is one mount of a RUN step. With neither Source nor Secret, it is an empty tmpfs.
type StepMount struct {
	Target   string // absolute
	ReadOnly bool
	// Source is a file or directory below BuildScratch.
	Source string
	Secret *SecretFile
	// Size bounds a tmpfs; zero is the kernel's default.
	Size int64
}

// SecretFile is a file that is only ever in the guest's memory.
type SecretFile struct {
	Content  []byte
	UID, GID int
	Mode     fs.FileMode
}

// MountTrace is one thing that Mount did: a mount, or else a path that it made to mount on.
type MountTrace struct {
	Path    string
	Mounted bool
}

// Mount makes the mounts, for every process of the guest, and returns what Unmount needs.
func (c *Client) Mount(ctx context.Context, mounts []StepMount) ([]MountTrace, error) {
	return ask[[]MountTrace](ctx, c, wire.OpBuildMount, As{}, mounts)
}

// Unmount undoes Mount. A directory that Mount made stays if something else was put in it.
func (c *Client) Unmount(ctx context.Context, traces []MountTrace) error {
	return c.do(ctx, wire.OpBuildUnmount, As{}, traces, nil)
}
