package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/VictoriaMetrics/metrics"

	"sandbar/internal/host/vm"
	"sandbar/internal/sandbox"
)

// guestWriteback is the longest that Linux keeps a write in its page cache unasked: 30 s, and then up to 5 s.
const guestWriteback = 35 * time.Second

// savePlan says when a sandbox's disk is next looked at. Its methods are pure.
type savePlan struct {
	// covered is a time before which all that the guest wrote is in S3. It is zero until the plan begins.
	covered time.Time
	// flushed is when the guest was last asked to flush, and did.
	flushed time.Time
	// took is how long the last save did.
	took      time.Duration
	notBefore time.Time
}

// period is the time from the start of one save to the start of the next. A write that just
// misses one must be in S3 within the interval, so the next has to end by then.
func (p savePlan) period(interval time.Duration) time.Duration {
	return max(interval-max(interval/4, p.took*3/2), interval/2)
}

func (p savePlan) due(interval time.Duration) time.Time {
	if at := p.covered.Add(p.period(interval)); at.After(p.notBefore) {
		return at
	}
	return p.notBefore
}

// begun spreads the first saves of VMs that start together over half a period. A VM that an earlier
// process left may have waited for a while already, so those come within a quarter of one.
func (p savePlan) begun(interval time.Duration, adopted bool, now time.Time) savePlan {
	// The time serves as the random number, so that a simulation repeats from its seed.
	share := float64(uint64(now.UnixNano())*0x9e3779b97f4a7c15>>40) / (1 << 24)
	ago := share / 2
	if adopted {
		ago = 1 - share/4
	}
	return savePlan{covered: now.Add(-time.Duration(ago * float64(p.period(interval))))}
}

// foundUnchanged is for a guest that was not asked to flush, and may have its latest writes in its page cache.
func (p savePlan) foundUnchanged(interval time.Duration, now time.Time) savePlan {
	p.covered = now.Add(-min(guestWriteback, p.period(interval)*4/5))
	return p
}

func (p savePlan) after(result vm.DiskSaveResult, interval time.Duration, now time.Time) savePlan {
	switch {
	case result.Err == nil:
		if p.covered, p.took = result.Began, result.Took; result.Flushed {
			p.flushed = result.Began
		}
	case errors.Is(result.Err, context.Canceled):
	case !result.RetryAt.IsZero():
		p.notBefore = result.RetryAt
	default:
		p.notBefore = now.Add(min(interval/12, time.Minute))
	}
	return p
}

// saveInterval is zero if the sandbox's disk is not saved in the background.
func (w *worker) saveInterval() time.Duration {
	return w.record.DiskSaves.IntervalOr(w.Node.Settings.DiskSaveInterval)
}

// diskSaveAt is when to call lookAtDisk, or zero.
func (w *worker) diskSaveAt() time.Time {
	if w.planSaves(); w.saveInterval() == 0 || w.vm.DiskSaveDone() != nil {
		return time.Time{}
	}
	return w.saves.due(w.saveInterval())
}

// planSaves begins the plan if need be, and tells the Group when the sandbox falls behind.
func (w *worker) planSaves() {
	interval := w.saveInterval()
	if interval == 0 {
		w.saves = savePlan{}
		w.behindAt.Store(nil)
		return
	}
	if w.saves.covered.IsZero() {
		w.saves = w.saves.begun(interval, w.adopted, time.Now())
	}
	// An owner who asks for a short interval must not be able to raise the operator's alarm.
	w.behindAt.Store(new(w.saves.covered.Add(max(interval, w.Node.Settings.DiskSaveInterval, time.Minute))))
}

// lookAtDisk leaves a guest asleep if nobody has used it and its disk is unchanged.
func (w *worker) lookAtDisk(ctx context.Context) {
	used := w.vm.Running() && !w.gate.activity().Access.Before(w.saves.flushed)
	if used || w.vm.DiskChanged() {
		w.vm.BeginDiskSave(ctx, saveOptions(w.record, true), w.saveInterval())
	} else {
		w.saves = w.saves.foundUnchanged(w.saveInterval(), time.Now())
	}
}

// endDiskSave records a background save that has ended, and says whether the record or the VM may have changed.
func (w *worker) endDiskSave(ctx context.Context) bool {
	wasRunning := w.vm.Running()
	result, interval := w.vm.EndDiskSave(), w.saveInterval()
	if saved := result.Saved; saved != nil {
		began := time.Now()
		_ = w.write(ctx, func(s *sandbox.Sandbox, now time.Time) bool { // fails only when ctx ends
			// After the time limit it may have been collected.
			return now.Sub(saved.At) <= w.Node.Settings.TimeLimit(saved.Shape) && s.NoteDiskSave(saved)
		})
		if result.Took += time.Since(began); w.record == nil || w.record.Saved == nil || w.record.Saved.Manifest != saved.Manifest {
			result.Err = errors.New("the record did not take it")
		}
	}
	w.saves = w.saves.after(result, interval, time.Now())
	w.reportDiskSave(result)
	return result.Saved != nil || w.vm.Running() != wasRunning
}

func (w *worker) reportDiskSave(result vm.DiskSaveResult) {
	outcome := "saved"
	switch {
	case errors.Is(result.Err, context.Canceled):
		outcome = "canceled"
	case !result.RetryAt.IsZero():
		outcome = "put_off"
		w.log.Info("disk save put off", "cause", result.Err)
	case result.Err != nil:
		outcome = "failed"
		w.log.Warn("disk save failed", "error", result.Err)
	case result.Saved == nil:
		outcome = "unchanged"
	}
	name := fmt.Sprintf("sandbar_disk_save_duration_seconds{outcome=%q}", outcome)
	metrics.GetOrCreatePrometheusHistogramExt(name, operationBuckets).Update(result.Took.Seconds())
}

// SavesBehind counts the sandboxes whose disks have changes that should be in S3 by now.
func (g *Group) SavesBehind() (count int) {
	for _, w := range g.all() {
		if at, shared := w.behindAt.Load(), w.sharedVM.Load(); at != nil && time.Now().After(*at) && shared.Alive() && shared.DiskChanged() {
			count++
		}
	}
	return count
}
