package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"sandbar/internal/egress"
	"sandbar/internal/guest"
	"sandbar/internal/image"
	"sandbar/internal/network"
	"sandbar/internal/sandbox"
	"sandbar/internal/sparse"
	"sandbar/internal/vmm"
)

// flushTime bounds the wait for a guest to write out its page cache.
const flushTime = 30 * time.Second

// machine is one VM with its directory, namespace and proxy. One goroutine owns it at a time.
type machine struct {
	machineState
	host    *Host
	vm      vmm.VM
	ns      *network.Namespace
	client  *guest.Client
	gate    atomic.Pointer[egress.Gate]
	release []func()

	// running is false also when it is not known, as after a restart.
	running bool
	// told is what the agent was last configured with; nil if its clock may be wrong.
	told *guest.Config
	// restored says that the guest's connections are a snapshot's, and dead.
	restored bool
	// baseline is the manifest that the VMM's record of changed memory starts from.
	baseline string
	// capAge is how old an egress cap the next serve may apply.
	capAge time.Duration
	// pool is the variant of the warm pool that the VM came from, if it did.
	pool string
}

func (h *Host) machineAt(id string) *machine {
	dir := filepath.Join(h.machinesDir(), id)
	return &machine{host: h, machineState: machineState{versioned: versioned{stateVersion}, Spec: vmm.Spec{
		ID: id, Dir: filepath.Join(dir, "vmm"), Disk: filepath.Join(dir, "disk"), NetNS: filepath.Join(dir, "netns"),
	}}}
}

func (m *machine) dir() string       { return filepath.Join(m.host.machinesDir(), m.Spec.ID) }
func (m *machine) statePath() string { return filepath.Join(m.dir(), "state.json") }

// pausedPath exists only while the VM is surely paused, which a later process cannot otherwise tell.
func (m *machine) pausedPath() string { return filepath.Join(m.dir(), "paused") }

// origin says what a VM starts from.
type origin struct {
	image sandbox.Image
	shape sandbox.Shape
	// manifest is empty for a new disk.
	manifest string
	// cold boots from the manifest's disk alone.
	cold bool
	// driver is the version that took the manifest's memory; nil is the host's own.
	driver vmm.Driver
}

// startOnce is one attempt of startMachine.
func (h *Host) startOnce(ctx context.Context, from origin) (_ *machine, err error) {
	m, driver := h.machineAt(sandbox.NewID("")), cmp.Or(from.driver, h.Driver)
	m.Image, m.Shape, m.Parent, m.Compat = from.image, from.shape, from.manifest, compatOf(driver)
	m.Spec.VCPU, m.Spec.MemoryMiB = from.shape.VCPU, from.shape.MemoryMiB
	defer func() {
		if err != nil {
			m.destroy()
		}
	}()
	memory, done, err := m.prepare(ctx, from)
	if err != nil {
		return nil, err
	}
	defer done()
	select {
	case h.starts <- struct{}{}:
		defer func() { <-h.starts }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if from.cold {
		m.vm, err = driver.Boot(ctx, m.Spec)
	} else {
		m.vm, err = driver.Restore(ctx, m.Spec, memory)
		m.restored, m.baseline = true, from.manifest
	}
	if err != nil {
		return nil, failed("start the VM", h.health.blame(ctx, err))
	}
	h.health.started()
	m.running = true
	h.lease.noteImage(from.image.Digest)
	if from.cold || h.Driver.Info().Emulated {
		// An emulated guest's first answer is most of the work of starting it.
		err = m.awaitAgent(ctx)
	}
	if err != nil && from.cold && !m.alive() {
		err = m.explainDeadBoot(driver)
	}
	return m, err
}

// prepare makes the VM's files and namespace. Call done once the VMM has opened memory.
func (m *machine) prepare(ctx context.Context, from origin) (memory vmm.Image, done func(), err error) {
	if err := os.MkdirAll(m.Spec.Dir, 0o700); err != nil {
		return memory, nil, err
	}
	done = func() {}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return failed("fetch the template", fromStorage(m.fetchImage(ctx))) })
	group.Go(func() error {
		ns, err := network.Create(m.Spec.NetNS)
		if err == nil {
			m.connect(ns)
		}
		return failed("set up the network", m.host.health.blame(ctx, err))
	})
	group.Go(func() error {
		if from.manifest == "" {
			return failed("make the disk", image.FormatDisk(ctx, m.Spec.Disk, max(from.shape.DiskMiB, image.MinDiskMiB)))
		}
		fetch := m.host.Cache.Snapshot
		if from.cold {
			fetch = m.host.Cache.Disk
		}
		files, err := fetch(ctx, from.manifest)
		if err != nil {
			return failed("fetch the snapshot", fromStorage(err))
		}
		memory, done = vmm.Image{State: files.State, Memory: files.Memory}, files.Release
		return failed("copy the disk", sparse.Clone(m.Spec.Disk, files.Disk))
	})
	if err := group.Wait(); err != nil {
		done()
		return memory, nil, err
	}
	return memory, done, nil
}

