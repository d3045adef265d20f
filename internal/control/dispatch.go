package control

import (
	"context"
	"log/slog"
	"time"

	"sandbar/internal/control/placement"
	"sandbar/internal/queue"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

// Dispatch moves on a sandbox or a build that has work and no host, or makes a
// round of all that wait for room.
func (s *Service) Dispatch(ctx context.Context, bell queue.Doorbell) error {
	switch {
	case bell.Build != "":
		return s.Catalog.DispatchBuild(ctx, bell.Build, nil)
	case bell.Sandbox != "":
		return s.dispatchSandbox(ctx, bell.Sandbox, nil)
	}
	return s.dispatchRound(ctx, bell.Round)
}

// dispatchSandbox answers a round's offer or, if that is nil, the sandbox's own doorbell.
func (s *Service) dispatchSandbox(ctx context.Context, id string, offer *sandbox.Offer) error {
	record, err := s.advance(ctx, id, offer)
	if err != nil || record == nil {
		return err
	}
	s.announceForks(ctx, record)
	switch need := record.Need(); {
	case need == sandbox.NeedHost:
		ctx, span := traceDispatch(ctx, record.Head())
		defer span.End()
		s.RingHost(ctx, record)
	case record.AwaitedConversion() != "":
		return s.Catalog.StartConversions(ctx, record.Org)
	case need == sandbox.NeedDisk && offer != nil: // it takes too long for a round
		s.placer.RingDispatcher(ctx, queue.Doorbell{Sandbox: id}, 0)
	case need == sandbox.NeedDisk:
		return s.dropMemory(ctx, record)
	case need == sandbox.NeedPlacement && offer == nil:
		s.Metrics.Shortage(record)
		s.placer.Crowded(ctx, record.Ticket()) // so that this process knows the organization to be waiting
		s.placer.CallRound(ctx)
	}
	return nil
}

// advance writes what moveOn does. It returns nil if the sandbox is gone.
func (s *Service) advance(ctx context.Context, id string, offer *sandbox.Offer) (record *sandbox.Sandbox, err error) {
	err = s.Store.Update(ctx, func(tx *store.Tx) (err error) {
		if record, err = store.Sandboxes.Find(ctx, tx, store.SandboxKey(id)); err != nil || record == nil {
			return err
		}
		switch changed, err := s.moveOn(ctx, tx, record, offer); {
		case err != nil:
			return err
		case changed:
			store.Sandboxes.Put(tx, record)
		case offer != nil || record.Need() == sandbox.NeedPlacement:
			return store.MendTicket(ctx, tx, record)
		}
		return nil
	})
	if err == nil && record != nil {
		s.Metrics.Abandoned(record)
	}
	return record, err
}

// moveOn does all that can be done for a sandbox with no host, and says whether it changed.
func (s *Service) moveOn(ctx context.Context, tx *store.Tx, record *sandbox.Sandbox, offer *sandbox.Offer) (changed bool, err error) {
	for !record.Placed() && record.Head() != nil {
		waitingSince, finished := record.Head().WaitingSince, len(record.Finished)
		need := record.Advance(tx.Now)
		changed = changed || waitingSince.IsZero() || len(record.Finished) > finished
		moved := false
		switch {
		case need == sandbox.NeedSource && record.AwaitedConversion() != "":
			moved, err = s.takeImage(ctx, tx, record)
		case need == sandbox.NeedSource:
			moved, err = takeSource(ctx, tx, record)
		case need == sandbox.NeedPlacement:
			moved, err = s.placeOrFail(ctx, record, offer, tx.Now)
		}
		if err != nil || !moved {
			break
		}
		changed = true
	}
	return changed, err
}

// placeOrFail returns false if the head of the line goes on waiting.
func (s *Service) placeOrFail(ctx context.Context, record *sandbox.Sandbox, offer *sandbox.Offer, now time.Time) (bool, error) {
	pick := func(hosts []*sandbox.Host) *sandbox.Host {
		return placement.Choose(s.placer.Eligible(ctx, hosts, record.Org, offer), record, now)
	}
	hosts, err := s.placer.Fleet.SomeWith(ctx, placement.DispatchFleetAge, record.LastHost)
	host := pick(hosts)
	if err == nil && host == nil {
		if hosts, err = s.placer.Fleet.Hosts(ctx, placement.DispatchFleetAge); err == nil && placement.Incompatible(hosts, record, now) != nil {
			hosts, err = s.placer.Fleet.Hosts(ctx, 0) // a refusal must not rest on a cached list
		}
		host = pick(hosts)
	}
	if err != nil {
		return false, err
	}
	head, cause := record.Head(), placement.Incompatible(hosts, record, now)
	// One that was handed back ends too, or hosts that seem to have room could pass it round for ever.
	if cause == nil && now.Sub(head.WaitingSince) >= s.Settings.CapacityWait && (host == nil || len(head.RefusedBy) > 0) {
		cause = placement.OutOfTime(hosts, record, s.Settings.CapacityWait, now)
	}
	switch {
	case cause != nil:
		slog.WarnContext(ctx, "cannot place", "sandbox_id", record.ID, "operation_id", head.ID, "request_id", head.RequestID, "code", cause.Code)
		record.Fail(cause, now)
	case host != nil:
		record.Place(host.ID, now)
	default:
		return false, nil
	}
	return true, nil
}
