package sandbox

import "time"

// Remains is what a host could save of a VM that ended by itself. At most one field is set.
type Remains struct {
	// Disk is all that the guest had flushed, and becomes the sandbox's state.
	Disk *Saved
	// TornDisk may be inconsistent after a power cut. It becomes a checkpoint, and
	// the last good state stays.
	TornDisk *Saved
}

// TornDiskLabel is the label of a checkpoint made from Remains.TornDisk.
const TornDiskLabel = "after-power-cut"

// Crash records that the VM ended by itself.
func (s *Sandbox) Crash(cause *Error, remains Remains, now time.Time) {
	s.WasPaused = s.State == Paused || s.HostLost && s.WasPaused
	s.leaveHost(now)
	s.State, s.Failure, s.DiskLost = Failed, cause, remains.Disk == nil
	s.Boot++
	if remains.Disk != nil {
		s.Saved = remains.Disk
	}
	if remains.TornDisk != nil {
		s.Salvaged = s.NewSnapshot(SnapshotCheckpoint, now)
		s.Salvaged.Label, s.Salvaged.DiskOnly, s.Salvaged.State, s.Salvaged.Saved = TornDiskLabel, true, SnapshotReady, remains.TornDisk
	}
	s.failUnderWay(cause, now)
}

// LostWork says that the sandbox has failed, and that Saved lacks what it did last.
func (s *Sandbox) LostWork() bool {
	if s.State != Failed || s.StartedAt.IsZero() {
		return false
	}
	// The first release does not set DiskLost, and erases it. There only a crash saved a running VM's
	// disk alone, but after a lost host such a disk is a background save.
	hostLost := s.Failure != nil && s.Failure.Code == CodeHostLost
	return s.DiskLost || hostLost || s.Saved == nil || !s.Saved.DiskOnly() || s.Saved.At.Before(s.StartedAt)
}

// LoseHost records that Host's lease has lapsed.
func (s *Sandbox) LoseHost(now time.Time) {
	if !s.HasVM() {
		s.HandBack(now)
		return
	}
	restart := s.wantsRestart(now)
	s.stopClock(now)
	s.WasPaused = s.State == Paused
	s.State, s.HostLost, s.DiskLost, s.UpdatedAt = Failed, true, true, now
	s.Touch(now) // only the host knew how lately it was used
	s.Failure = Errorf(CodeHostLost, "the sandbox's host stopped answering")
	if s.failUnderWay(s.Failure, now); restart && s.Head() == nil {
		start := Operation{Action: Start, DiscardMemory: true, By: ByRecovery, Why: "its host was lost, and its owner chose to have it started again"}
		_, _ = s.Enqueue(start, now) // an empty line has room
	}
}

// GiveUpHost stops counting a lost host's VM against quotas, and says whether
// that is news. The epoch stays, so should the host return after all, nothing is lost.
func (s *Sandbox) GiveUpHost(now time.Time) bool {
	if !s.HostLost {
		return false
	}
	s.GoneHost, s.Host, s.HostLost, s.UpdatedAt = s.Host, "", false, now
	return true
}

// ExpectHost undoes GiveUpHost for a host that has returned, and says whether there was one.
func (s *Sandbox) ExpectHost(now time.Time) bool {
	if s.GoneHost == "" {
		return false
	}
	s.Host, s.HostLost, s.GoneHost, s.UpdatedAt = s.GoneHost, true, "", now
	return true
}

// Readopt undoes LoseHost for a host that came back with the VM. That has the
// given shape, also if the sandbox was resized meanwhile.
func (s *Sandbox) Readopt(shape Shape, now time.Time) {
	s.State, s.HostLost, s.Failure, s.Shape, s.UpdatedAt = Running, false, nil, shape, now
	if s.WasPaused {
		s.State = Paused
	}
	s.startClock(now)
}

// FailToFlush ends the head of the line, which needed a flushed disk. A timer's
// stop becomes a suspend, which frees the host too and loses nothing.
func (s *Sandbox) FailToFlush(cause *Error, now time.Time) {
	byTimer := s.Head().By == ByTimer
	if s.Fail(cause, now); byTimer && s.Head() == nil {
		_, _ = s.Enqueue(Operation{Action: Suspend, By: ByTimer}, now) // an empty line has room
	}
}

// failUnderWay ends what was asked of a VM that is gone. A restore or start
// among them was meant for newer state than is left, so it must not run either.
func (s *Sandbox) failUnderWay(cause *Error, now time.Time) {
	for head := s.Head(); head != nil; head = s.Head() {
		switch {
		case head.Action == Delete, head.By == ByRecovery: // the latter is meant for whatever is left
			return
		case head.Action == Rollback: // what follows it is meant for the state that it brings back
			head.enter(OpQueued, "requeued", now)
			return
		}
		s.end(OpFailed, cause, now)
	}
}
