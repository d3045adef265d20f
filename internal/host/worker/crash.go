package worker

import (
	"cmp"
	"context"
	"time"

	"sandbar/internal/host/access"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

// keptConsoleBytes is how much of a crashed VM's console is saved.
const keptConsoleBytes = 32 << 10

// killSilentVM ends a VM that nobody can use, so that its callers hear of it and
// its disk is saved as after a crash.
func (w *worker) killSilentVM(ctx context.Context) {
	if ctx.Err() != nil || !w.vm.Alive() || w.vm.Held() {
		return
	}
	w.gate.close(access.ErrCrashed)
	w.keepConsole(ctx)
	w.killedFor = sandbox.Errorf(sandbox.CodeRuntimeFailure, "the guest's agent did not answer for %s", w.VMs.AgentTimeout)
	if err := w.vm.Kill(ctx); err != nil {
		w.log.Error("cannot end a silent VM", "error", err)
	}
}

// recordCrash keeps the dead VM's disk, so that its owner can start from it. It
// waits out an outage of S3 however long, since nothing else has that data.
func (w *worker) recordCrash(ctx context.Context) (err error) {
	w.gate.close(access.ErrCrashed)
	crash, log := crashFacts{killedFor: w.killedFor}, w.log
	if w.vm != nil {
		if head := w.record.Head(); !w.record.Doomed() && (head == nil || head.Action != sandbox.Rollback) {
			w.keepConsole(ctx)
			if crash.disk, err = w.vm.SaveFinal(ctx, saveOptions(w.record, true)); err != nil {
				w.unsavedSince = cmp.Or(w.unsavedSince, time.Now())
				if transient(err) || time.Since(w.unsavedSince) < w.Node.Settings.StorageWait {
					return err
				}
			}
		}
		crash.killedFor = cmp.Or(crash.killedFor, w.vm.DoomedFor())
		crash.hostRestarted, crash.mayBeTorn, log = w.vm.HostRestarted(), w.vm.MayBeTorn(), log.With("monitor", w.vm.Ending())
	}
	cause, remains := judgeCrash(crash)
	log.Warn("the VM is gone", "cause", cause.Message, "error", err)
	return w.write(ctx, func(s *sandbox.Sandbox, now time.Time) bool {
		if crash.disk != nil && now.Sub(crash.disk.At) > w.timeLimit() {
			return false // it may have been collected meanwhile, so converge saves it again
		}
		s.Crash(cause, remains, now)
		return true
	})
}

// keepConsole saves what may tell the owner why the VM died. Killing a VM removes its
// console, so after a kill the one saved just before stays.
func (w *worker) keepConsole(ctx context.Context) {
	if output, err := w.vm.Console(); err == nil && w.killedFor == nil {
		w.storeConsole(ctx, output)
	}
}

// storeConsole keeps a crashed guest's last output for its owner. A failure is not retried.
func (w *worker) storeConsole(ctx context.Context, output []byte) {
	last := &store.LastConsole{Sandbox: w.id, Epoch: w.record.Epoch, Output: output[max(0, len(output)-keptConsoleBytes):]}
	err := w.Node.Store.Update(ctx, func(tx *store.Tx) error {
		store.Consoles.Overwrite(tx, last)
		return nil
	})
	if err != nil {
		w.log.Warn("cannot keep the console's output", "error", err)
	}
}
