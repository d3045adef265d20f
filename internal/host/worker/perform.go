package worker

import (
	"context"
	"errors"
	"time"

	"sandbar/internal/host/access"
	"sandbar/internal/host/vm"
	"sandbar/internal/sandbox"
	"sandbar/internal/settings"
	"sandbar/internal/syncutil"
)

// stallPause is the pause between tries of an operation that storage has failed.
const stallPause = 3 * time.Second

// perform does the operation at the head of the line and records its end.
// Every step may be repeated, because a restart can come between any two.
func (w *worker) perform(ctx context.Context, op sandbox.Operation) error {
	attempt := w.beginAttempt(ctx, &op)
	defer attempt.end()
	result, ending, err := w.try(ctx, op)
	attempt.judged(ending, err)
	switch ending {
	case interrupted:
		return ctx.Err()
	case crashed:
		return nil
	case stalled:
		return w.stall(ctx, op)
	case failed, refused:
		w.timers.backOff()
	}
	written := w.writeIfHead(ctx, op, func(s *sandbox.Sandbox, now time.Time) {
		switch {
		case ending == succeeded:
			s.Succeed(result, now)
		case ending == handedBack:
			s.HandBack(now)
		case errors.Is(err, vm.ErrUnflushed):
			s.FailToFlush(publicCause(op, err), now)
		default:
			s.Fail(publicCause(op, err), now)
		}
	})
	// Commands need not wait for the next operation in line.
	if written == nil && w.vmIsCurrent() && w.record.State == sandbox.Running && w.vm.Running() && !w.vm.Held() {
		w.openGate()
	}
	return written
}

func (w *worker) try(ctx context.Context, op sandbox.Operation) (sandbox.Result, outcome, error) {
	work, refusal := w.record.Plan(op)
	if refusal != nil {
		return sandbox.Result{}, refused, refusal
	}
	if w.tried != op.ID {
		w.tried, w.queuedBefore = op.ID, w.vm.Queued()
	}
	bounded, cancel := context.WithTimeout(ctx, w.timeLimit())
	defer cancel()
	result, err := w.do(bounded, op, work)
	if ctx.Err() != nil {
		return result, interrupted, err
	}
	// A large guest's transfer alone can outlast the plain wait, and one failure would then end it.
	storageWait := settings.ForMemory(w.Node.Settings.StorageWait, w.record.Shape)
	// Time in the queue for saves says nothing of how long storage has been away.
	queued := max(0, w.vm.Queued()-w.queuedBefore)
	return result, outcomeOf(w.facts(), err, time.Since(op.StartedAt)-queued < storageWait), err
}

// writeIfHead is write for a change that applies only while op is at the head of the line.
func (w *worker) writeIfHead(ctx context.Context, op sandbox.Operation, change func(*sandbox.Sandbox, time.Time)) error {
	return w.write(ctx, func(s *sandbox.Sandbox, now time.Time) bool {
		if head := s.Head(); head == nil || head.ID != op.ID {
			return false
		}
		change(s, now)
		return true
	})
}

// stall lets the guest run until op is tried again. It writes the record first,
// which makes sure that no commit by an earlier process can still land.
func (w *worker) stall(ctx context.Context, op sandbox.Operation) error {
	err := w.writeIfHead(ctx, op, (*sandbox.Sandbox).Stall)
	if err == nil && w.vmIsCurrent() {
		err = w.settle(ctx)
	}
	if err == nil {
		syncutil.Sleep(ctx, stallPause)
	}
	return err
}

func (w *worker) timeLimit() time.Duration { return w.Node.Settings.TimeLimit(w.record.Shape) }

// vmIsCurrent says whether the record, as last read, stands for the worker's VM.
func (w *worker) vmIsCurrent() bool {
	return w.record != nil && w.record.HasVM() && w.vm.Alive() && w.vm.Epoch == w.record.Epoch
}

func (w *worker) do(ctx context.Context, op sandbox.Operation, work sandbox.Work) (result sandbox.Result, err error) {
	// Placement avoids this, but a host can be rolled back with the operation in hand.
	if feature := w.record.Lacks(sandbox.Features); feature != "" && !w.record.HasVM() {
		return result, vm.ErrNoRoom
	} else if feature != "" {
		return result, sandbox.Errorf(sandbox.CodeFailedPrecondition, "the sandbox's host runs a release without the feature %s", feature)
	}
	// Work that saves or ends the VM makes a background save pointless. Any other lets its upload go on.
	if work != sandbox.WorkPause && work != sandbox.WorkResume && work != sandbox.WorkUpdate {
		w.vm.CancelDiskSave()
	}
	switch work {
	case sandbox.WorkRestore, sandbox.WorkBoot:
		return w.launch(ctx, work)
	case sandbox.WorkPause:
		w.gate.drain(access.ErrBusy)
		w.vm.TryFlush(ctx)
		err = w.vm.Pause(ctx)
	case sandbox.WorkResume:
		w.gate.block()
		err = w.vm.Serve(ctx, w.record)
	case sandbox.WorkSuspend:
		result.Saved, err = w.suspend(ctx)
	case sandbox.WorkStop:
		result.Saved, err = w.stop(ctx, op.Action != sandbox.Kill)
	case sandbox.WorkCapture:
		result.Saved, err = w.checkpoint(ctx, op.Snapshot.DiskOnly)
	case sandbox.WorkUpdate:
		// New rules hold by the time that the caller hears of success.
		if op.Patch.SetNetwork && w.record.State == sandbox.Running {
			patched := *w.record
			patched.Network = op.Patch.Network
			err = w.vm.Serve(ctx, &patched)
		}
	case sandbox.WorkRollback, sandbox.WorkDelete:
		// The VM is destroyed before success is recorded. By the time that the caller hears,
		// the VM's room is free and its traffic has stopped.
		w.destroyVM()
	}
	return result, err
}

func publicCause(op sandbox.Operation, err error) *sandbox.Error {
	public, _ := errors.AsType[*sandbox.Error](vm.Failed(string(op.Action)+" the sandbox", err))
	return public
}