func (m *machine) fetchImage(ctx context.Context) error {
	refs := m.Image.Blobs()
	paths, releases := make([]string, len(refs)), make([]func(), len(refs))
	group, ctx := errgroup.WithContext(ctx)
	for i, ref := range refs {
		group.Go(func() error {
			blob, err := m.host.Cache.Blob(ctx, ref)
			if err == nil {
				paths[i], releases[i] = blob.Path, blob.Release
			}
			return err
		})
	}
	err := group.Wait()
	for _, release := range releases {
		if release != nil {
			m.release = append(m.release, release)
		}
	}
	m.Spec.Kernel, m.Spec.Initramfs, m.Spec.ReadOnly = paths[0], paths[1], paths[2:]
	return err
}

func (m *machine) connect(ns *network.Namespace) {
	m.ns = ns
	m.client = guest.NewClient(func(ctx context.Context) (net.Conn, error) { return ns.Dial(ctx, guest.AgentPort) })
}

func (m *machine) awaitAgent(ctx context.Context) error {
	limit := m.host.Settings.BootTimeout
	ctx, giveUp := context.WithTimeoutCause(ctx, limit, sandbox.Errorf(sandbox.CodeRuntimeFailure, "the guest did not start within %s", limit))
	defer giveUp()
	ctx, cancel := m.whileAlive(ctx, limit)
	defer cancel()
	for listening := m.restored; ; listening = false {
		var err error
		if !listening {
			err = m.knock(ctx)
		}
		if err == nil {
			if _, err = m.client.Ping(ctx); err == nil {
				return nil
			}
		}
		if !sleep(ctx, 10*time.Millisecond) {
			return failed("reach the guest's agent", errors.Join(context.Cause(ctx), err))
		}
	}
}

// knock gives up soon, because a SYN that the booting guest missed would not be
// sent again for a second or more.
func (m *machine) knock(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
	defer cancel()
	conn, err := m.ns.Dial(ctx, guest.AgentPort)
	if err == nil {
		_ = conn.Close()
	}
	return err
}

// whileAlive bounds a call to the guest, which otherwise waits for a dead VM.
func (m *machine) whileAlive(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	ctx, stop := context.WithTimeout(ctx, limit)
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		select {
		case <-m.vm.Done():
			cancel(sandbox.Errorf(sandbox.CodeRuntimeFailure, "the VM stopped unexpectedly"))
		case <-ctx.Done():
		}
	}()
	return ctx, stop
}

func (m *machine) done() <-chan struct{} { return m.vm.Done() }

func (m *machine) alive() bool {
	if m == nil || m.vm == nil {
		return false
	}
	select {
	case <-m.vm.Done():
		return false
	default:
		return true
	}
}

func (m *machine) pause(ctx context.Context) error {
	m.running, m.told = false, nil
	if err := m.vm.Pause(ctx); err != nil {
		return failed("pause the VM", err)
	}
	_ = os.WriteFile(m.pausedPath(), nil, 0o600) // without it, a flush only waits in vain
	return nil
}

func (m *machine) resume(ctx context.Context) error {
	if m.running {
		return nil
	}
	err := os.RemoveAll(m.pausedPath())
	if err == nil {
		err = m.vm.Resume(ctx)
	}
	m.running = err == nil
	return failed("resume the VM", err)
}

// flush makes the disk worth having without the memory. A guest that will not
// answer is saved all the same.
func (m *machine) flush(ctx context.Context) {
	if _, err := os.Stat(m.pausedPath()); err == nil {
		return
	}
	ctx, cancel := m.whileAlive(ctx, flushTime)
	defer cancel()
	if err := m.client.Sync(ctx); err != nil {
		slog.Warn("the guest did not flush its disk", "sandbox_id", m.Sandbox, "error", err)
	}
}

// destroy copes with a machine in any stage of being made. If the VM cannot be
// removed it is quarantined, and its room stays taken until it can.
func (m *machine) destroy() {
	if gate := m.gate.Swap(nil); gate != nil {
		gate.Close()
	}
	if m.ns != nil {
		_, _ = m.client.Close(), m.ns.Close()
	}
	m.cleanUp()
}

func (m *machine) cleanUp() {
	err := m.remove()
	if m.host.health.noteCleanUp(m, err) {
		m.host.lease.reportSoon()
	}
	if err != nil {
		return
	}
	for _, release := range m.release {
		release()
	}
}

func (m *machine) remove() error {
	// Without its state file the rest is debris, which the next start would finish removing.
	if err := os.RemoveAll(m.statePath()); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if err := m.host.Driver.Destroy(ctx, m.Spec); err != nil {
		return fmt.Errorf("end the VMM: %w", err)
	}
	if err := network.Destroy(m.Spec.NetNS); err != nil {
		return err
	}
	return os.RemoveAll(m.dir())
}
