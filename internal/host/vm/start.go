package vm

import (
	"context"
	"errors"
	"time"

	"sandbar/internal/guest"
	"sandbar/internal/sandbox"
	"sandbar/internal/settings"
	"sandbar/internal/syncutil"
	"sandbar/internal/vmm"
)

// Origin says what a VM starts from.
type Origin struct {
	Image sandbox.Image
	Shape sandbox.Shape
	// Saved is nil for a new disk.
	Saved *sandbox.Saved
	// Cold boots the kernel from the disk alone. Otherwise Saved's memory is restored.
	Cold bool
	// Whole has every file fetched before the VM starts. It is for a VM that no sandbox's
	// record stands for, since nothing would keep what it has yet to read from collection.
	Whole bool
}

// Start returns a running VM that belongs to no sandbox yet, and so would not outlive
// the daemon. A booted one's agent answers; a restored one's has not been asked.
// Its error may wrap ErrNoRoom, ErrStorage, node.ErrHostFault or a DeadStartError.
func (m *Manager) Start(ctx context.Context, from Origin) (*VM, error) {
	defer m.beginAwaited()()
	v, driver := m.newVM(sandbox.NewID("")), m.Driver
	if from.Saved != nil {
		v.Parent = from.Saved.Manifest
	}
	if v.HonoursFlushes = true; !from.Cold {
		// A restored VM keeps the VMM version and the drives that it was booted with.
		if driver, v.HonoursFlushes = m.driverFor(*from.Saved.Memory), from.Saved.HonoursFlushes; driver == nil {
			return nil, ErrNoRoom
		}
	}
	v.Image, v.Shape, v.Compat = from.Image, from.Shape, compatOf(driver)
	v.Spec.VCPU, v.Spec.MemoryMiB = from.Shape.VCPU, from.Shape.MemoryMiB
	if err := v.start(ctx, driver, from); err != nil {
		v.Destroy()
		return nil, err
	}
	return v, nil
}

func (v *VM) start(ctx context.Context, driver vmm.Driver, from Origin) error {
	m := v.manager
	memory, releaseMemory, err := v.prepare(ctx, from, driver.Info())
	if err != nil {
		return err
	}
	defer releaseMemory()
	patience := settings.ForMemory(m.bootTimeout, v.Shape)
	if grows, err := v.growDisk(ctx, from); err != nil {
		return Failed("grow the disk", err)
	} else if grows {
		// The guest first checks its whole file system, which takes as long as it has files.
		patience = max(patience, m.Node.Settings.TimeLimit(v.Shape))
	}
	v.FirstStamp = v.diskModified()
	v.saves.savedStamp.Store(v.FirstStamp)
	select {
	case m.starting <- struct{}{}:
		defer func() { <-m.starting }()
	case <-ctx.Done():
		return ctx.Err()
	}
	// The monitor reads the guest's files as it starts, and a damaged block would keep it waiting.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(v.doomed, cancel)()
	if from.Cold {
		v.monitor, err = driver.Boot(ctx, v.Spec)
	} else {
		v.monitor, err = driver.Restore(ctx, v.Spec, memory)
		v.restored, v.baseline = true, v.Parent
	}
	if err != nil {
		if doom := context.Cause(v.doomed); doom != nil {
			return doom
		} else if v.blocks != nil && v.blocks.Waiting() {
			return Failed("start the VM", fromStorage(err)) // it is no fault of this host's
		}
		return Failed("start the VM", m.Node.Health.StartFailed(ctx, err))
	}
	m.Node.Health.StartSucceeded()
	v.power = running
	v.watchDisk()
	v.watchBlocks()
	m.NoteImage(from.Image.Digest)
	if from.Cold || m.Driver.Info().Emulated {
		// An emulated guest's first answer is most of the work of starting it.
		err = v.awaitAgent(ctx, patience)
	}
	return v.explainDeadStart(err, from.Cold)
}

// growDisk lengthens a saved disk that is smaller than the VM's shape, and has the guest
// grow into it as it boots. It goes by the file, so it also makes up for an earlier release
// that recorded the new size and left the disk as it was.
func (v *VM) growDisk(ctx context.Context, from Origin) (grows bool, err error) {
	if !from.Cold || from.Saved == nil {
		return false, nil
	}
	if grows, err = v.manager.Disk.ExtendDisk(v.diskFile(), v.Shape.DiskMiB); err != nil || !grows {
		return false, err
	}
	plain := v.Spec.Initramfs
	v.Spec.Initramfs = v.path("initramfs-grow")
	return true, v.manager.Disk.WithGrowTools(ctx, plain, v.Spec.Initramfs)
}

func (v *VM) awaitAgent(ctx context.Context, limit time.Duration) error {
	ctx, giveUp := v.withPatience(ctx, limit, sandbox.Errorf(sandbox.CodeRuntimeFailure, "the guest did not start within %s", limit))
	defer giveUp()
	ctx, cancel := v.WhileAlive(ctx, 2*limit) // longer, so that the limit above gives the cause
	defer cancel()
	for listening := v.restored; ; listening = false {
		var err error
		if !listening {
			err = v.probePort(ctx)
		}
		if err == nil {
			if _, err = v.Agent.Ping(ctx); err == nil {
				return nil
			}
		}
		if !syncutil.Sleep(ctx, 10*time.Millisecond) {
			return Failed("reach the guest's agent", errors.Join(context.Cause(ctx), err))
		}
	}
}

// probePort gives up soon, because a SYN that the booting guest missed would not be
// sent again for a second or more.
func (v *VM) probePort(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
	defer cancel()
	conn, err := v.namespace.Dial(ctx, guest.AgentPort)
	if err == nil {
		_ = conn.Close()
	}
	return err
}

// Assign makes v the VM of a sandbox in its present epoch. From then on it outlives
// the daemon. booted says that the template's start command has yet to run. If Assign
// fails, it destroys v.
func (v *VM) Assign(ctx context.Context, record *sandbox.Sandbox, booted bool) error {
	v.Sandbox, v.Epoch = record.ID, record.Epoch
	err := v.Serve(ctx, record)
	if err == nil {
		err = v.startOwnServices(ctx, record, booted)
	}
	if err == nil {
		err = v.saveState()
	}
	if err = v.explainDeadStart(err, false); err != nil {
		v.Destroy()
	} else if v.manager.Blocks != nil {
		go v.recordStart(record.Head() != nil && record.Head().Action == sandbox.Create)
	}
	return err
}
