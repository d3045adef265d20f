package sandbox

import (
	"slices"
	"time"
)

// Need is what must happen next for a sandbox's line to move.
type Need int

// The needs.
const (
	NeedNothing   Need = iota
	NeedSource         // the snapshot or the conversion that Source names
	NeedPlacement      // a host, from Place
	NeedHost           // work by Host, ending in Succeed, Fail or HandBack
	NeedDisk           // a snapshot of Saved's disk alone, to pass to Succeed
)

// Enqueue puts op at the end of the line and returns its id. A wake joins one
// that is last in line already.
func (s *Sandbox) Enqueue(op Operation, now time.Time) (string, error) {
	if s.State == Deleted {
		return "", NotFound("sandbox", s.ID)
	}
	if op.mayStartVM() && !op.Withdrawable {
		s.confirmWakes(now)
	}
	if n := len(s.Line); n > 0 && op.Action == s.Line[n-1].Action && (op.Action == Wake || op.Action == Delete) {
		return s.Line[n-1].ID, nil
	}
	if op.Action == Delete && !s.Placed() {
		// Nobody should wait for capacity only to be deleted.
		for s.Head() != nil {
			s.end(OpCanceled, Errorf(CodeConflict, "the sandbox was deleted first"), now)
		}
	}
	// A full line still takes its first delete.
	if len(s.Line) >= MaxLine && (op.Action != Delete || s.Doomed()) {
		return "", Errorf(CodeRateLimited, "the sandbox already has %d unfinished operations", MaxLine)
	}
	s.LastSeq++
	op.ID, op.Org, op.Sandbox, op.Seq, op.CreatedAt = NewID(OperationPrefix), s.Org, s.ID, s.LastSeq, now
	op.ToEarlier = op.Action == Restore
	op.Needs, op.Previous, s.LastOperation = s.featuresFor(op), s.LastOperation, op.ID
	op.enter(OpQueued, "created", now)
	s.Line, s.UpdatedAt = append(s.Line, op), now
	return op.ID, nil
}

// Advance finishes the operations at the head of the line that need no host,
// and says what the next one needs. Call it after every change to the line.
func (s *Sandbox) Advance(now time.Time) Need {
	for {
		head := s.Head()
		if head == nil {
			return NeedNothing
		}
		work, refusal := s.Plan(*head)
		switch {
		case refusal != nil:
			s.Fail(refusal, now)
		case work == WorkNone:
			s.end(OpSucceeded, nil, now)
		case s.Placed():
			if head.State == OpQueued {
				head.StartedAt = now
				head.enter(OpRunning, "claimed", now)
			}
			return NeedHost
		case work == WorkRestore || work == WorkBoot || s.dropsMemory(*head, work):
			if head.WaitingSince.IsZero() {
				head.WaitingSince = now
			}
			return s.Need()
		default:
			s.Succeed(Result{Saved: s.Saved}, now)
		}
	}
}

// Need is what Advance last returned.
func (s *Sandbox) Need() Need {
	switch {
	case s.Head() == nil:
		return NeedNothing
	case s.Placed():
		return NeedHost
	case s.Source != "":
		return NeedSource
	}
	if work, _ := s.Plan(*s.Head()); s.dropsMemory(*s.Head(), work) {
		return NeedDisk
	}
	return NeedPlacement
}

// Place gives the head of the line to a host.
func (s *Sandbox) Place(host string, now time.Time) {
	if s.HostLost || s.GoneHost != "" {
		s.Boot++ // the lost host can no longer bring its processes back
	}
	s.Host, s.HostLost, s.GoneHost, s.UpdatedAt = host, false, "", now
	s.Epoch++
	s.Advance(now)
}

const (
	// maxRefusals bounds Operation.RefusedBy.
	maxRefusals = 8
	// The pause before a host that has refused is asked again doubles with each refusal.
	// A host can seem to have room and refuse every time, as when a snapshot does not fit on its volume.
	firstRefusalPause = time.Second
	lastRefusalPause  = 30 * time.Second
)

// HandBack returns the head of the line, for which the host has no VM, to placement.
func (s *Sandbox) HandBack(now time.Time) {
	head := s.Head()
	head.RefusedBy = append(head.RefusedBy, s.Host)
	head.RefusedBy = head.RefusedBy[max(0, len(head.RefusedBy)-maxRefusals):]
	head.RefusedUntil = now.Add(min(firstRefusalPause<<(len(head.RefusedBy)-1), lastRefusalPause))
	head.enter(OpQueued, "requeued", now)
	s.leaveHost(now)
}

// Stall notes that the host will try the head of the line again.
func (s *Sandbox) Stall(now time.Time) {
	s.Head().enter(OpRunning, "error", now)
	s.UpdatedAt = now
}

// Fail ends the head of the line without its effect.
func (s *Sandbox) Fail(cause *Error, now time.Time) { s.abandon(OpFailed, cause, now) }

// Expire ends the head of the line because its deadline passed. A host that
// finishes it later finds that it is no longer the head, and undoes its work.
func (s *Sandbox) Expire(cause *Error, now time.Time) { s.abandon(OpExpired, cause, now) }

func (s *Sandbox) abandon(state OperationState, cause *Error, now time.Time) {
	if s.Placed() && !s.HasVM() {
		s.leaveHost(now)
	}
	if s.State == Creating {
		s.State, s.Failure, s.Source = Failed, cause, ""
	}
	s.end(state, cause, now)
}

// HasVM says whether the record stands for a VM on Host.
func (s *Sandbox) HasVM() bool { return s.State == Running || s.State == Paused }

func (s *Sandbox) end(state OperationState, cause *Error, now time.Time) {
	op := s.Line[0]
	// Writers' clocks differ, and each reads its own before the record.
	now = later(now, s.LastEndedAt)
	op.Error, op.Outcome, op.CompletedAt, op.Cap, s.LastEndedAt = cause, s.State, now, nil, now
	event := string(state)
	if state == OpSucceeded {
		event = "completed"
	}
	op.enter(state, event, now)
	if op.Snapshot != nil && cause != nil {
		failed := *op.Snapshot
		failed.State, failed.Failure = SnapshotFailed, cause.Message
		op.Snapshot = &failed
	}
	if op.Snapshot != nil && op.Snapshot.Kind == SnapshotPeriodic {
		s.retain(*op.Snapshot)
	}
	s.Finished = append(s.Finished, op)
	s.Line, s.UpdatedAt = slices.Clone(s.Line[1:]), now
}

func (s *Sandbox) leaveHost(now time.Time) {
	if s.Host == "" && s.GoneHost == "" {
		return
	}
	if s.HasVM() {
		s.LastHost = s.Host
	}
	if s.HostLost || s.GoneHost != "" {
		s.Boot++
	}
	s.stopClock(now)
	s.Host, s.HostLost, s.GoneHost, s.Parent, s.Origin, s.UpdatedAt = "", false, "", "", "", now
	s.Epoch++
}

// Operation finds an operation that is in line, or that this change finished.
func (s *Sandbox) Operation(id string) *Operation {
	for _, ops := range [][]Operation{s.Finished, s.Line} {
		if i := slices.IndexFunc(ops, func(op Operation) bool { return op.ID == id }); i >= 0 {
			return &ops[i]
		}
	}
	return nil
}
