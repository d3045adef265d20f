package worker

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"runtime/pprof"
	"sync/atomic"
	"time"

	"sandbar/internal/host/access"
	"sandbar/internal/host/vm"
	"sandbar/internal/queue"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
	"sandbar/internal/syncutil"
)

// retryPause is how long a worker waits after a fault that left its work undone.
const retryPause = time.Second

// worker looks after one sandbox. Only its own goroutine uses table and the fields below it.
type worker struct {
	Config
	group *Group
	id    string
	log   *slog.Logger
	bell  syncutil.Signal
	gate  *gate
	// evict asks the worker to move its sandbox to another host.
	evict atomic.Bool
	// sharedVM and sharedRecord are vm and record, for other goroutines.
	sharedVM     atomic.Pointer[vm.VM]
	sharedRecord atomic.Pointer[sandbox.Sandbox]
	// behindAt is when a change of the disk that is not in S3 becomes overdue. It is nil if none can.
	behindAt atomic.Pointer[time.Time]

	table  *store.Recall
	record *sandbox.Sandbox
	vm     *vm.VM
	timers timers
	saves  savePlan
	// adopted says that an earlier process started the VM.
	adopted bool
	// killedFor is why the worker itself ended the VM, if it did.
	killedFor *sandbox.Error
	// unsavedSince is when the disk of a dead VM first could not be saved.
	unsavedSince time.Time
	// tried is the operation that was last tried, and queuedBefore how long the VM's saves had queued before it.
	tried        string
	queuedBefore time.Duration
}

// startWorker needs g.mu. found is the sandbox's VM, if an earlier process left one.
func (g *Group) startWorker(id string, found *vm.VM) {
	w := &worker{
		Config: g.cfg, group: g, id: id, log: slog.With("sandbox_id", id), bell: syncutil.NewSignal(), table: g.cfg.Node.Store.Recall(),
	}
	w.gate = newGate(w.announce)
	if found != nil {
		w.setVM(found)
		w.adopted = true
		w.gate.block()
		// What the earlier process saw of its use is gone, and it must not go idle early.
		w.gate.noteActivity(sandbox.SourceCommand)
		w.gate.noteActivity(sandbox.SourceGuest)
	}
	g.workers[id] = w
	// The label says in a profile or a goroutine dump whose work it is.
	go pprof.Do(g.life, pprof.Labels("sandbox_id", id), w.run)
}

// announce tells those who wait on the sandbox to look again.
func (w *worker) announce() { w.group.changes.Broadcast(w.id) }

func (w *worker) setVM(owned *vm.VM) {
	w.vm, w.killedFor, w.unsavedSince = owned, nil, time.Time{}
	w.saves, w.adopted = savePlan{}, false
	w.behindAt.Store(nil)
	w.sharedVM.Store(owned)
}

// setRecord takes record, which may be nil, as the newest.
func (w *worker) setRecord(record *sandbox.Sandbox) {
	if record != nil {
		for _, op := range record.Finished {
			w.group.ended.Add(op.ID, &op)
		}
	}
	w.record = record
	w.sharedRecord.Store(record)
}

func (w *worker) run(ctx context.Context) {
	for ctx.Err() == nil {
		err := w.converge(ctx)
		w.announce()
		switch {
		case err != nil:
			if ctx.Err() == nil && !errors.Is(err, access.ErrFenced) {
				w.log.Warn("will try again", "error", err)
			}
			syncutil.SleepUnless(ctx, retryPause, w.bell)
		case w.vm != nil:
			w.idle(ctx)
		case w.retire():
			return
		}
	}
}

// retire ends a worker that has no VM, unless it was rung meanwhile.
func (w *worker) retire() bool {
	w.group.mu.Lock()
	defer w.group.mu.Unlock()
	if w.bell.Take() {
		return false
	}
	delete(w.group.workers, w.id)
	return true
}

func (w *worker) facts() facts {
	f := facts{hostID: w.Node.ID, leased: w.Node.Leased(), record: w.record, backingOff: time.Now().Before(w.timers.notBefore)}
	if w.vm != nil {
		f.hasVM, f.alive, f.held, f.vmEpoch = true, w.vm.Alive(), w.vm.Held(), w.vm.Epoch
	}
	return f
}

