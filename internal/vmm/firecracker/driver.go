// Package firecracker runs VMs on Firecracker, always under its jailer.
package firecracker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"sandbar/internal/vmm"
	"sandbar/internal/vmm/process"
)

// Name is the driver's vmm.Info.Name.
const Name = "firecracker"

// cleanupTimeout bounds the undoing of a failed start, whose own context may be over.
const cleanupTimeout = time.Minute

// Driver implements vmm.Driver. It needs root, KVM and cgroup v2.
type Driver struct {
	release Release
	cpu     cpuNames
	setup   string
	limits  Limits
	offers
}

// New returns a driver for the firecracker and jailer programs in dir.
func New(dir string, limits Limits) (*Driver, error) {
	release, err := Inspect(dir)
	if err != nil {
		return nil, err
	}
	cpu, err := hostCPU()
	if err != nil {
		return nil, err
	}
	offers := offersOf(release.Version)
	setup, err := setupDigest(limits, offers)
	if err != nil {
		return nil, err
	}
	return &Driver{release: release, cpu: cpu, setup: setup, limits: limits, offers: offers}, nil
}

// Info implements vmm.Driver.
func (d *Driver) Info() vmm.Info {
	return vmm.Info{Name: Name, Version: d.release.Version, CPU: d.cpu.current, FormerCPU: d.cpu.former, Setup: d.setup, RestoresLazily: true}
}

// Boot implements vmm.Driver.
func (d *Driver) Boot(ctx context.Context, spec vmm.Spec) (vmm.VM, error) {
	return d.start(ctx, spec, map[string]string{kernelFile: spec.Kernel, initramfsFile: spec.Initramfs}, func(m *machine) error {
		// What a booted guest has not written is zero, so its first diff needs only an empty base.
		if err := os.WriteFile(m.jail.own(baseFile), nil, 0o600); err != nil {
			return err
		}
		return m.api.boot(ctx, spec, d.limits, d.offers)
	})
}

// Restore implements vmm.Driver.
func (d *Driver) Restore(ctx context.Context, spec vmm.Spec, from vmm.Image) (vmm.VM, error) {
	return d.start(ctx, spec, map[string]string{loadStateFile: from.State, loadMemoryFile: from.Memory}, func(m *machine) (err error) {
		if spec.Serves(from.Memory) {
			err = m.jail.keepOverlay("", nil)
		} else {
			err = os.Link(m.jail.inside(loadMemoryFile), m.jail.own(baseFile))
		}
		if err != nil {
			return err
		}
		m.callerHasBase = true
		return m.api.load(ctx)
	})
}

// start launches a jailed monitor and has run bring its guest up. shared are the paths
// of the files that it reads beside its drives, by their names in the jail.
func (d *Driver) start(ctx context.Context, spec vmm.Spec, shared map[string]string, run func(*machine) error) (vmm.VM, error) {
	j, err := jailOf(spec)
	if err != nil {
		return nil, err
	}
	if err := refuseTmpfs(spec.Dir); err != nil {
		return nil, fmt.Errorf("start VM %s: %w", spec.ID, err)
	}
	// Refusing here keeps the clean-up below away from a VM that already has this ID.
	if err := j.cgroup.create(); err != nil {
		return nil, fmt.Errorf("start VM %s: %w", spec.ID, err)
	}
	m, err := j.launch(ctx, d.release, spec, shared)
	if err == nil {
		err = run(m)
	}
	if err == nil {
		// Attach looks for the second name, so it never finds a half-configured VM.
		err = os.Rename(j.own(startingRecord), j.own(runningRecord))
	}
	if err != nil {
		undo, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		err = fmt.Errorf("start VM %s: %w%s", spec.ID, err, j.lastWords())
		return nil, errors.Join(err, j.dismantle(undo))
	}
	return m, nil
}

// Attach implements vmm.Driver.
func (d *Driver) Attach(_ context.Context, spec vmm.Spec) (vmm.VM, error) {
	j, err := jailOf(spec)
	if err != nil {
		return nil, err
	}
	monitor, err := process.Find(j.own(runningRecord))
	if err != nil {
		return nil, fmt.Errorf("attach to VM %s: %w", spec.ID, err)
	}
	if err := j.followOutput(monitor); err != nil {
		return nil, fmt.Errorf("attach to VM %s: %w", spec.ID, err)
	}
	return newMachine(j, spec, monitor), nil
}

// Destroy implements vmm.Driver.
func (d *Driver) Destroy(ctx context.Context, spec vmm.Spec) error {
	j, err := jailOf(spec)
	if err != nil {
		return err
	}
	if err := j.dismantle(ctx); err != nil {
		return fmt.Errorf("destroy VM %s: %w", spec.ID, err)
	}
	if err := errors.Join(j.console.remove(), j.log.remove()); err != nil {
		return fmt.Errorf("destroy VM %s: %w", spec.ID, err)
	}
	return nil
}

// Console implements vmm.Driver.
func (d *Driver) Console(spec vmm.Spec) ([]byte, error) {
	return output(filepath.Join(spec.Dir, consoleName)).tail()
}
