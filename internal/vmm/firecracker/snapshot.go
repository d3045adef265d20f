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

func (m *machine) Snapshot(ctx context.Context, dir string) (vmm.Finish, error) {
	image := vmm.Image{State: filepath.Join(dir, "state"), Memory: filepath.Join(dir, "memory")}
	from, err := m.snapshot(ctx, image)
	if err != nil {
		return nil, m.explain(ctx, "snapshot", err)
	}
	return func(ctx context.Context) (vmm.Capture, error) {
		capture, err := m.finish(ctx, image, from)
		if err != nil {
			return vmm.Capture{}, fmt.Errorf("finish the snapshot of VM %s: %w", m.spec.ID, err)
		}
		return capture, nil
	}, nil
}

// snapshot is all that the guest stands still for. It returns what the monitor's diff lies over, or nil if it saved everything.
func (m *machine) snapshot(ctx context.Context, image vmm.Image) (from *base, err error) {
	// The monitor serves one call at a time, so this also outwaits a snapshot whose caller left.
	state, err := m.api.state(ctx)
	if err != nil {
		return nil, err
	}
	if state != models.InstanceInfoStatePaused {
		return nil, fmt.Errorf("it must be paused, and is %q", state)
	}
	for _, path := range []string{image.State, image.Memory} {
		if _, err := os.Lstat(path); err == nil {
			return nil, fmt.Errorf("%s: %w", path, fs.ErrExist)
		}
	}
	if from, err = m.jail.takeBase(); err != nil {
		return nil, err
	}
	// Left over, they would be written in place, and their old pages pass for changes.
	if err := m.removeSaved(); err != nil {
		return nil, errors.Join(err, from.close())
	}
	kind := models.SnapshotCreateParamsSnapshotTypeFull
	if from != nil {
		kind, from.callerHasIt = models.SnapshotCreateParamsSnapshotTypeDiff, m.callerHasBase
	}
	m.callerHasBase = false
	// Firecracker flushes the disk too, but only logs a failure. A served disk's file is the caller's to check.
	if err = m.api.save(ctx, kind); err == nil && !m.spec.Serves(m.spec.Disk) {
		err = syncFile(m.spec.Disk)
	}
	if err != nil {
		return nil, errors.Join(err, from.close(), m.removeSaved())
	}
	return from, nil
}

// finish builds image from what the monitor saved, and makes it the base of the next diff.
func (m *machine) finish(ctx context.Context, image vmm.Image, from *base) (capture vmm.Capture, err error) {
	defer func() {
		if err != nil {
			_, _ = os.Remove(image.State), os.Remove(image.Memory) // either may be absent
		}
		m.callerHasBase = err == nil
	}()
	var changed []sparse.Range
	if err = ctx.Err(); err == nil {
		changed, err = m.collect(image, from)
	}
	if err := errors.Join(err, from.close(), m.removeSaved()); err != nil {
		return capture, err
	}
	if capture.Image = image; from != nil && from.callerHasIt {
		capture.Tracked, capture.Changed = true, changed
	}
	if from == nil || !from.overlay {
		return capture, os.Link(image.Memory, m.jail.own(baseFile))
	}
	capture.Overlay, capture.Own = true, sparse.Union(from.own, changed)
	return capture, m.jail.keepOverlay(image.Memory, capture.Own)
}

// collect builds image from what the monitor saved. It copies rather than
// renames, so that the monitor never holds a file that other VMs will run from.
func (m *machine) collect(image vmm.Image, from *base) ([]sparse.Range, error) {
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
	var changed []sparse.Range
	if from == nil {
		if err = sparse.Clone(image.Memory, pathOf(memory)); err == nil {
			err = sparse.Dig(image.Memory)
		}
	} else if err = sparse.Clone(image.Memory, pathOf(from.file)); err == nil {
		changed, err = sparse.Overlay(image.Memory, pathOf(memory))
	}
	if err != nil {
		return nil, err
	}
	// The base may be empty, and the monitor may have lengthened its file since we looked.
	return sparse.Intersect(changed, []sparse.Range{{Length: m.memoryBytes()}}), os.Truncate(image.Memory, m.memoryBytes())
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