// converge reads the record, and works until the VM agrees with it and nothing is pending.
func (w *worker) converge(ctx context.Context) error {
	if w.vm != nil && !w.vm.Alive() {
		w.gate.close(access.ErrCrashed)
	}
	w.bell.Take() // the read below answers every ring so far
	latest, err := store.Sandboxes.Find(ctx, w.table, store.SandboxKey(w.id))
	if err != nil {
		return err
	}
	w.setRecord(latest)
	for err == nil {
		// A worker that never gets to be idle saves nothing, and must show as behind.
		if w.vm != nil && w.record != nil {
			w.planSaves()
		}
		switch nextStep(w.facts()) {
		case stepDestroyVM:
			w.destroyVM()
		case stepLeave:
			w.gate.close(access.ErrNotHere)
			return nil
		case stepAwaitLease:
			return access.ErrFenced
		case stepExpectHost:
			err = w.write(ctx, (*sandbox.Sandbox).ExpectHost)
		case stepReadopt:
			w.log.Info("taking up a sandbox that was given up as lost")
			err = w.write(ctx, func(s *sandbox.Sandbox, now time.Time) bool {
				lost := s.HostLost
				if lost {
					s.Readopt(w.vm.Shape, now)
				}
				return lost
			})
		case stepGiveUpHost:
			err = w.write(ctx, (*sandbox.Sandbox).GiveUpHost)
		case stepRecordCrash:
			err = w.recordCrash(ctx)
		case stepMoveForDisk:
			w.log.Warn("moving a held guest off the host")
			err = w.write(ctx, (*sandbox.Sandbox).MoveForDisk)
		case stepPerform:
			err = w.perform(ctx, *w.record.Head())
		case stepSettle:
			return w.settle(ctx)
		}
	}
	return err
}

// settle runs or pauses the VM, and lets callers at it or not, as the record says.
func (w *worker) settle(ctx context.Context) error {
	next := saveOptions(w.record, true)
	w.vm.NoteNewestDisk(cmp.Or(next.NewerDisk, next.Parent))
	if w.saveInterval() == 0 {
		w.vm.StopDiskSaves()
	}
	if w.record.State == sandbox.Paused {
		w.gate.close(access.ErrNotHere)
		return w.vm.Pause(ctx)
	}
	if err := w.vm.Serve(ctx, w.record); err != nil {
		if errors.Is(err, vm.ErrSilent) {
			w.killSilentVM(ctx)
		}
		if w.vm.Held() {
			w.gate.close(access.ErrBusy)
		}
		return err
	}
	w.openGate()
	return nil
}

func (w *worker) openGate() { w.gate.open(w.record, w.vm.Agent, w.Node.Leased) }

func (w *worker) destroyVM() {
	w.gate.close(access.ErrNotHere)
	owned := w.vm
	w.setVM(nil)
	owned.Destroy()
}

// write applies change to the record if its epoch is the one that the worker
// knows, and leaves the newest record in w.record. change returns false to
// write nothing, as it must when it finds its own work done.
//
// write gives up only when ctx ends. Until the outcome is known the VM stays as it
// is, so a guest that may be recorded as suspended never runs on.
func (w *worker) write(ctx context.Context, change func(s *sandbox.Sandbox, now time.Time) bool) error {
	for epoch := w.record.Epoch; ; {
		var latest *sandbox.Sandbox
		err := w.table.Update(ctx, func(tx *store.Tx) (err error) {
			if latest, err = store.Sandboxes.Find(ctx, tx, store.SandboxKey(w.id)); latest == nil || latest.Epoch != epoch {
				return err
			}
			latest.Seen = latest.Seen.Merge(w.gate.activity())
			if change(latest, tx.Now) {
				latest.Advance(tx.Now)
				store.Sandboxes.Put(tx, latest)
			}
			return nil
		})
		if err == nil {
			w.setRecord(latest)
			w.ringDispatcher(ctx)
			w.announce()
			return nil
		}
		w.log.Warn("cannot write the record", "error", err)
		if !syncutil.Sleep(ctx, retryPause) {
			return err
		}
	}
}

// ringDispatcher passes on the work that the last write left with no host. If that
// fails, the reconciler rings.
func (w *worker) ringDispatcher(ctx context.Context) {
	if w.record == nil {
		return
	}
	var waiting []string
	if need := w.record.Need(); need == sandbox.NeedPlacement || need == sandbox.NeedDisk {
		waiting = append(waiting, w.id)
	}
	for _, op := range w.record.Finished {
		waiting = append(waiting, op.Children...)
	}
	for _, id := range waiting {
		go func() {
			if err := w.Queue.Ring(ctx, w.Node.Settings.DispatchQueueURL, queue.Doorbell{Sandbox: id}, 0); err != nil {
				w.log.Warn("cannot ring the dispatcher", "error", err)
			}
		}()
	}
}
