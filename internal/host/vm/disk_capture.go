package vm

import (
	"context"
	"errors"
	"time"

	"sandbar/internal/snapshot"
	"sandbar/internal/sparse"
	"sandbar/internal/syncutil"
)

const (
	// shortPass is good enough to hold a guest for. Up to maxPasses are made in the hope of one.
	shortPass = 20 * time.Millisecond
	maxPasses = 5
	// deltaClaim is the space that is set aside for a copy of only the changed blocks.
	deltaClaim = 1 << 30
)

// errPutOff ends a save that would hold its guest for too much of the time.
var errPutOff = errors.New("the disk cannot be copied without holding the guest for over 1% of the time")

// pass is one catching up of the disk's copy.
type pass struct {
	took time.Duration
	// stamp is zero unless nothing was written meanwhile, so that the copy is exact.
	stamp int64
}

// capture makes the copy that is to be uploaded, and says whether it has anything new. It may set releaseSpace.
func (s *diskSave) capture(ctx context.Context, releaseSpace *func()) (changed bool, err error) {
	v := s.vm
	s.giveWay(ctx)
	s.result.Began = time.Now()
	s.result.Flushed = s.running && s.flush(ctx)
	if !v.DiskChanged() {
		return false, nil
	}
	toRead := v.manager.Node.Volume.CopyBytes(v.manager.Disk.Stat(v.diskFile()).Allocated)
	endTurn, err := v.manager.diskSaveTurns.take(ctx, toRead)
	if err != nil {
		return false, err
	}
	defer endTurn()
	if err := s.follow(); err != nil {
		return false, err
	}
	needed := toRead
	if !s.follower.Whole() {
		needed = min(needed, deltaClaim)
	}
	release, err := v.manager.claimSpace(needed)
	if err != nil {
		v.dropFollower() // the guests need its space
		return false, err
	}
	*releaseSpace = release

	last, err := s.pass(ctx)
	if s.stamp = last.stamp; err != nil || last.stamp != 0 && s.onlyThawed() {
		return false, err
	}
	if !s.running {
		return true, nil
	}
	// Each pass has only what was written during the one before. Where a pass reads all data, one more is seldom worth it.
	for passes := 1; passes < maxPasses && last.took > shortPass && (toRead == 0 || s.affordableAt(last.took).After(time.Now())); passes++ {
		before := last
		if last, err = s.pass(ctx); err != nil {
			return false, err
		} else if last.took > before.took*3/4 {
			break
		}
	}
	return true, s.finish(ctx, last)
}

// flush says whether the guest wrote out its page cache in time. A flush cannot be called off, so a
// guest that never finishes one is not asked again: each would keep one more of its agent's threads.
func (s *diskSave) flush(ctx context.Context) bool {
	v := s.vm
	ctx, cancel := context.WithTimeout(ctx, s.flushWait())
	defer cancel()
	for asked := false; ctx.Err() == nil; {
		if s.flushing == nil {
			answer := make(chan error, 1)
			s.flushing, asked = answer, true
			call, cancel := v.WhileAlive(s.life, v.manager.Node.Settings.TimeLimit(v.Shape))
			go func() {
				defer cancel()
				answer <- v.Agent.Sync(call)
			}()
		}
		select {
		case err := <-s.flushing:
			if s.flushing = nil; err == nil && asked {
				return true
			} else if err != nil {
				syncutil.Sleep(ctx, flushCheckInterval)
			}
		case <-ctx.Done():
		}
	}
	return false
}

// flushWait leaves most of the interval's last quarter for the upload.
func (s *diskSave) flushWait() time.Duration {
	return max(min(s.interval/6, s.vm.manager.Node.Settings.FlushWait), 2*s.vm.manager.quickFlush)
}

// follow starts a new copy if there is none, or if it holds only the changes since a snapshot that is no longer the parent.
func (s *diskSave) follow() error {
	if s.follower != nil && (s.follower.Whole() || s.base == s.request.Parent) {
		return nil
	}
	disk := s.vm.manager.Disk
	s.follower, s.base = nil, ""
	if err := errors.Join(disk.RemoveAll(s.request.Dir), disk.MkdirAll(s.request.Dir)); err != nil {
		return err
	}
	s.follower = disk.Follow(s.request.Disk, s.vm.diskFile())
	return nil
}

