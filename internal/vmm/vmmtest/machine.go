// Package vmmtest boots real VMs for tests, and holds the contract that every
// vmm.Driver must meet. It needs root.
package vmmtest

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"sandbar/internal/guest"
	"sandbar/internal/image"
	"sandbar/internal/network"
	"sandbar/internal/shorttest"
	"sandbar/internal/sparse"
	"sandbar/internal/vmm"
	"sandbar/internal/vmm/qemu"
)

// patience bounds each step, generously: emulation on a busy machine is slow.
const patience = 5 * time.Minute

// Options shape a Machine. The zero value is 1 vCPU, 512 MiB and a 1 GiB disk on QEMU.
type Options struct {
	Driver                   vmm.Driver
	VCPU, MemoryMiB, DiskMiB int
	// Layers are more EROFS files, above the template "base".
	Layers []string
}

// Machine is a VM that runs the template "base". Its agent is configured with
// no defaults, so commands run as root unless they name a user.
type Machine struct {
	Driver    vmm.Driver
	Spec      vmm.Spec
	VM        vmm.VM
	Namespace *network.Namespace
	Client    *guest.Client

	dir string
}

// Snapshot is a Machine's memory and disk at one instant.
type Snapshot struct {
	vmm.Capture

	Disk string

	driver vmm.Driver
	spec   vmm.Spec
}

// Images returns the files that machines boot from. guestd is taken from
// $SANDBAR_BIN_DIR if that is set, and is built otherwise.
var Images = sync.OnceValues(func() (image.Bootable, error) {
	ctx := context.Background()
	cache, err := image.Open(os.Stderr)
	if err != nil {
		return image.Bootable{}, err
	}
	bin := os.Getenv("SANDBAR_BIN_DIR")
	if bin == "" {
		if bin, err = os.MkdirTemp("", "sandbar-guestd-"); err != nil {
			return image.Bootable{}, err
		}
		defer os.RemoveAll(bin)
		build := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", bin, "sandbar/cmd/guestd")
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		if said, err := build.CombinedOutput(); err != nil {
			return image.Bootable{}, fmt.Errorf("build guestd: %w: %s", err, said)
		}
	}
	return cache.Bootable(ctx, "base", filepath.Join(bin, "guestd"))
})

// Boot is Start for one test, which also closes the machine.
func Boot(t testing.TB, options Options) *Machine {
	t.Helper()
	shorttest.Skip(t, "a VM")
	m, err := Start(t.Context(), options)
	check(t, err)
	m.closeAfter(t)
	return m
}

// Start boots a machine and waits for its agent. The caller must Close it. It
// serves a TestMain that shares one machine among its tests.
func Start(ctx context.Context, options Options) (*Machine, error) {
	images, err := Images()
	if err != nil {
		return nil, err
	}
	if options.Driver == nil {
		if options.Driver, err = qemu.New(ctx); err != nil {
			return nil, err
		}
	}
	spec := vmm.Spec{
		VCPU: cmp.Or(options.VCPU, 1), MemoryMiB: cmp.Or(options.MemoryMiB, 512),
		Kernel: images.Kernel.Image.Path, Initramfs: images.Initramfs.Path,
		ReadOnly: []string{images.Kernel.Modules.Path},
	}
	for _, layer := range images.Template.Layers {
		spec.ReadOnly = append(spec.ReadOnly, layer.Path)
	}
	spec.ReadOnly = append(spec.ReadOnly, options.Layers...)
	return launch(ctx, options.Driver, spec, guest.Config{}, func(ctx context.Context, spec vmm.Spec) (vmm.VM, error) {
		if err := image.FormatDisk(ctx, spec.Disk, cmp.Or(options.DiskMiB, 1024)); err != nil {
			return nil, err
		}
		return options.Driver.Boot(ctx, spec)
	})
}

// Restore starts a clone, which is closed when the test ends.
func (s Snapshot) Restore(t testing.TB) *Machine {
	t.Helper()
	m, err := launch(t.Context(), s.driver, s.spec, guest.Config{Restored: true},
		func(ctx context.Context, spec vmm.Spec) (vmm.VM, error) {
			if err := sparse.Clone(spec.Disk, s.Disk); err != nil {
				return nil, err
			}
			return s.driver.Restore(ctx, spec, s.Image)
		})
	check(t, err)
	m.closeAfter(t)
	return m
}

