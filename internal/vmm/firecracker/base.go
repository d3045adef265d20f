package firecracker

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"sandbar/internal/sparse"
)

// overlayMark is an empty file in the jail, without which an overlay is no base. A release that knows
// no overlays leaves one in place when it resets the dirty bitmap, but it first removes any file of this name.
const overlayMark = saveStateFile

// base is the image that the monitor's dirty bitmap is relative to.
type base struct {
	file *os.File
	// overlay says that the file has only the ranges own.
	overlay bool
	own     []sparse.Range
	// callerHasIt is as machine.callerHasBase was.
	callerHasIt bool
}

// close frees the file's space, unless it has another name. b may be nil.
func (b *base) close() error {
	if b == nil {
		return nil
	}
	return b.file.Close()
}

// takeBase returns nil if the next snapshot must be a full one. It removes the base's name,
// because any attempt may reset the dirty bitmap: whatever cuts this one short, the next is full.
func (j jail) takeBase() (_ *base, err error) {
	taken := new(base)
	if taken.file, err = os.Open(j.own(baseFile)); errors.Is(err, fs.ErrNotExist) {
		taken.overlay = true
		if _, err = os.Lstat(j.inside(overlayMark)); err == nil {
			taken.own, err = readRanges(j.own(ownFile))
		}
		if err == nil {
			taken.file, err = os.Open(j.own(overlayFile))
		}
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	found := err == nil
	err = errors.Join(ignoreAbsent(os.Remove(j.own(baseFile))), ignoreAbsent(os.Remove(j.own(overlayFile))))
	if found && (err != nil || !keepsExactHoles(j.dir)) {
		return nil, errors.Join(err, taken.close())
	} else if !found {
		return nil, err
	}
	return taken, nil
}

// keepOverlay makes the file at path the base, or an empty one if path is empty.
func (j jail) keepOverlay(path string, own []sparse.Range) error {
	encoded, err := binary.Append(nil, binary.BigEndian, own)
	if err == nil {
		err = errors.Join(os.WriteFile(j.own(ownFile), encoded, 0o600), unix.Mknod(j.inside(overlayMark), unix.S_IFREG, 0))
	}
	switch {
	case err != nil:
		return err
	case path == "":
		return os.WriteFile(j.own(overlayFile), nil, 0o600)
	}
	return os.Link(path, j.own(overlayFile))
}

func readRanges(path string) ([]sparse.Range, error) {
	encoded, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	ranges := make([]sparse.Range, len(encoded)/binary.Size(sparse.Range{}))
	_, err = binary.Decode(encoded, binary.BigEndian, ranges)
	return ranges, err
}

// keepsExactHoles reports whether dir's file system tells, page by page, a hole
// from written zeros. In a diff they mean "unchanged" and "now zero".
func keepsExactHoles(dir string) bool {
	var info unix.Statfs_t
	if err := unix.Statfs(dir, &info); err != nil {
		return false
	}
	return (info.Type == unix.XFS_SUPER_MAGIC || info.Type == unix.EXT4_SUPER_MAGIC) && info.Bsize <= int64(os.Getpagesize())
}