// pass brings the copy up to date while the guest runs.
func (s *diskSave) pass(ctx context.Context) (pass, error) {
	if err := s.follower.Prepare(); err != nil {
		return pass{}, err
	}
	stamp := s.vm.diskModified()
	if age := time.Since(time.Unix(0, stamp)); age < stampGrain && !syncutil.Sleep(ctx, min(stampGrain, stampGrain-age)) {
		return pass{}, ctx.Err()
	}
	began := time.Now()
	err := s.catchUp(ctx)
	if s.vm.diskModified() != stamp {
		stamp = 0
	}
	return pass{time.Since(began), stamp}, err
}

func (s *diskSave) catchUp(ctx context.Context) (err error) {
	if s.request.DiskOverlay, err = s.vm.diskOverlay(); err != nil {
		return err
	}
	return s.follower.CatchUp(ctx, ownOf(s.request.DiskOverlay))
}

// onlyThawed says that nothing has changed since the parent but the disk's first block. Each thaw writes
// the superblock there, which must not call for another save. Any change to a file also passes through the journal.
func (s *diskSave) onlyThawed() bool {
	return s.base != "" && s.base == s.request.Parent && len(sparse.Subtract(s.follower.Changed(), []sparse.Range{{Length: snapshot.BlockSize}})) == 0
}

// finish makes the copy exact, in the best way that the guest and the time allow.
//
// A frozen disk has all that programs have written. Any other is as after a power cut: the
// file system recovers, but files that were being written without fsync may be empty.
func (s *diskSave) finish(ctx context.Context, last pass) (err error) {
	if s.stamp = last.stamp; last.stamp != 0 && !s.result.Flushed {
		return nil
	}
	affordableAt := s.affordableAt(last.took)
	affordable := !affordableAt.After(time.Now())
	if s.result.Flushed && (last.took > longHold || !affordable && last.took*maxHeldShare > s.interval/2) {
		if exact, err := s.copyUnheld(ctx, last); exact || err != nil {
			return err
		}
	}
	if !affordable {
		s.result.RetryAt = time.Now().Add(min(time.Until(affordableAt), s.interval))
		return errPutOff
	}
	if s.result.Flushed {
		if err := s.follower.Prepare(); err != nil {
			return err
		}
		s.stamp = 0 // the thaw changes it
		if err := s.whileFrozen(ctx, last.took, s.catchUp); !errors.Is(err, errNotFrozen) {
			s.forfeit()
			return err
		}
		// The guest may have written much meanwhile.
		if last, err = s.pass(ctx); err != nil {
			return err
		}
	}
	if s.stamp = last.stamp; last.stamp != 0 {
		return nil
	}
	if err = s.copyPaused(ctx, last); errors.Is(err, errLongPause) {
		s.result.RetryAt = time.Now().Add(s.interval / 6)
	}
	return err
}

// copyUnheld freezes the disk for an instant, and then makes a pass while the guest
// runs. That is as good as a held pass, if the guest happens to write nothing meanwhile.
func (s *diskSave) copyUnheld(ctx context.Context, last pass) (exact bool, err error) {
	began, paidBefore := time.Now(), s.paidUntil
	if began.Before(s.paidUntil) || began.Before(s.unheldAt) {
		return false, nil
	}
	if s.whileFrozen(ctx, 0, func(context.Context) error { return nil }) == nil {
		last, err = s.pass(ctx)
	}
	if s.stamp = last.stamp; last.stamp == 0 {
		// Tries that fail may use only half of the allowance, so that the rest adds up to a held pass.
		s.unheldAt = began.Add(2 * s.paidUntil.Sub(paidBefore))
	}
	return last.stamp != 0, err
}

// copyPaused makes the last pass of a guest that does not freeze its disk.
func (s *diskSave) copyPaused(ctx context.Context, last pass) error {
	limit := maxPause
	if s.follower.ReadsData() {
		limit = holdLimit(last.took)
	} else if last.took > 2*maxPause {
		return errLongPause // it is not worth a try
	}
	if err := s.follower.Prepare(); err != nil {
		return err
	}
	return s.whilePaused(ctx, limit, func(ctx context.Context) error {
		defer func() { s.stamp = s.vm.diskStamp() }()
		return s.catchUp(ctx)
	})
}
