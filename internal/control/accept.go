package control

import (
	"context"
	"log/slog"
	"time"

	"sandbar/internal/auth"
	"sandbar/internal/control/placement"
	"sandbar/internal/queue"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
	"sandbar/internal/telemetry"
)

// Edit changes one of the caller's sandboxes, at most once for the request's
// key, and replays the result after that (see store.Once). change may enqueue
// operations and write other records. Whoever must act on the change is rung.
func Edit[T any](ctx context.Context, s *Service, req Request, id string, change func(*store.Tx, *sandbox.Sandbox) (T, error)) (T, error) {
	result, written, err := commit(ctx, s, req, func(tx *store.Tx) (result T, _ *sandbox.Sandbox, _ error) {
		record, err := store.GetSandbox(ctx, tx, req.Org, id)
		if err == nil {
			result, err = change(tx, record)
		}
		return result, record, err
	})
	if written != nil {
		s.announce(ctx, written)
	}
	return result, err
}

// commit moves on and writes the sandbox that change returns. It returns that
// sandbox too, unless the result is a replay. The caller must announce it.
func commit[T any](ctx context.Context, s *Service, req Request, change func(*store.Tx) (T, *sandbox.Sandbox, error)) (T, *sandbox.Sandbox, error) {
	var record *sandbox.Sandbox
	result, replayed, err := store.Once(ctx, s.Store, req.Key, func(tx *store.Tx) (result T, err error) {
		if result, record, err = change(tx); err != nil {
			return result, err
		}
		if record.AsksToStore(tx.Now) {
			if req.org != nil {
				err = req.org.CheckStorage()
			} else {
				err = s.Orgs.CheckStorage(ctx, record.Org)
			}
			if err != nil {
				return result, err
			}
		}
		tx.EnforceQuotas()
		traceNew(ctx, record, tx.Now)
		if record.Advance(tx.Now) == sandbox.NeedPlacement {
			if err := s.placeAtOnce(ctx, record, tx.Now); err != nil {
				return result, err
			}
		}
		store.Sandboxes.Put(tx, record)
		return result, nil
	})
	if err != nil || replayed {
		return result, nil, err
	}
	return result, record, nil
}

// placeAtOnce gives the head of the line a host if one is known to fit. Otherwise
// it is left to the dispatcher or, if it is new and too much waits already, refused.
func (s *Service) placeAtOnce(ctx context.Context, record *sandbox.Sandbox, now time.Time) error {
	hosts, _ := s.placer.Fleet.SomeWith(ctx, placement.AcceptFleetAge, record.LastHost) // without the list, the dispatcher places it
	if host := placement.Choose(s.placer.Eligible(ctx, hosts, record.Org, nil), record, now); host != nil {
		record.Place(host.ID, now)
	} else if record.Head().CreatedAt.Equal(now) {
		return s.placer.CheckBacklog(ctx, record.Ticket(), hosts)
	}
	return nil
}

// accept is commit for a change that ends in a new operation.
func (s *Service) accept(ctx context.Context, req Request, change func(*store.Tx) (Accepted, *sandbox.Sandbox, error)) (Accepted, error) {
	accepted, record, err := commit(ctx, s, req, change)
	auth.NoteTargets(ctx, accepted.SandboxID, accepted.OperationID, accepted.SnapshotID)
	for _, child := range accepted.Children {
		auth.NoteTargets(ctx, child.SandboxID)
	}
	telemetry.NoteSandbox(ctx, accepted.SandboxID)
	telemetry.NoteOperation(ctx, accepted.OperationID)
	if record == nil {
		return accepted, err
	}
	if op := record.Operation(accepted.OperationID); op != nil {
		slog.InfoContext(ctx, "operation accepted", "action", op.Action,
			"request_id", req.ID, "operation_id", op.ID, "sandbox_id", record.ID)
	}
	return s.announceAccepted(ctx, accepted, record, req.Waits), nil
}

// announceAccepted is announce, but leaves the host's doorbell to a caller who waits.
func (s *Service) announceAccepted(ctx context.Context, accepted Accepted, record *sandbox.Sandbox, waits bool) Accepted {
	op := record.Operation(accepted.OperationID)
	accepted.Written, accepted.HostNotTold = record, waits && record.Placed() && op != nil && !op.Done()
	if accepted.HostNotTold {
		s.announceForks(ctx, record)
	} else {
		s.announce(ctx, record)
	}
	return accepted
}

// submit accepts the operation that build makes for one of the caller's sandboxes.
func (s *Service) submit(ctx context.Context, req Request, id string, build func(*store.Tx, *sandbox.Sandbox) (sandbox.Operation, error)) (Accepted, error) {
	return s.accept(ctx, req, func(tx *store.Tx) (Accepted, *sandbox.Sandbox, error) {
		record, err := store.GetSandbox(ctx, tx, req.Org, id)
		if err != nil {
			return Accepted{}, nil, err
		}
		op, err := build(tx, record)
		if err != nil {
			return Accepted{}, nil, err
		}
		accepted, err := enqueue(req, record, op, tx.Now)
		return accepted, record, err
	})
}

func enqueue(req Request, record *sandbox.Sandbox, op sandbox.Operation, now time.Time) (accepted Accepted, err error) {
	op.RequestID, accepted.SandboxID = req.ID, record.ID
	if op.Action == sandbox.Checkpoint {
		accepted.SnapshotID = op.Snapshot.ID
	}
	accepted.OperationID, err = record.Enqueue(op, now)
	return accepted, err
}

// announce rings whoever must act on a sandbox that was just written.
func (s *Service) announce(ctx context.Context, record *sandbox.Sandbox) {
	switch {
	case record.Placed():
		s.RingHost(ctx, record)
	case record.Need() == sandbox.NeedPlacement && s.placer.Crowded(ctx, record.Ticket()):
		s.placer.CallRound(ctx)
	case record.Need() != sandbox.NeedNothing:
		s.placer.RingDispatcher(ctx, queue.Doorbell{Sandbox: record.ID}, 0)
	}
	s.announceForks(ctx, record)
}

func (s *Service) announceForks(ctx context.Context, record *sandbox.Sandbox) {
	for _, op := range record.Finished {
		s.placer.RingForSandboxes(ctx, op.Children)
	}
}

// RingHost sends the doorbell of a placed sandbox. It only logs a failure, since the reconciler rings again.
func (s *Service) RingHost(ctx context.Context, record *sandbox.Sandbox) {
	s.placer.RingHost(ctx, record.Host, queue.Doorbell{Sandbox: record.ID})
}
