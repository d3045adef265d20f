// Package qemu runs guests on QEMU's emulated microvm, for machines with no
// hardware virtualization. Emulation is not a security boundary.
//
// A guest's memory is a shared mapping of a sparse file of its own, so QEMU's
// migration stream carries only device state and a snapshot is a file copy.
package qemu

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"

	"sandbar/internal/guest"
	"sandbar/internal/sparse"
	"sandbar/internal/vmm"
	"sandbar/internal/vmm/process"
)

const program = "qemu-system-x86_64"

// The driver keeps all its files in one directory below Spec.Dir.
const (
	subdir      = "qemu"
	recordFile  = "process.json"
	memoryFile  = "memory"
	stateFile   = "state"
	consoleFile = "console.log"
	errorsFile  = "qemu.log"
	socketFile  = "qmp.sock"
)

func dirOf(spec vmm.Spec) string { return filepath.Join(spec.Dir, subdir) }

type driver struct {
	info   vmm.Info
	tscKHz int
}

var versionPattern = regexp.MustCompile(`version (\d+\.\d+)`)

// New returns the driver for the qemu-system-x86_64 on PATH.
func New(ctx context.Context) (vmm.Driver, error) {
	banner, err := exec.CommandContext(ctx, program, "--version").Output()
	if err != nil {
		return nil, fmt.Errorf("run %s (its package is qemu-system-x86): %w", program, err)
	}
	version := versionPattern.FindSubmatch(banner)
	if version == nil {
		return nil, fmt.Errorf("%s gave no version: %q", program, banner)
	}
	tscKHz, err := hostTSCKHz()
	if err != nil {
		return nil, err
	}
	return driverFor(string(version[1]), tscKHz)
}

func driverFor(version string, tscKHz int) (vmm.Driver, error) {
	setup, err := setupDigest()
	if err != nil {
		return nil, err
	}
	return &driver{tscKHz: tscKHz, info: vmm.Info{
		Name: "qemu", Version: version, Emulated: true, Setup: setup,
		// A guest keeps time by the host's counter, at the rate it was told at boot.
		CPU: fmt.Sprintf("%s at %.1f GHz", cpuModel, float64(tscKHz)/1e6),
	}}, nil
}

func (d *driver) Info() vmm.Info { return d.info }

func (d *driver) Boot(ctx context.Context, spec vmm.Spec) (vmm.VM, error) {
	machine, err := d.start(ctx, spec, nil)
	if err != nil {
		return nil, fmt.Errorf("boot VM %s: %w", spec.ID, err)
	}
	return machine, nil
}

func (d *driver) Restore(ctx context.Context, spec vmm.Spec, from vmm.Image) (vmm.VM, error) {
	machine, err := d.start(ctx, spec, &from)
	if err != nil {
		return nil, fmt.Errorf("restore VM %s: %w", spec.ID, err)
	}
	return machine, nil
}

// start boots if from is nil. It leaves no process if it fails.
func (d *driver) start(ctx context.Context, spec vmm.Spec, from *vmm.Image) (*vm, error) {
	if len(spec.ReadOnly) > guest.MaxLayers+1 {
		return nil, fmt.Errorf("it has %d read-only drives; the most is %d", len(spec.ReadOnly), guest.MaxLayers+1)
	}
	args, err := arguments(spec, d.tscKHz, from != nil)
	if err != nil {
		return nil, err
	}
	dir := dirOf(spec)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	if from != nil {
		if err := cloneMemory(filepath.Join(dir, memoryFile), from.Memory, spec.MemoryMiB); err != nil {
			return nil, err
		}
	}
	proc, err := launch(dir, args)
	if err != nil {
		return nil, err
	}
	machine := watch(spec, proc)
	err = machine.control(ctx, func(m *monitor) error {
		if from != nil {
			if err := m.load(ctx, from.State); err != nil {
				return err
			}
		}
		return m.call("cont", nil, nil)
	})
	if err != nil {
		return nil, errors.Join(err, proc.Kill(context.WithoutCancel(ctx)))
	}
	return machine, nil
}

func cloneMemory(dst, src string, sizeMiB int) error {
	info, err := os.Stat(src)
	if err != nil {
		return err
	}
	if info.Size() != int64(sizeMiB)<<20 {
		return fmt.Errorf("the memory image %s has %d bytes, not %d MiB", src, info.Size(), sizeMiB)
	}
	return sparse.Clone(dst, src)
}

func launch(dir string, args []string) (*process.Process, error) {
	// QEMU inherits a socket that already listens, so nobody polls for it.
	socket, err := listen(dir)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	log, err := process.CreateLog(filepath.Join(dir, errorsFile))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	return process.Start(process.Command{Args: args, Dir: dir, Stdout: log, Stderr: log, Files: []*os.File{socket}},
		filepath.Join(dir, recordFile))
}

func (d *driver) Attach(_ context.Context, spec vmm.Spec) (vmm.VM, error) {
	proc, err := process.Find(filepath.Join(dirOf(spec), recordFile))
	if err != nil {
		return nil, fmt.Errorf("attach to VM %s: %w", spec.ID, err)
	}
	return watch(spec, proc), nil
}

func (d *driver) Destroy(ctx context.Context, spec vmm.Spec) error {
	if spec.Dir == "" {
		return fmt.Errorf("destroy VM %s: it has no directory", spec.ID)
	}
	err := process.KillRecorded(ctx, filepath.Join(dirOf(spec), recordFile))
	if err == nil {
		err = os.RemoveAll(dirOf(spec))
	}
	if err != nil {
		return fmt.Errorf("destroy VM %s: %w", spec.ID, err)
	}
	return nil
}

func (d *driver) Console(spec vmm.Spec) ([]byte, error) {
	return process.ReadLog(filepath.Join(dirOf(spec), consoleFile))
}