func launch(ctx context.Context, driver vmm.Driver, spec vmm.Spec, config guest.Config,
	start func(context.Context, vmm.Spec) (vmm.VM, error),
) (*Machine, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	m, err := prepare(driver, spec)
	if err != nil {
		return nil, err
	}
	if m.VM, err = start(ctx, m.Spec); err == nil {
		err = m.configure(ctx, config)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%w\nconsole:\n%s", err, m.Console()), m.Close())
	}
	return m, nil
}

// prepare gives spec an id, a directory and a network of its own.
func prepare(driver vmm.Driver, spec vmm.Spec) (*Machine, error) {
	dir, err := os.MkdirTemp("", "sandbar-vm-")
	if err != nil {
		return nil, err
	}
	spec.ID = "test-" + strings.ToLower(rand.Text())
	// The name is too long for a socket's address, and has an option parser's separators.
	spec.Dir = filepath.Join(dir, "vm, "+strings.Repeat("x", 110))
	spec.Disk, spec.NetNS = filepath.Join(dir, "disk, writable"), filepath.Join(dir, "netns")
	m := &Machine{Driver: driver, Spec: spec, dir: dir}
	m.Client = guest.NewClient(func(ctx context.Context) (net.Conn, error) { return m.Namespace.Dial(ctx, guest.AgentPort) })
	if err = os.Mkdir(spec.Dir, 0o700); err == nil {
		m.Namespace, err = network.Create(spec.NetNS)
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return m, nil
}

func (m *Machine) configure(ctx context.Context, config guest.Config) error {
	for {
		// An unanswered dial backs off; a fresh one finds the agent sooner.
		attempt, cancel := context.WithTimeout(ctx, time.Second)
		conn, err := m.Namespace.Dial(attempt, guest.AgentPort)
		cancel()
		if err == nil {
			return errors.Join(conn.Close(), m.Client.Configure(ctx, config))
		}
		select {
		case <-m.VM.Done():
			return fmt.Errorf("wait for the agent: %w", vmm.ErrGone)
		case <-ctx.Done():
			return fmt.Errorf("wait for the agent: %w", errors.Join(ctx.Err(), err))
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// Close destroys the VM and all its files. It may be repeated.
func (m *Machine) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	_, _ = m.Client.Close(), m.Namespace.Close() // these may refuse a repeat
	return errors.Join(m.Driver.Destroy(ctx, m.Spec), network.Destroy(m.Spec.NetNS), os.RemoveAll(m.dir))
}

func (m *Machine) closeAfter(t testing.TB) {
	t.Cleanup(func() {
		if console := m.Console(); t.Failed() && console != "" {
			t.Logf("end of the console of %s:\n%s", m.Spec.ID, console[max(0, len(console)-4096):])
		}
		if err := m.Close(); err != nil {
			t.Errorf("close %s: %v", m.Spec.ID, err)
		}
	})
}

// Console returns the serial console's output, or why it cannot be read.
func (m *Machine) Console() string {
	console, err := m.Driver.Console(m.Spec)
	if err != nil {
		return err.Error()
	}
	return string(console)
}

// Snapshot pauses the machine and captures it into files that last as long as
// the test. The machine stays paused.
func (m *Machine) Snapshot(t testing.TB) Snapshot {
	t.Helper()
	ctx, dir := bounded(t), t.TempDir()
	check(t, m.VM.Pause(ctx))
	finish, err := m.VM.Snapshot(ctx, dir)
	check(t, err)
	capture, err := finish(ctx)
	check(t, err)
	disk := filepath.Join(t.TempDir(), "disk")
	check(t, sparse.Clone(disk, m.Spec.Disk))
	return Snapshot{Capture: capture, Disk: disk, driver: m.Driver, spec: m.Spec}
}

// Shell runs script as root and returns its output, trimmed. It must exit with 0.
func (m *Machine) Shell(t testing.TB, script string) string {
	t.Helper()
	return m.Run(t, guest.ProcessSpec{Argv: []string{"/bin/sh", "-ec", script}})
}

// Run runs a process and returns all its output, trimmed. It must exit with 0.
func (m *Machine) Run(t testing.TB, spec guest.ProcessSpec) string {
	t.Helper()
	spec.ID = cmp.Or(spec.ID, rand.Text())
	output, err := m.Client.Run(bounded(t), spec, guest.FromStart)
	check(t, err)
	defer output.Close()
	var text strings.Builder
	for {
		chunk, err := output.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		check(t, err)
		text.Write(chunk.Data)
	}
	if code := output.Exit().Code; code != 0 {
		t.Fatalf("%q exited with %d: %s", spec.Argv, code, text.String())
	}
	return strings.TrimSpace(text.String())
}

func bounded(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
