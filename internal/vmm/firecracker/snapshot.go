package firecracker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	"golang.org/x/sys/unix"

	"sandbar/internal/sparse"
	"sandbar/internal/vmm"
)

const maxStateBytes = 16 << 20

func (m *machine) Snapshot(ctx context.Context, dir string) (vmm.Capture, error) {
	capture, err := m.snapshot(ctx, dir)
	return capture, m.explain(ctx, "snapshot", err)
}

func (m *machine) snapshot(ctx context.Context, dir string) (_ vmm.Capture, err error) {
	// The monitor serves one call at a time, so this also outwaits a snapshot whose caller left.
	state, err := m.api.state(ctx)
	if err != nil {
		return vmm.Capture{}, err
	}
	if state != models.InstanceInfoStatePaused {
		return vmm.Capture{}, fmt.Errorf("it must be paused, and is %q", state)
	}
	image := vmm.Image{State: filepath.Join(dir, "state"), Memory: filepath.Join(dir, "memory")}
	for _, path := range []string{image.State, image.Memory} {
		if _, err := os.Lstat(path); err == nil {
			return vmm.Capture{}, fmt.Errorf("%s: %w", path, fs.ErrExist)
		}
	}
	defer func() {
		err = errors.Join(err, m.removeSaved())
		if err != nil {
			_, _ = os.Remove(image.State), os.Remove(image.Memory) // either may be absent
			m.callerHasBase = false
		}
	}()

	kind, err := m.startImage(image.Memory)
	if err != nil {
		return vmm.Capture{}, err
	}
	// Left over, they would be written in place, and their old pages pass for changes.
	if err := m.removeSaved(); err != nil {
		return vmm.Capture{}, err
	}
	if err := m.api.save(ctx, kind); err != nil {
		return vmm.Capture{}, err
	}
	capture := vmm.Capture{Image: image}
	changed, err := m.collect(image, kind)
	if err != nil {
		return vmm.Capture{}, err
	}
	if kind == models.SnapshotCreateParamsSnapshotTypeDiff && m.callerHasBase {
		capture.Tracked, capture.Changed = true, changed
	}
	// Firecracker flushes the disk too, but only logs a failure.
	if err := syncFile(m.spec.Disk); err != nil {
		return vmm.Capture{}, err
	}
	if err := os.Link(image.Memory, m.jail.own(baseFile)); err != nil {
		return vmm.Capture{}, err
	}
	m.callerHasBase = true
	return capture, nil
}

// startImage chooses the kind of snapshot and, for a diff, makes memory a copy
// of the previous image. It gives up the base first, because any attempt may
// reset the dirty bitmap: whatever cuts this one short, the next is full.
func (m *machine) startImage(memory string) (kind string, err error) {
	base := m.jail.own(baseFile)
	if _, err := os.Stat(base); errors.Is(err, fs.ErrNotExist) || !keepsExactHoles(m.jail.dir) {
		return models.SnapshotCreateParamsSnapshotTypeFull, ignoreAbsent(os.Remove(base))
	}
	if err := sparse.Clone(memory, base); err != nil {
		return "", err
	}
	if err := os.Truncate(memory, m.memoryBytes()); err != nil {
		return "", err
	}
	return models.SnapshotCreateParamsSnapshotTypeDiff, os.Remove(base)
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

// collect builds image from what the monitor saved. It copies rather than
// renames, so that the monitor never holds a file that other VMs will run from.
func (m *machine) collect(image vmm.Image, kind string) ([]sparse.Range, error) {
	state, err := m.openSaved(saveStateFile, 1, maxStateBytes)
	if err != nil {
		return nil, err
	}
	defer state.Close()
	if err := sparse.Clone(image.State, pathOf(state)); err != nil {
		return nil, err
	}
	memory, err := m.openSaved(saveMemoryFile, m.memoryBytes(), m.memoryBytes())
	if err != nil {
		return nil, err
	}
	defer memory.Close()
	if kind == models.SnapshotCreateParamsSnapshotTypeDiff {
		return sparse.Overlay(image.Memory, pathOf(memory))
	}
	if err := sparse.Clone(image.Memory, pathOf(memory)); err != nil {
		return nil, err
	}
	return nil, sparse.Dig(image.Memory)
}

// openSaved pins a file in the jail, refusing all but a regular one of a fitting size.
func (m *machine) openSaved(name string, least, most int64) (*os.File, error) {
	file, err := os.OpenFile(m.jail.inside(name), unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err == nil && (!info.Mode().IsRegular() || info.Size() < least || info.Size() > most) {
		err = fmt.Errorf("the monitor saved %s as %s with %d bytes; want a file of %d to %d", name, info.Mode(), info.Size(), least, most)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func (m *machine) removeSaved() error {
	return errors.Join(os.RemoveAll(m.jail.inside(saveStateFile)), os.RemoveAll(m.jail.inside(saveMemoryFile)))
}

func (m *machine) memoryBytes() int64 { return int64(m.spec.MemoryMiB) << 20 }

func pathOf(file *os.File) string { return fmt.Sprintf("/proc/self/fd/%d", file.Fd()) }

func syncFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
