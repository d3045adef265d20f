package sandbox

import (
	"slices"
	"time"
)

// Heading is the state that the sandbox will have if its whole line succeeds.
func (s *Sandbox) Heading() State {
	if len(s.Line) == 0 {
		return s.State
	}
	return s.AfterLine().State
}

// EvictedOnly says that the sandbox is suspended, or about to be, although neither
// its owner nor a timer asked for that.
func (s *Sandbox) EvictedOnly() bool { return s.AfterLine().Evicted }

// AfterLine predicts the sandbox's state, eviction and settings if its whole line
// succeeds. Its other fields mean nothing.
func (s *Sandbox) AfterLine() *Sandbox {
	future := &Sandbox{
		State: s.State, Evicted: s.Evicted, Saved: s.Saved, Shape: s.Shape, Requested: s.Requested,
		Metadata: s.Metadata, Network: s.Network, DiskSaves: s.DiskSaves, Timers: Timers{Idle: s.Idle}, Line: slices.Clone(s.Line),
	}
	for i := 0; i < len(future.Line) && future.State != Deleted; i++ {
		future.assume(future.Line[i])
	}
	return future
}

// assume is Succeed for a prediction.
func (s *Sandbox) assume(op Operation) {
	withMemory := &Saved{Memory: &Compat{}, Shape: s.Shape}
	work, _ := s.Plan(op)
	s.noteEviction(op, work)
	switch {
	case work == WorkNone:
	case work == WorkRestore, work == WorkBoot, work == WorkResume, work == WorkRollback && op.Restart, op.Action == Migrate && s.State == Running:
		s.State, s.Evicted = Running, false
	case work == WorkPause:
		s.State = Paused
	case work == WorkSuspend:
		s.State, s.Saved = Suspended, withMemory
	case work == WorkStop:
		s.State, s.Saved = Stopped, withMemory.WithoutMemory()
	case work == WorkCapture && (op.diskOnly() || s.State == Stopped):
		s.resolveRollbacks(op.Snapshot, withMemory.WithoutMemory())
	case work == WorkCapture:
		s.resolveRollbacks(op.Snapshot, withMemory)
	case work == WorkUpdate:
		s.apply(op.Patch, time.Time{})
	case work == WorkRollback:
		s.State, s.Saved, s.Shape = op.Target.restingState(), op.Target, op.Target.Shape
	case work == WorkDelete:
		s.State = Deleted
	}
}
