package fake

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"sandbar/internal/sandbox"
	"sandbar/internal/sparse"
	"sandbar/internal/vmm"
)

// Compat is the kind of memory snapshot that the fake VMM makes and restores.
var Compat = sandbox.Compat{VMM: "fake", Version: "1", CPU: "any"}

// driver is a vmm.Driver as one hostd process uses it.
type driver struct {
	machine *Machine
	hook    Hook
}

func (*driver) Info() vmm.Info {
	return vmm.Info{Name: Compat.VMM, Version: Compat.Version, CPU: Compat.CPU}
}

func (d *driver) Boot(ctx context.Context, spec vmm.Spec) (vmm.VM, error) {
	return d.start(ctx, "vmm.Boot", spec, "")
}

func (d *driver) Restore(ctx context.Context, spec vmm.Spec, from vmm.Image) (vmm.VM, error) {
	return d.start(ctx, "vmm.Restore", spec, from.Memory)
}

func (d *driver) start(ctx context.Context, name string, spec vmm.Spec, memoryPath string) (vmm.VM, error) {
	if err := d.hook(ctx, Call{Name: name}); err != nil {
		return nil, err
	}
	started, err := newGuest(d.machine.Disk, spec, memoryPath)
	if err != nil {
		return nil, err
	}
	d.machine.mu.Lock()
	ns := d.machine.namespaces[spec.NetNS]
	if ns != nil {
		ns.guest, d.machine.guests[spec.ID] = started, started
	}
	d.machine.mu.Unlock()
	if ns == nil {
		return nil, fmt.Errorf("VM %s has no network namespace", spec.ID)
	}
	if err := d.hook(ctx, Call{Name: name + ".reply"}); err != nil {
		return nil, err
	}
	return monitor{started, d.hook}, nil
}

func (d *driver) guest(spec vmm.Spec) *Guest {
	d.machine.mu.Lock()
	defer d.machine.mu.Unlock()
	return d.machine.guests[spec.ID]
}

func (d *driver) Attach(_ context.Context, spec vmm.Spec) (vmm.VM, error) {
	if found := d.guest(spec); found != nil && found.Alive() {
		return monitor{found, d.hook}, nil
	}
	return nil, vmm.ErrGone
}

func (d *driver) Destroy(ctx context.Context, spec vmm.Spec) error {
	if err := d.hook(ctx, Call{Name: "vmm.Destroy"}); err != nil {
		return err
	}
	if found := d.guest(spec); found != nil && found.Alive() {
		if d.machine.OnKill != nil {
			d.machine.OnKill(found)
		}
		found.Crash()
	}
	d.machine.mu.Lock()
	defer d.machine.mu.Unlock()
	delete(d.machine.guests, spec.ID)
	return nil
}

// ConsoleOutput is what every guest prints.
const ConsoleOutput = "fake kernel\n"

func (d *driver) Console(spec vmm.Spec) ([]byte, error) {
	if d.guest(spec) == nil {
		return nil, missing(spec.Dir)
	}
	return []byte(ConsoleOutput), nil
}

// monitor is a vmm.VM.
type monitor struct {
	guest *Guest
	hook  Hook
}

func (monitor) PID() int                { return 0 }
func (m monitor) Done() <-chan struct{} { return m.guest.done }
func (monitor) Ending() string          { return "the fake VM ended" }

func (monitor) Touched() []sparse.Range { return nil }

func (m monitor) Kill(context.Context) error {
	m.guest.Crash()
	return nil
}

func (m monitor) call(ctx context.Context, name string, effect func() error) error {
	if err := m.hook(ctx, Call{name, m.guest.Sandbox()}); err != nil {
		return err
	}
	if !m.guest.Alive() {
		return vmm.ErrGone
	}
	if err := effect(); err != nil {
		return err
	}
	return m.hook(ctx, Call{name + ".reply", m.guest.Sandbox()})
}

func (m monitor) Pause(ctx context.Context) error {
	return m.call(ctx, "vmm.Pause", func() error { m.guest.setPaused(true); return nil })
}

func (m monitor) Resume(ctx context.Context) error {
	return m.call(ctx, "vmm.Resume", func() error { m.guest.setPaused(false); return nil })
}

func (m monitor) Snapshot(ctx context.Context, dir string) (vmm.Finish, error) {
	capture := vmm.Capture{Image: vmm.Image{State: filepath.Join(dir, "state"), Memory: filepath.Join(dir, "memory")}}
	return func(context.Context) (vmm.Capture, error) { return capture, nil }, m.call(ctx, "vmm.Snapshot", func() error {
		if !m.guest.Paused() {
			return errors.New("only a paused VM can be saved")
		}
		return errors.Join(m.guest.disk.Write(capture.State, File{Data: "state"}), m.guest.disk.Write(capture.Memory, m.guest.memoryImage()))
	})
}
