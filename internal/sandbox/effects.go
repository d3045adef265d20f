package sandbox

import "time"

// Result is what a host learned while it did an operation's work.
type Result struct {
	// Saved is the snapshot that a suspend, stop or capture put in S3.
	Saved *Saved
	// Parent, Origin and VMM describe a VM that was started.
	Parent string
	Origin string
	VMM    string
}

// Succeed gives the head of the line its effect.
func (s *Sandbox) Succeed(result Result, now time.Time) {
	head := s.Head()
	work, _ := s.Plan(*head)
	was := s.State
	s.noteEviction(*head, work)
	switch work {
	case WorkRestore, WorkBoot:
		if s.Saved = s.StartsFrom(*head); head.By == ByRecovery {
			s.noteRestart(now)
		}
		if work == WorkBoot && was == Suspended {
			s.Boot++
		}
		if work == WorkBoot && s.Saved != nil {
			s.Saved = s.Saved.WithoutMemory()
		}
		s.State, s.Failure, s.Parent, s.Origin, s.VMM = Running, nil, result.Parent, result.Origin, result.VMM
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
			ID: s.ID, Org: s.Org, State: Deleted, Epoch: s.Epoch + 1, Boot: s.Boot + 1, CreatedAt: s.CreatedAt, Traffic: s.Traffic,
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

// noteEviction sets Evicted for work that is about to take effect.
func (s *Sandbox) noteEviction(op Operation, work Work) {
	if work != WorkNone && work != WorkCapture && work != WorkUpdate {
		s.Evicted = work == WorkSuspend && s.State == Running && (op.By == ByHost || op.Action == Migrate)
	}
}

func (s *Sandbox) captured(op *Operation, saved *Saved) {
	if op.diskOnly() {
		saved = saved.WithoutMemory()
	}
	if s.HasVM() {
		s.Saved = saved
		// The next save of memory still builds on the last one that had any.
		if !saved.DiskOnly() {
			s.Parent = saved.Manifest
		}
	}
	ready := *op.Snapshot
	ready.State, ready.Saved = SnapshotReady, saved
	op.Snapshot = &ready
	s.resolveRollbacks(&ready, saved)
}

func (s *Sandbox) apply(patch *Patch, now time.Time) {
	if patch.Metadata != nil {
		s.Metadata = *patch.Metadata
	}
	if patch.Shape != nil {
		s.Shape, s.Requested = patch.Shape.Or(s.Shape), patch.Shape.Or(s.Requested)
		if !s.HasVM() && s.Saved != nil && s.Saved.DiskOnly() {
			s.Saved = s.Saved.Resized(s.Shape)
		}
	}
	if patch.DiskSaveInterval != nil {
		s.DiskSaves.Interval = *patch.DiskSaveInterval
	}
	if patch.Restart != nil {
		s.DiskSaves.Restart = *patch.Restart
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
