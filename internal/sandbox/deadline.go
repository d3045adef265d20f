package sandbox

import (
	"cmp"
	"time"
)

const (
	// MaxTimeout bounds how far ahead a deadline may be set.
	MaxTimeout = 365 * 24 * time.Hour
	// unclaimedWake is how long a sandbox runs for a caller who gave up waiting, and may try again.
	unclaimedWake = time.Minute
)

// OnTimeout is the action that the sandbox's owner chose.
func (d *Deadline) OnTimeout() Action { return cmp.Or(d.Deferred, d.Action) }

// SetTimeout moves the deadline of a sandbox that is heading for Running to
// timeout from now, or from when its VM starts. One that had none is deleted then.
func (s *Sandbox) SetTimeout(timeout time.Duration, now time.Time) {
	next := Deadline{At: now.Add(timeout), Length: timeout, Action: Delete}
	if s.Deadline != nil {
		next.Action = s.Deadline.OnTimeout()
	}
	switch {
	case !s.HasVM():
		next.At = time.Time{}
	case s.Deadline != nil && s.Deadline.Deferred == "" && s.Head() == nil:
		// A wake by traffic should get the time that the sandbox started with.
		next.Length = s.Deadline.Length
	}
	s.Deadline, s.UpdatedAt = &next, now
}

// Claim sets a sandbox on its way to running for at least timeout, and returns
// the id of the operation to wait for, or "". reboot discards saved memory.
func (s *Sandbox) Claim(timeout time.Duration, reboot bool, requestID string, now time.Time) (operationID string, err error) {
	var actions []Action
	switch heading := s.Heading(); {
	case heading == Paused && reboot:
		actions = []Action{Stop, Start}
	case heading == Stopped, heading == Suspended && reboot:
		actions = []Action{Start}
	case heading != Running:
		actions = []Action{Wake}
	case s.State != Running:
		operationID = s.LastOperation
	}
	for _, action := range actions {
		if operationID, err = s.Enqueue(Operation{Action: action, RequestID: requestID}, now); err != nil {
			return "", err
		}
	}
	if d := s.Deadline; d != nil && (operationID != "" || d.Deferred != "" || d.At.Before(now.Add(timeout))) {
		s.SetTimeout(timeout, now)
	}
	return operationID, nil
}

// Unclaim undoes Claim for a caller who could not wait for its operation, and
// says whether that was still unfinished. A wake that a host has begun goes on,
// so that a retry finds it done; but the sandbox soon sleeps again, lest its
// deadline delete what its owner believes to be paused.
func (s *Sandbox) Unclaim(operationID string, now time.Time) bool {
	op := s.Operation(operationID)
	switch {
	case op == nil:
		return false
	case op.Action != Wake && op.Action != Start:
	case op == s.Head() && !s.Placed():
		s.Expire(Errorf(CodeCapacityUnavailable, "no host had room before the caller gave up"), now)
	case s.Deadline != nil:
		s.Deadline = &Deadline{At: now.Add(unclaimedWake), Length: unclaimedWake, Action: Suspend, Deferred: s.Deadline.OnTimeout()}
	}
	return true
}
