package worker

import (
	"context"
	"errors"

	"sandbar/internal/host/vm"
	"sandbar/internal/sandbox"
)

// launch gives the sandbox a VM, unless a process that was cut short already did.
func (w *worker) launch(ctx context.Context, work sandbox.Work) (sandbox.Result, error) {
	w.gate.block()
	if !w.vm.Alive() {
		if w.vm != nil {
			w.destroyVM()
		}
		started, err := w.reserveAndStart(ctx, w.record.StartsFrom(*w.record.Head()), work == sandbox.WorkBoot)
		if dead, ok := errors.AsType[vm.DeadStartError](err); ok {
			w.storeConsole(ctx, dead.Console)
		}
		if errors.Is(err, vm.ErrHeld) {
			err = vm.ErrShortOfDisk // its saved state is as it was, so another host can start it
		}
		if err != nil {
			return sandbox.Result{}, err
		}
		w.setVM(started)
	}
	return sandbox.Result{Parent: w.vm.Parent, Origin: w.vm.Origin(), VMM: w.vm.Compat.VMM}, nil
}

func (w *worker) reserveAndStart(ctx context.Context, saved *sandbox.Saved, cold bool) (*vm.VM, error) {
	record := w.record
	restorable := cold || saved == nil || w.VMs.CanRestore(*saved.Memory)
	if !restorable || !w.Node.TakesVMs(record.Shape) {
		return nil, vm.ErrNoRoom
	}
	reservation := w.Node.Capacity.Reserve(record.Shape)
	if reservation == nil {
		return nil, vm.ErrNoRoom
	}
	started, err := w.start(ctx, saved, cold)
	if err != nil {
		reservation.Release()
		return nil, err
	}
	started.OnRemoved(reservation.Release)
	return started, nil
}

// start takes the sandbox's saved state or, for a new sandbox, a member of a warm pool
// or else the template's boot snapshot.
func (w *worker) start(ctx context.Context, saved *sandbox.Saved, cold bool) (started *vm.VM, err error) {
	record := w.record
	if saved == nil {
		if member := w.Pools.Claim(sandbox.Variant(record.Image.Digest, record.Shape)); member != nil {
			if err = member.Assign(ctx, record, false); err == nil {
				return member, nil
			}
			w.log.Warn("a warm member failed; restoring instead", "error", err)
		}
	}
	w.Pools.MakeRoom()
	from := vm.Origin{Image: record.Image, Shape: record.Shape}
	if saved == nil {
		return w.Boots.Restore(ctx, w.Boots.OwnerFor(record), from, func(started *vm.VM) error { return started.Assign(ctx, record, false) })
	}
	from.Saved, from.Cold = saved, cold
	if started, err = w.VMs.Start(ctx, from); err != nil {
		return nil, err
	}
	return started, started.Assign(ctx, record, cold)
}
