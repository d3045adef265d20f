package qemu

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"sandbar/internal/sparse"
	"sandbar/internal/vmm"
	"sandbar/internal/vmm/process"
)

type vm struct {
	*process.Process

	id, dir string
}

func watch(spec vmm.Spec, proc *process.Process) *vm {
	v := &vm{Process: proc, id: spec.ID, dir: dirOf(spec)}
	proc.BoundLogs(v.path(consoleFile), v.path(errorsFile))
	return v
}

func (v *vm) path(name string) string { return filepath.Join(v.dir, name) }

// control talks to the monitor. If QEMU has ended, the error wraps vmm.ErrGone
// and gives its last words.
func (v *vm) control(ctx context.Context, talk func(*monitor) error) error {
	err := converse(ctx, v.dir, talk)
	if !errors.Is(err, errHungUp) {
		return err
	}
	// A dying process closes its socket a moment before it ends.
	select {
	case <-v.Done():
		return fmt.Errorf("%w: %s", vmm.ErrGone, v.Ending())
	case <-ctx.Done():
	case <-time.After(5 * time.Second):
	}
	return err
}

func (v *vm) Ending() string {
	log, _ := process.ReadLog(v.path(errorsFile)) // it only adds to the message
	if log = bytes.TrimSpace(log[max(0, len(log)-1024):]); len(log) > 0 {
		return fmt.Sprintf("%s: %s", v.Exit(), log)
	}
	return v.Exit()
}

func (v *vm) Pause(ctx context.Context) error {
	if err := v.control(ctx, func(m *monitor) error { return m.call("stop", nil, nil) }); err != nil {
		return fmt.Errorf("pause VM %s: %w", v.id, err)
	}
	return nil
}

func (v *vm) Resume(ctx context.Context) error {
	err := v.control(ctx, func(m *monitor) error {
		// A snapshot that was cut short would stop the guest again as it completes.
		if _, err := m.settle(ctx); err != nil {
			return err
		}
		return m.call("cont", nil, nil)
	})
	if err != nil {
		return fmt.Errorf("resume VM %s: %w", v.id, err)
	}
	return nil
}

// Snapshot leaves nothing to finish: the memory's file is the running guest's, and must be copied now.
func (v *vm) Snapshot(ctx context.Context, dir string) (vmm.Finish, error) {
	image := vmm.Image{State: filepath.Join(dir, stateFile), Memory: filepath.Join(dir, memoryFile)}
	if err := v.capture(ctx, image); err != nil {
		return nil, fmt.Errorf("snapshot VM %s: %w", v.id, err)
	}
	return func(context.Context) (vmm.Capture, error) { return vmm.Capture{Image: image}, nil }, nil
}

func (*vm) Touched() []sparse.Range { return nil }

func (v *vm) capture(ctx context.Context, to vmm.Image) error {
	// Pausing has already drained the disk's requests and flushed it.
	if err := v.control(ctx, func(m *monitor) error { return m.save(ctx, v.path(stateFile)) }); err != nil {
		return err
	}
	// The guest zeroes what it frees. Digging its own file, which is safe while
	// it is paused, also gives that memory back to the host.
	if err := sparse.Dig(v.path(memoryFile)); err != nil {
		return err
	}
	if err := sparse.Clone(to.Memory, v.path(memoryFile)); err != nil {
		return err
	}
	if err := os.Link(v.path(stateFile), to.State); err != nil {
		return errors.Join(err, os.Remove(to.Memory))
	}
	return nil
}
