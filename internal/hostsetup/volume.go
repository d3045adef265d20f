package hostsetup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"sandbar/internal/sparse"
)

const (
	volumeLabel = "sandbar"
	// edgeBytes at each end of a device must be zero for it to count as blank.
	edgeBytes = 16 << 20
)

// ErrHoldsData means that a device or directory was left alone to save its content.
var ErrHoldsData = errors.New("it holds data")

// Volume is the file system that holds a host's VMs.
type Volume struct {
	Device string
	Dir    string
	// New says that the device has never been written, though it may not read as
	// zeros: an encrypted cloud volume reads as noise. One with a file system, a
	// partition table or any other signature is refused all the same.
	New bool
}

// Mount mounts the device at Dir as XFS with reflinks, and formats it first if
// it is blank. It may be repeated. The error wraps ErrHoldsData if the device
// holds anything but an earlier Mount's file system, or if Dir is not empty.
func (v Volume) Mount(ctx context.Context) error {
	if err := v.mount(ctx); err != nil {
		return fmt.Errorf("mount %s at %s: %w", v.Device, v.Dir, err)
	}
	return nil
}

func (v Volume) mount(ctx context.Context) error {
	var device, mounted unix.Stat_t
	if err := unix.Stat(v.Device, &device); err != nil {
		return err
	}
	if device.Mode&unix.S_IFMT != unix.S_IFBLK {
		return errors.New("it is not a block device")
	}
	if err := os.MkdirAll(v.Dir, 0o700); err != nil {
		return err
	}
	if err := unix.Stat(v.Dir, &mounted); err != nil {
		return err
	}
	if mounted.Dev == device.Rdev {
		return nil
	}
	entries, err := os.ReadDir(v.Dir)
	if err != nil {
		return err
	}
	if len(entries) > 0 {
		return fmt.Errorf("a mount would hide %s: %w", filepath.Join(v.Dir, entries[0].Name()), ErrHoldsData)
	}
	if err := v.format(ctx); err != nil {
		return err
	}
	// Not nodev or noexec: a jail holds device nodes and a copy of the monitor.
	if err := unix.Mount(v.Device, v.Dir, "xfs", unix.MS_NOATIME|unix.MS_NOSUID, ""); err != nil {
		return err
	}
	return os.Chmod(v.Dir, 0o700)
}

func (v Volume) format(ctx context.Context) error {
	tags, err := signatures(ctx, v.Device)
	if err != nil {
		return err
	}
	if len(tags) > 0 {
		if slices.Contains(tags, "TYPE=xfs") && slices.Contains(tags, "LABEL="+volumeLabel) {
			return nil
		}
		return fmt.Errorf("will not format the device (%s): %w", strings.Join(tags, " "), ErrHoldsData)
	}
	if !v.New {
		if err := checkBlank(v.Device); err != nil {
			return err
		}
	}
	// Without -f, mkfs.xfs makes its own check for signatures.
	_, err = run(ctx, "mkfs.xfs", "-q", "-L", volumeLabel, "-b", "size=4096", "-m", "reflink=1", v.Device)
	return err
}

// signatures returns what blkid finds on a device, as "NAME=value".
func signatures(ctx context.Context, device string) ([]string, error) {
	const nothingFound = 2
	out, err := run(ctx, "blkid", "--probe", "--output", "export", device)
	if exit := new(exec.ExitError); err != nil && (!errors.As(err, &exit) || exit.ExitCode() != nothingFound) {
		return nil, fmt.Errorf("look for data on %s: %w", device, err)
	}
	return strings.Fields(out), nil
}

func checkBlank(path string) error {
	device, err := os.Open(path)
	if err != nil {
		return err
	}
	defer device.Close()
	size, err := device.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	edge := make([]byte, min(size, edgeBytes))
	for _, offset := range []int64{0, size - int64(len(edge))} {
		if _, err := device.ReadAt(edge, offset); err != nil {
			return err
		}
		if !sparse.IsZero(edge) {
			return fmt.Errorf("will not format the device, which does not read as zeros: %w", ErrHoldsData)
		}
	}
	return nil
}
