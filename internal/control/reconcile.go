package control

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"sandbar/internal/control/placement"
	"sandbar/internal/queue"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
	"sandbar/internal/syncutil"
)

// duePerShard is the most records of one shard that a pass handles. It takes the oldest
// first, so the next pass begins with what this one left.
const duePerShard = 250

// Reconcile makes one pass over the records that are due. One that fails does
// not hold up the others, and passes may overlap.
func (s *Service) Reconcile(ctx context.Context) error {
	return s.ReconcileWith(ctx, s.Collector.Review)
}

// ReconcileWith is Reconcile for a caller that runs the collections itself, since they can
// take minutes. collect gets the key of each that is due, to pass to Collector.Review.
func (s *Service) ReconcileWith(ctx context.Context, collect func(context.Context, store.Key) error) error {
	due, err := s.Store.Due(ctx, time.Now(), duePerShard)
	if err != nil {
		return err
	}
	hosts, err := s.placer.Fleet.Hosts(ctx, placement.DispatchFleetAge)
	if err != nil {
		return err
	}
	s.Metrics.FleetLoad(hosts, time.Now())
	// In order of urgency, since a pass may run out of time.
	steps := []struct {
		kind   string
		review func(context.Context, store.Key) error
	}{
		{store.HostKey("").Kind(), s.reviewHost},
		{store.RoundsKey.Kind(), s.reviewRounds},
		{store.UnwrittenCopiesKey("", "").Kind(), s.finishCopies},
		{store.SandboxKey("").Kind(), s.reviewSandbox},
		{store.BuildKey("").Kind(), s.Catalog.ReviewBuild},
		{store.BuildLedgerKey("").Kind(), s.Catalog.ReviewBuildLedger},
		{store.SnapshotKey("", "").Kind(), s.reviewForkSnapshot},
		{store.CollectionKey("").Kind(), collect},
		{store.CollectionKey(sandbox.BuiltinOrg).Kind(), collect},
	}
	for _, step := range steps {
		keys := slices.DeleteFunc(slices.Clone(due), func(key store.Key) bool { return key.Kind() != step.kind })
		err = errors.Join(err, syncutil.ForEach(keys, func(key store.Key) error { return step.review(ctx, key) }))
	}
	return errors.Join(err, s.Catalog.ApplyPoolPolicies(ctx))
}

// revise writes a sandbox if change says that it changed, and rings whoever must act.
func (s *Service) revise(ctx context.Context, key store.Key, change func(*store.Tx, *sandbox.Sandbox) (bool, error)) error {
	var revised *sandbox.Sandbox
	var oldHost string
	err := s.Store.Update(ctx, func(tx *store.Tx) error {
		revised = nil
		record, err := store.Sandboxes.Find(ctx, tx, key)
		if err != nil || record == nil {
			return err
		}
		oldHost = record.Host
		if changed, err := change(tx, record); err != nil || !changed {
			return err
		}
		record.Advance(tx.Now)
		store.Sandboxes.Put(tx, record)
		revised = record
		return nil
	})
	if err != nil || revised == nil {
		return err
	}
	if oldHost != "" && oldHost != revised.Host {
		s.placer.RingHost(ctx, oldHost, queue.Doorbell{Sandbox: revised.ID}) // so that it undoes what it began
	}
	s.Metrics.Abandoned(revised)
	s.announce(ctx, revised)
	return nil
}

func (s *Service) reviewSandbox(ctx context.Context, key store.Key) error {
	return s.revise(ctx, key, func(tx *store.Tx, record *sandbox.Sandbox) (bool, error) {
		head, limit := record.Head(), s.Settings.TimeLimit(record.Shape)
		switch {
		case head == nil && record.Placed():
			return false, nil
		case head == nil:
			return record.FireTimer(record.Seen, tx.Now)
		case head.State == sandbox.OpRunning && tx.Now.Sub(head.StartedAt) >= limit:
			slog.WarnContext(ctx, "operation expired", "sandbox_id", record.ID, "operation_id", head.ID, "request_id", head.RequestID)
			record.Expire(sandbox.Errorf(sandbox.CodeOperationFailed, "the host did not finish the %s within %s", head.Action, limit), tx.Now)
			return true, nil
		case tx.Now.Sub(record.QuietSince()) < s.Settings.RingAgain:
			return false, nil
		}
		if record.Need() == sandbox.NeedPlacement {
			record.RungAt = tx.Now
			return true, store.MendTicket(ctx, tx, record)
		}
		// A cached list can send work to a host after it was declared lost.
		if _, err := loseIfHostLost(ctx, tx, record); err != nil {
			return false, err
		}
		record.RungAt = tx.Now
		return true, nil
	})
}

// reviewForkSnapshot deletes a fork's snapshot once no child waits for it.
func (s *Service) reviewForkSnapshot(ctx context.Context, key store.Key) error {
	return s.Store.Update(ctx, func(tx *store.Tx) error {
		found, err := store.Snapshots.Find(ctx, tx, key)
		if err != nil || found == nil || listed(found) || found.State == sandbox.SnapshotCreating {
			return err
		}
		// This read comes first: a copy that is written meanwhile is then seen in one place or the other.
		if len(found.Children) > 0 {
			if unwritten, err := store.UnwrittenCopies.Find(ctx, s.Store, store.UnwrittenCopiesKey(found.Org, found.Children[0])); err != nil || unwritten != nil {
				return err
			}
		}
		children, err := store.Sandboxes.FindAll(ctx, s.Store, found.Children, store.SandboxKey)
		if err == nil && !slices.ContainsFunc(children, func(child *sandbox.Sandbox) bool { return child.Source == found.ID }) {
			store.Snapshots.Delete(tx, key)
		}
		return err
	})
}
