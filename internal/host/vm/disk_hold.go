package vm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/VictoriaMetrics/metrics"

	"sandbar/internal/guest"
	"sandbar/internal/syncutil"
)

const (
	// maxHeldShare keeps background saves from holding a guest for 1% of the time: each moment
	// of that is paid for with so many moments of the VM's life.
	maxHeldShare = 110
	// maxPause is the longest that a guest on XFS stands still for a pass. Elsewhere few passes are so short.
	maxPause = 50 * time.Millisecond
	// longHold is the longest pass for which a guest is held without first trying to do without.
	longHold = 500 * time.Millisecond
	// maxClockLag is how far pauses may put the guest's clock behind. Setting it after each could step it back.
	maxClockLag = 250 * time.Millisecond
)

var (
	errNotFrozen = errors.New("the guest did not freeze its disk")
	errLongPause = errors.New("the guest does not freeze its disk, which cannot be copied within a short pause")
)

// affordableAt is when the guest may be held for so long.
func (s *diskSave) affordableAt(length time.Duration) time.Time {
	return s.paidUntil.Add(length * maxHeldShare)
}

// pay charges for holding the guest from began until now.
func (s *diskSave) pay(began time.Time) { s.paidUntil = s.affordableAt(time.Since(began)) }

// forfeit follows a held pass. Time that was not used is not carried over, and a debt is.
func (s *diskSave) forfeit() {
	if now := time.Now(); s.paidUntil.Before(now) {
		s.paidUntil = now
	}
}

func reportHold(how string, began time.Time) {
	metrics.GetOrCreatePrometheusHistogramExt(fmt.Sprintf("sandbar_disk_save_hold_seconds{how=%q}", how), pauseBuckets).UpdateDuration(began)
}

// holdLimit is when a hold that should have taken so long is given up. It is generous, since one that is cut short was for nothing.
func holdLimit(expected time.Duration) time.Duration { return 5*time.Second + 2*expected }

// whileFrozen does work while the guest runs, and its writes wait. Its error is errNotFrozen if work was not begun.
func (s *diskSave) whileFrozen(ctx context.Context, expected time.Duration, work func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	giveUp := time.AfterFunc(s.flushWait(), cancel)
	defer giveUp.Stop()
	thaw, since, err := s.vm.Agent.FreezeDisk(ctx, guest.Freeze{FlushWithin: s.vm.manager.quickFlush, Limit: holdLimit(expected)})
	if !since.IsZero() {
		defer reportHold("frozen", since)
		// An emulated guest is so slow to freeze that it could seldom afford a save.
		if s.vm.manager.Driver.Info().Emulated {
			since = time.Now()
		}
		defer s.pay(since)
	}
	if err != nil {
		return errNotFrozen
	}
	giveUp.Reset(holdLimit(expected))
	if err := cmp.Or(work(ctx), thaw()); ctx.Err() != nil && err != nil {
		return errors.New("the frozen disk was not copied in time")
	} else if err != nil {
		// The agent's words may be the tenant's, and this error is logged.
		return fmt.Errorf("copy the frozen disk: %w", withoutAgentsWords(err))
	}
	return nil
}

func withoutAgentsWords(err error) error {
	if refusal, ok := errors.AsType[*guest.Error](err); ok {
		return refusal.Kind
	}
	return err
}

// whilePaused does work while the guest stands still. It leaves the VM's own account of
// pauses alone: to its owner, its callers and a later process, the guest has run all along.
//
// After limit the guest runs again, even if work is stuck in the kernel, and the error is errLongPause.
func (s *diskSave) whilePaused(ctx context.Context, limit time.Duration, work func(context.Context) error) error {
	v := s.vm
	if err := v.awaitBlocks(ctx); err != nil {
		return err
	}
	var working sync.WaitGroup
	defer working.Wait()
	err := v.callMonitor(ctx, func(ctx context.Context) error {
		if v.Held() {
			return ErrHeld
		}
		v.manager.savePauses.Add(1)
		defer v.manager.savePauses.Add(-1)
		if v.manager.exiting.Load() {
			return errors.New("the daemon is exiting")
		}
		began := s.pauses.begin()
		defer func() {
			s.clockLag += s.pauses.end()
			reportHold("paused", began)
			s.pay(began)
			s.forfeit()
		}()
		// A pause that failed may yet take effect.
		pauseErr := s.toItsEnd(v.monitor.Pause)
		err := pauseErr
		if err == nil {
			bounded, cancel := context.WithTimeoutCause(ctx, limit, errLongPause)
			defer cancel()
			worked := make(chan error, 1)
			working.Go(func() { worked <- work(bounded) })
			select {
			case err = <-worked:
			case <-bounded.Done():
			}
			err = cmp.Or(context.Cause(bounded), err)
		}
		s.mayBePaused = !s.resume(ctx) || pauseErr != nil
		return err
	})
	if s.clockLag > maxClockLag && !s.mayBePaused {
		ctx, cancel := context.WithTimeout(ctx, s.flushWait())
		defer cancel()
		if v.Agent.SetClock(ctx) == nil {
			s.clockLag = 0
		}
	}
	return err
}

// resume tries at least once, and then until ctx ends. It says whether the guest runs.
func (s *diskSave) resume(ctx context.Context) bool {
	for v := s.vm; v.Alive() && !v.Held(); {
		if s.toItsEnd(v.monitor.Resume) == nil {
			return true
		}
		if !syncutil.Sleep(ctx, flushCheckInterval) {
			break
		}
	}
	return false
}

// toItsEnd makes a call to the VMM that neither the save's cancellation nor the daemon's cuts short.
func (s *diskSave) toItsEnd(call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.life), s.vm.manager.AgentTimeout)
	defer cancel()
	return call(ctx)
}

// EndSavePauses returns once no background save has a guest paused, and none will. Call it before
// the daemon exits, or such a guest would stand still until the next one starts.
func (m *Manager) EndSavePauses() {
	m.exiting.Store(true)
	for until := time.Now().Add(m.AgentTimeout); m.savePauses.Load() > 0 && time.Now().Before(until); {
		time.Sleep(time.Millisecond)
	}
}

// pauseClock adds up how long background saves have paused a guest. It is safe for concurrent use.
type pauseClock struct {
	mu    sync.Mutex
	ended time.Duration
	since time.Time // zero while the guest runs
}

func (c *pauseClock) begin() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.since = time.Now()
	return c.since
}

func (c *pauseClock) end() (length time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	length, c.since = time.Since(c.since), time.Time{}
	c.ended += length
	return length
}

func (c *pauseClock) total() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.since.IsZero() {
		return c.ended
	}
	return c.ended + time.Since(c.since)
}
