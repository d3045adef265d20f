package vm

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"sandbar/internal/blockserver"
	"sandbar/internal/guest"
	"sandbar/internal/host/localdisk"
	"sandbar/internal/sandbox"
	"sandbar/internal/settings"
	"sandbar/internal/snapshot"
	"sandbar/internal/syncutil"
	"sandbar/internal/vmm"
)

// VM is one virtual machine. One goroutine owns it at a time. Others may read its
// State once it is a sandbox's, and call the methods that say so.
type VM struct {
	State
	// Agent is nil only for a VM that was found dead.
	Agent *guest.Client

	manager   *Manager
	monitor   vmm.VM // nil if the VM never started, or was found dead
	namespace Namespace
	egress    atomic.Pointer[Egress]
	// onRemoved are called once nothing is left of the VM.
	onRemoved []func()

	// monitorCalls keeps the owner's calls to the VMM apart from the one that hold makes.
	monitorCalls *semaphore.Weighted
	held         chan struct{}

	power power
	// configured is what the agent was last sent. It is nil if the guest's clock may be wrong.
	configured *guest.Config
	// flushed says that the guest has just written out its page cache.
	flushed bool
	// restored says that the guest's connections are a snapshot's, and so are dead.
	restored bool
	// baseline is the manifest that the VMM's record of changed memory starts from.
	baseline string
	// frozenAt is when a checkpoint paused the guest. It is zero once that runs again.
	frozenAt time.Time
	queued   time.Duration

	diskParent        string
	releaseDiskParent func()
	saves             diskSaves

	// blocks is nil unless the guest reads files through the block server.
	blocks *blockserver.User
	// under reads the memory and the disk that the guest started from, if they are among those files.
	under map[snapshot.Part]*snapshot.Reader
	// doomed ends, with the cause, if the guest needs a block that cannot be had.
	doomed context.Context
	doom   context.CancelCauseFunc
	// touched is what the guest used as it started. The list is replaced, never changed.
	touched atomic.Pointer[snapshot.StartList]
}

// power is whether the guest's processors run.
type power int

const (
	unknown power = iota // as after a restart of hostd, or a call to the VMM that failed
	running
	paused
)

func (m *Manager) newVM(id string) *VM {
	dir := filepath.Join(m.dir(), id)
	doomed, doom := context.WithCancelCause(context.Background())
	return &VM{
		manager: m, monitorCalls: semaphore.NewWeighted(1), held: make(chan struct{}),
		under: map[snapshot.Part]*snapshot.Reader{}, doomed: doomed, doom: doom, saves: diskSaves{paidUntil: time.Now()},
		State: State{Versioned: localdisk.Versioned{Version: localdisk.StateVersion}, Spec: vmm.Spec{
			ID: id, Dir: filepath.Join(dir, "vmm"), Disk: filepath.Join(dir, "disk"), NetNS: filepath.Join(dir, "netns"),
		}},
	}
}

func (v *VM) connect(ns Namespace) {
	v.namespace = ns
	v.Agent = guest.NewClient(func(ctx context.Context) (net.Conn, error) { return ns.Dial(ctx, guest.AgentPort) })
}

// OnRemoved has release called once the VM has been destroyed and nothing is left of it.
func (v *VM) OnRemoved(release func()) { v.onRemoved = append(v.onRemoved, release) }

// Alive says whether the VMM's process runs. v may be nil. Any goroutine may call it.
func (v *VM) Alive() bool { return v != nil && v.monitor != nil && !syncutil.Closed(v.monitor.Done()) }

// Done is closed when the VMM's process ends. Call it only on a VM that was Alive.
func (v *VM) Done() <-chan struct{} { return v.monitor.Done() }

// Running says that the guest is known not to be paused.
func (v *VM) Running() bool { return v.power == running }

// Ending says how the VMM's process ended, if this process saw it run.
func (v *VM) Ending() string {
	if v.monitor == nil {
		return ""
	}
	return v.monitor.Ending()
}

// Console returns the end of the serial console's output. Any goroutine may call it.
func (v *VM) Console() ([]byte, error) { return v.manager.Driver.Console(v.Spec) }

// WhileAlive bounds a call to the guest, which would otherwise wait for ever on a dead or held VM.
func (v *VM) WhileAlive(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	ctx, stop := v.withPatience(ctx, limit, context.DeadlineExceeded)
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		select {
		case <-v.monitor.Done():
			cancel(sandbox.Errorf(sandbox.CodeRuntimeFailure, "the VM stopped unexpectedly"))
		case <-v.held:
			cancel(ErrHeld)
		case <-ctx.Done():
		}
	}()
	return ctx, stop
}

func (v *VM) callMonitor(ctx context.Context, call func(context.Context) error) error {
	if err := v.monitorCalls.Acquire(ctx, 1); err != nil {
		return err
	}
	defer v.monitorCalls.Release(1)
	return call(ctx)
}

// Pause freezes the guest, unless it is known to be frozen.
func (v *VM) Pause(ctx context.Context) error {
	if v.power == paused {
		return nil
	}
	v.reclaimGuest()
	if err := v.awaitBlocks(ctx); err != nil {
		return Failed("pause the VM", err)
	}
	v.power, v.configured = unknown, nil
	if err := v.callMonitor(ctx, v.monitor.Pause); err != nil {
		return Failed("pause the VM", err)
	}
	v.power = paused
	v.markPaused()
	return nil
}

func (v *VM) resume(ctx context.Context) error {
	if v.power == running {
		return nil
	}
	v.reclaimGuest()
	v.power, v.flushed = unknown, false
	err := v.callMonitor(ctx, func(ctx context.Context) error {
		if v.Held() {
			return ErrHeld
		}
		if err := v.unmarkPaused(); err != nil {
			return err
		}
		return v.monitor.Resume(ctx)
	})
	if err == nil {
		v.power = running
		v.noteThaw()
	}
	return Failed("resume the VM", err)
}

// Kill ends the VMM's process, and leaves the VM's disk to be saved.
func (v *VM) Kill(ctx context.Context) error { return v.manager.Driver.Destroy(ctx, v.Spec) }

// Destroy copes with a VM in any stage of being made. One that cannot be removed
// is listed as stuck, and keeps its reservations until a later try succeeds.
func (v *VM) Destroy() {
	v.CancelDiskSave()
	if served := v.egress.Swap(nil); served != nil {
		v.manager.removeOnline(v)
		_ = (*served).Close()
	}
	if v.namespace != nil {
		_, _ = v.Agent.Close(), v.namespace.Close()
	}
	v.cleanUp()
}

func (v *VM) cleanUp() {
	health := v.manager.Node.Health
	if err := v.remove(); err != nil {
		health.CleanUpFailed(v.Spec.ID, v.Sandbox, err, v.cleanUp)
		return
	}
	health.CleanedUp(v.Spec.ID)
	for _, release := range v.onRemoved {
		release()
	}
}

func (v *VM) remove() error {
	// Without its state file the rest is debris, which the next start would finish removing.
	if err := v.manager.Disk.RemoveAll(v.path(stateFile)); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), settings.ForMemory(time.Minute, v.Shape))
	defer cancel()
	if err := v.Kill(ctx); err != nil {
		return fmt.Errorf("end the VMM: %w", err)
	}
	if err := v.manager.Network.Destroy(v.Spec.NetNS); err != nil {
		return err
	}
	return v.manager.Disk.RemoveAll(v.dir())
}
