package worker

import (
	"context"
	"time"

	"sandbar/internal/host/vm"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
	"sandbar/internal/syncutil"
)

const (
	// rereadInterval keeps a lost doorbell from going unnoticed for over a minute.
	rereadInterval = 55 * time.Second
	// checkInterval is how often use is reported, and a guest's load sampled.
	checkInterval = 5 * time.Second
	// busyShare of one processor makes a guest count as active.
	busyShare = 0.1
	// failurePause keeps a timer whose action failed from firing again at once.
	failurePause = 5 * time.Second
)

// timers is what a worker keeps between calls of idle, so that a ring restarts none of it.
type timers struct {
	checkAt time.Time
	// probe is nil unless the agent has been asked for a sign of life.
	probe *vm.Probe
	// notBefore is when the sandbox's timers may next fire.
	notBefore time.Time
	// reported is the activity that the table was last told of.
	reported sandbox.Activity
	// sampledAt and cpuUsec are of the last sample of the guest's load.
	sampledAt time.Time
	cpuUsec   uint64
}

func (t *timers) backOff() { t.notBefore = time.Now().Add(failurePause) }

func (t *timers) stopProbe() {
	t.probe.Stop()
	t.probe = nil
}

// idle does the chores of a sandbox that has nothing pending, and returns when its
// record is worth reading again.
func (w *worker) idle(ctx context.Context) {
	t := &w.timers
	if t.checkAt.IsZero() {
		t.checkAt = time.Now().Add(checkInterval)
	}
	if t.probe != nil && t.probe.Outdated(w.vm) {
		t.stopProbe()
	}
	for rereadAt := time.Now().Add(rereadInterval); ; {
		if t.probe != nil && syncutil.Closed(t.probe.Done) {
			silent := t.probe.Silent()
			if t.stopProbe(); silent {
				w.killSilentVM(ctx)
				return
			}
		}
		if syncutil.Closed(w.vm.DiskSaveDone()) && w.endDiskSave(ctx) {
			return
		}
		switch due, wait := (schedule{check: t.checkAt, timer: w.timerAt(), disk: w.diskSaveAt(), reread: rereadAt}).next(time.Now()); due {
		case choreCheck:
			w.check(ctx)
			t.checkAt = time.Now().Add(checkInterval)
		case choreTimer:
			w.sampleLoad(ctx) // a busy guest may put the timer off
			if !w.timerAt().After(time.Now()) {
				w.fireTimer(ctx)
				return
			}
		case choreDisk:
			w.lookAtDisk(ctx)
		case choreReread:
			return
		case choreNone:
			if w.awaitNews(ctx, wait) {
				return
			}
		}
	}
}

// awaitNews waits for at most length, and says whether the record or the VM may have changed.
func (w *worker) awaitNews(ctx context.Context, length time.Duration) bool {
	var probed <-chan struct{}
	if w.timers.probe != nil {
		probed = w.timers.probe.Done
	}
	select {
	case <-time.After(length):
		return false
	case <-probed:
		return false
	case <-w.vm.DiskSaveDone():
		return false
	case <-w.bell:
	case <-w.vm.Done():
	case <-ctx.Done():
	}
	return true
}

// timerAt is when the worker should next put an operation of its own in line, or zero.
func (w *worker) timerAt() time.Time {
	at := time.Now()
	if w.departure() == "" {
		timer, ok := w.record.NextTimer(w.gate.activity())
		if !ok {
			return time.Time{}
		}
		at = timer.At
	}
	if at.Before(w.timers.notBefore) {
		return w.timers.notBefore
	}
	return at
}

// departure is the action by which the host wants the sandbox gone, if it does.
func (w *worker) departure() sandbox.Action {
	switch {
	case w.Node.Closing():
		return sandbox.Suspend
	case w.evict.Load():
		return sandbox.Migrate
	}
	return ""
}

// fireTimer checks the timer again on the newest record, because the owner may just have extended it.
func (w *worker) fireTimer(ctx context.Context) {
	_ = w.write(ctx, func(s *sandbox.Sandbox, now time.Time) bool { // fails only when ctx ends
		if action := w.departure(); action != "" && s.HasVM() && s.Head() == nil {
			_, err := s.Enqueue(sandbox.Operation{Action: action, By: sandbox.ByHost}, now)
			return err == nil
		}
		fired, _ := s.FireTimer(s.Seen, now) // an empty line has room
		return fired
	})
}

// check probes only a guest that is in use, so that an idle one is left asleep.
func (w *worker) check(ctx context.Context) {
	w.sampleLoad(ctx)
	w.reportActivity(ctx)
	if w.timers.probe == nil && w.vm.Running() && w.gate.usedLately() {
		w.timers.probe = w.vm.StartProbe(ctx)
	}
}

func (w *worker) sampleLoad(ctx context.Context) {
	if !w.record.Idle.WatchesGuest() || !w.vm.Running() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, checkInterval)
	defer cancel()
	stats, err := w.vm.Agent.Stats(ctx)
	if err != nil {
		return
	}
	elapsed := time.Since(w.timers.sampledAt)
	if w.timers.sampledAt.IsZero() {
		elapsed = time.Since(w.record.StartedAt)
	}
	if float64(stats.CPUUsec-w.timers.cpuUsec) > busyShare*float64(elapsed.Microseconds()) {
		w.gate.noteActivity(sandbox.SourceGuest)
	}
	w.timers.sampledAt, w.timers.cpuUsec = time.Now(), stats.CPUUsec
}

// reportActivity lets the API show when the sandbox will go idle. It is a hint,
// so a failure is only tried again at the next check.
func (w *worker) reportActivity(ctx context.Context) {
	seen := w.gate.activity()
	if seen == w.timers.reported || w.record.Idle == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	err := w.Node.Store.Update(ctx, func(tx *store.Tx) error {
		store.Activities.Overwrite(tx, &store.SeenActivity{Sandbox: w.id, Seen: seen})
		return nil
	})
	if err == nil {
		w.timers.reported = seen
	}
}
