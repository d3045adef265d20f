//go:build linux

package agent

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"sandbar/internal/guest"
	"sandbar/internal/guest/wire"
)

// flushesBeforeFreeze is how often the agent flushes in the hope of a quick one.
const flushesBeforeFreeze = 3

// freezeDisk keeps the disk frozen until the host sends End. A host that
// hangs up, dies or hangs must not leave it so, and so the call's end thaws it too.
func freezeDisk(s *session, freeze guest.Freeze) (any, error) {
	machine := s.server.opts.Machine
	if !flushesQuickly(machine, freeze.FlushWithin) {
		return nil, fmt.Errorf("a flush takes over %s: %w", freeze.FlushWithin, guest.ErrExhausted)
	}
	// Writes wait from here on, and the host counts that time. The second reply says that the disk is frozen.
	if err := s.conn.SendMessage(wire.Reply, nil); err != nil {
		return nil, err
	}
	if err := machine.Freeze(); err != nil {
		return nil, err
	}
	thaw := sync.OnceValue(machine.Thaw)
	defer func() { _ = thaw() }()
	overdue := time.AfterFunc(freeze.Limit, s.abort)
	defer overdue.Stop()
	if err := s.conn.SendMessage(wire.Reply, nil); err != nil {
		return nil, err
	}
	if kind, _, err := s.conn.Receive(); err != nil || kind != wire.End {
		s.abort()
		return nil, errors.Join(err, guest.ErrProtocol)
	}
	// This fails if one of the guest's programs has thawed the disk, so that the host does not trust its copy.
	if err := thaw(); err != nil {
		return nil, err
	}
	return nil, s.conn.Send(wire.End)
}

// flushesQuickly leaves little for a freeze to write out, while programs can still write.
func flushesQuickly(machine Machine, limit time.Duration) bool {
	for range flushesBeforeFreeze {
		began := time.Now()
		if machine.Sync(); time.Since(began) <= limit {
			return true
		}
	}
	return false
}
