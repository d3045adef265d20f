package dataplane

import (
	"context"
	"strconv"
	"time"

	"sandbar/internal/host/access"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

// applyWait bounds the wait for this host to read a change to a sandbox's ports.
const applyWait = 10 * time.Second

// Expose opens or closes a port. Call it after RouteRecord: the owner ends the
// port's connections if fewer callers are admitted now.
func (s *Service) Expose(ctx context.Context, record *sandbox.Sandbox, wanted sandbox.Exposure, key store.Idempotency) (sandbox.Exposure, error) {
	narrowed := false
	result, replayed, err := store.Once(ctx, s.store, key, func(tx *store.Tx) (sandbox.Exposure, error) {
		current, err := s.readForIngress(ctx, tx, record.Org, record.ID)
		if err != nil {
			return wanted, err
		}
		narrowed = wanted.Closed || current.Ingress.Port(wanted.Port).Public && !wanted.Public
		store.Sandboxes.Put(tx, current)
		return current.Ingress.Set(wanted, tx.Now)
	})
	if err != nil {
		return result, err
	}
	applied := s.applyIngress(ctx, record.ID, result.Port, func(e sandbox.Exposure) bool { return e.Generation >= result.Generation })
	if narrowed && !replayed {
		s.holds.end(portKey(record.ID, result.Port), portClosed(result.Port))
	}
	if !applied {
		return result, unavailable(access.ErrBusy, "the change is recorded, but the sandbox's host has not applied it yet")
	}
	return result, nil
}

func (s *Service) openForSession(ctx context.Context, tx *store.Tx, session *sandbox.Session) error {
	record, err := s.readForIngress(ctx, tx, session.Org, session.Sandbox)
	if err != nil {
		return err
	}
	if listed := record.Ingress.Port(session.Port); (listed.Port != 0 || record.PublicByDefault()) && !listed.Closed {
		return nil
	}
	wanted := sandbox.Exposure{Port: session.Port, Protocol: "http"}
	if session.Protocol == "tcp" {
		wanted.Protocol = "tcp"
	}
	if _, err := record.Ingress.Set(wanted, tx.Now); err != nil {
		return err
	}
	store.Sandboxes.Put(tx, record)
	return nil
}

// readForIngress refuses a sandbox that another host has begun to run, and would not hear of the change.
func (s *Service) readForIngress(ctx context.Context, tx *store.Tx, org, id string) (*sandbox.Sandbox, error) {
	record, err := store.GetSandbox(ctx, tx, org, id)
	if err == nil && record.Placed() && record.HasVM() && !s.owns(record) {
		return nil, unavailable(access.ErrNotHere, "the sandbox has just moved")
	}
	return record, err
}

// applyIngress waits until this host, if it runs the sandbox, sees a port as just written.
func (s *Service) applyIngress(ctx context.Context, id string, port int, applied func(sandbox.Exposure) bool) bool {
	if s.host == nil {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, applyWait)
	defer cancel()
	s.host.Ring(id)
	for {
		changed, stop := s.host.Changed(id)
		local, err := s.host.Acquire(id, "")
		done := err != nil // it reads the record before it serves again
		if !done {
			done = applied(local.Sandbox.Ingress.Port(port))
			local.Release()
		}
		waited := !done && sleep(ctx, recheck, changed)
		stop()
		if !waited {
			return done
		}
	}
}

func portKey(sandboxID string, port int) string { return sandboxID + ":" + strconv.Itoa(port) }

func portClosed(port int) error {
	return sandbox.Errorf(sandbox.CodeForbidden, "port %d is closed", port)
}
