package sandbox

import "time"

// Result is what a host learned while it did an operation's work.
type Result struct {
	// Saved is the snapshot that a suspend, stop or capture put in S3.
	Saved *Saved
	// Parent and VMM describe a VM that was started.
	Parent string
	VMM    string
}

// Succeed gives the head of the line its effect.
func (s *Sandbox) Succeed(result Result, now time.Time) {
	head := s.Head()
	work, _ := s.Plan(*head)
	was := s.State
	switch work {
	case WorkRestore, WorkBoot:
		if work == WorkBoot && was == Suspended {
			s.Boot++
		}
		s.State, s.Failure, s.Parent, s.VMM = Running, nil, result.Parent, result.VMM
		s.startClock(now)
	case WorkPause:
		s.State = Paused
	case WorkResume:
		s.State = Running
		s.Touch(now)
	case WorkSuspend:
		s.leaveHost(now)
		s.State, s.Saved = Suspended, result.Saved
	case WorkStop:
		s.leaveHost(now)
		s.State, s.Saved = Stopped, result.Saved.WithoutMemory()
		s.Boot++
	case WorkCapture:
		s.captured(head, result.Saved)
	case WorkUpdate:
		s.apply(head.Patch, now)
	case WorkRollback:
		s.leaveHost(now)
		s.State, s.Saved, s.Failure, s.Shape = head.Target.restingState(), head.Target, nil, head.Target.Shape
		s.Boot++
	case WorkDelete:
		s.leaveHost(now)
		s.Retired = append(s.Retired, s.Retained...)
		*s = Sandbox{
			ID: s.ID, Org: s.Org, State: Deleted, Epoch: s.Epoch + 1, Boot: s.Boot + 1, CreatedAt: s.CreatedAt, E2B: s.E2B,
			Line: s.Line, LastEndedAt: s.LastEndedAt, LastSeq: s.LastSeq, LastOperation: s.LastOperation, Finished: s.Finished, Retired: s.Retired,
		}
	}
	if work == WorkRollback && head.Restart || work == WorkSuspend && head.Action == Migrate && was == Running {
		head.Relaunch, head.WaitingSince, s.UpdatedAt = true, time.Time{}, now
		head.enter(OpQueued, "requeued", now)
		return
	}
	s.end(OpSucceeded, nil, now)
}

func (s *Sandbox) captured(op *Operation, saved *Saved) {
	if s.HasVM() {
		s.Saved, s.Parent = saved, saved.Manifest
	}
	ready := *op.Snapshot
	ready.State, ready.Saved = SnapshotReady, saved
	if ready.DiskOnly {
		ready.Saved = saved.WithoutMemory()
	}
	op.Snapshot = &ready
}

func (s *Sandbox) apply(patch *Patch, now time.Time) {
	if patch.Metadata != nil {
		s.Metadata = *patch.Metadata
	}
	if patch.Shape != nil {
		s.Shape, s.Requested = patch.Shape.Or(s.Shape), patch.Shape.Or(s.Requested)
		if s.State == Stopped {
			resized := *s.Saved
			resized.Shape = s.Shape
			s.Saved = &resized
		}
	}
	if patch.SetNetwork {
		s.Network = patch.Network
	}
	if patch.SetIdle {
		s.Idle = patch.Idle
		s.Touch(now)
	}
	if patch.SetPeriodic {
		s.Periodic, s.LastPeriodic = patch.Periodic, now
	}
}

// Crash records that the VM ended by itself. saved is its disk, if that could be kept.
func (s *Sandbox) Crash(cause *Error, saved *Saved, now time.Time) {
	s.leaveHost(now)
	s.State, s.Failure = Failed, cause
	s.Boot++
	if saved != nil {
		s.Saved = saved
	}
	s.failUnderWay(cause, now)
}

// LoseHost records that Host's lease has lapsed.
func (s *Sandbox) LoseHost(now time.Time) {
	if !s.HasVM() {
		s.HandBack(now)
		return
	}
	s.stopClock(now)
	s.WasPaused = s.State == Paused
	s.State, s.HostLost, s.UpdatedAt = Failed, true, now
	s.Touch(now) // only the host knew how lately it was used
	s.Failure = Errorf(CodeHostLost, "the sandbox's host stopped answering")
	s.failUnderWay(s.Failure, now)
}

// Readopt undoes LoseHost for a host that came back with the VM.
func (s *Sandbox) Readopt(now time.Time) {
	s.State, s.HostLost, s.Failure, s.UpdatedAt = Running, false, nil, now
	if s.WasPaused {
		s.State = Paused
	}
	s.startClock(now)
}

// failUnderWay ends what was asked of a VM that is gone. A restore or start
// among them was meant for newer state than is left, so it must not run either.
func (s *Sandbox) failUnderWay(cause *Error, now time.Time) {
	for head := s.Head(); head != nil; head = s.Head() {
		switch head.Action {
		case Delete:
			return
		case Rollback: // what follows it is meant for the state that it brings back
			head.enter(OpQueued, "requeued", now)
			return
		}
		s.end(OpFailed, cause, now)
	}
}
