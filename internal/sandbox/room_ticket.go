package sandbox

import (
	"slices"
	"time"
)

// MaxTickets is how many of one organization's sandboxes and builds may wait for
// room. Simultaneous requests can overshoot it.
const MaxTickets = 1000

// RoomTicket is the place on the waiting list of a sandbox or a build that has no
// host. It says enough to tell which hosts could take the work, so the
// dispatcher does not read the records of work that must go on waiting.
type RoomTicket struct {
	Org string `json:"org"`
	// ID is the sandbox's or the build's.
	ID    string    `json:"id"`
	Shape Shape     `json:"shape"`
	Since time.Time `json:"since"`
	// Deadline is set for a build. A sandbox's follows from Since and the settings.
	Deadline time.Time `json:"deadline,omitzero"`
	// Memory is the kind of saved memory that the host must be able to restore, if any.
	Memory *Compat   `json:"memory,omitempty"`
	Needs  []Feature `json:"needs,omitempty"`
	// Prefers is a host that probably has the sandbox's snapshot in its cache.
	Prefers      string    `json:"prefers,omitempty"`
	RefusedBy    []string  `json:"refused_by,omitempty"`
	RefusedUntil time.Time `json:"refused_until,omitzero"`
}

// Ticket returns nil unless the sandbox waits for a host. s may be nil.
func (s *Sandbox) Ticket() *RoomTicket {
	if s == nil || s.Need() != NeedPlacement {
		return nil
	}
	head := s.Head()
	ticket := &RoomTicket{
		Org: s.Org, ID: s.ID, Shape: s.Shape, Since: head.WaitingSince, Needs: s.needs(),
		RefusedBy: head.RefusedBy, RefusedUntil: head.RefusedUntil,
	}
	if work, _ := s.Plan(*head); work == WorkRestore && s.Saved != nil {
		ticket.Memory = s.StartsFrom(*head).Memory
	}
	if head.Action != Migrate {
		ticket.Prefers = s.LastHost
	}
	return ticket
}

// TurnedAway says, of a sandbox that waited for a host before this change, that
// the wait has ended with none, and that more hosts would have helped.
func (s *Sandbox) TurnedAway() bool {
	return !s.Placed() && slices.ContainsFunc(s.Finished, func(op Operation) bool {
		return op.Error != nil && op.Error.Code != CodeIncompatibleSnapshot
	})
}

// Ticket returns nil unless the build has its turn and waits for a host. b may be nil.
func (b *Build) Ticket() *RoomTicket {
	if b == nil || b.State != BuildQueued || !b.HasTurn || b.Host != "" {
		return nil
	}
	return &RoomTicket{Org: b.Org, ID: b.ID, Shape: b.Shape, Since: b.CreatedAt, Deadline: b.Deadline, Needs: b.Needs()}
}

// Fits says whether the host could take the work now.
func (t *RoomTicket) Fits(host *Host, now time.Time) bool {
	if now.Before(t.RefusedUntil) && slices.Contains(t.RefusedBy, host.ID) {
		return false
	}
	return host.Reserved.Plus(t.Shape).Within(host.Capacity) && host.Open(now) && t.restoredBy(host) &&
		!slices.ContainsFunc(t.Needs, func(needed Feature) bool { return !slices.Contains(host.Features, needed) })
}

func (t *RoomTicket) restoredBy(host *Host) bool {
	return t.Memory == nil || slices.Contains(host.Compat, *t.Memory)
}
