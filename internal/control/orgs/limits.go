package orgs

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"time"

	"sandbar/internal/sandbox"
	"sandbar/internal/store"
	"sandbar/internal/syncutil"
)

// maxQuota keeps sums exact wherever JSON numbers are doubles.
const maxQuota = 1 << 53

// recountTime keeps the setting of a large organization's limits within the API's time.
const recountTime = 10 * time.Second

// SetLimits replaces an organization's limits. One below its use refuses only new use.
func (s *Service) SetLimits(ctx context.Context, id string, limits sandbox.Limits) (org *sandbox.Org, err error) {
	for quota, limit := range limits.Quotas {
		if limit < 0 || limit > maxQuota {
			return nil, sandbox.Invalid(string(quota), "must be from 0 to %d", maxQuota)
		}
	}
	if _, limited := limits.Quotas[sandbox.QuotaDisk]; limited {
		bounded, cancel := context.WithTimeout(ctx, recountTime)
		defer cancel()
		s.recountDisk(bounded, id)
	}
	err = s.store.Update(ctx, func(tx *store.Tx) (err error) {
		if org, err = store.Orgs.Get(ctx, tx, store.OrgKey(id), id); err == nil {
			store.SetLimits(tx, org, limits)
		}
		return err
	})
	return org, err
}

// recountDisk corrects an organization's use of disk_mib. If that fails, the limit is set all the same.
func (s *Service) recountDisk(ctx context.Context, org string) {
	err := s.store.RecountDisk(ctx, org, func() (mib int64, err error) {
		err = s.store.VisitSandboxes(ctx, org, func(each *sandbox.Sandbox) { mib += each.Holding()[sandbox.QuotaDisk] })
		return mib, err
	})
	if err != nil {
		slog.WarnContext(ctx, "cannot recount the disk in use; the next full collection will", "org_id", org, "error", err)
	}
}

// Limits reads an organization's limits.
func (s *Service) Limits(ctx context.Context, id string) (sandbox.Limits, error) {
	org, err := store.Orgs.Find(ctx, s.store, store.OrgKey(id))
	if org == nil { // the built-in templates have none
		return sandbox.Limits{}, err
	}
	return org.Limits, nil
}

// CheckStorage refuses an organization that is over its quota of stored bytes.
func (s *Service) CheckStorage(ctx context.Context, id string) error {
	org, err := store.Orgs.Find(ctx, s.store, store.OrgKey(id))
	if org == nil { // the built-in templates have none
		return err
	}
	return org.CheckStorage()
}

// NoteStored records how many bytes an organization keeps in S3.
func (s *Service) NoteStored(ctx context.Context, id string, bytes int64) error {
	return s.store.Update(ctx, func(tx *store.Tx) error {
		org, err := store.Orgs.Find(ctx, tx, store.OrgKey(id))
		if org != nil {
			org.StoredBytes, org.MeasuredAt = bytes, tx.Now
			store.Orgs.Put(tx, org)
		}
		return err
	})
}

// Usage reads what an organization's sandboxes and builds take now, and have taken.
func (s *Service) Usage(ctx context.Context, org string) (store.Usage, error) {
	if err := s.SettleBuilds(ctx, org); err != nil {
		return store.Usage{}, err
	}
	return s.store.Usage(ctx, org, time.Now())
}

// SettleBuilds stops counting the builds that a host of the first release has ended or handed back.
func (s *Service) SettleBuilds(ctx context.Context, org string) error {
	ledger, err := store.BuildLedgers.Find(ctx, s.store, store.BuildLedgerKey(org))
	if err != nil || ledger == nil {
		return err
	}
	maps.DeleteFunc(ledger.Charges, func(_ string, charge sandbox.BuildCharge) bool { return !charge.Held })
	return syncutil.ForEach(slices.AppendSeq(slices.Collect(maps.Keys(ledger.Charges)), maps.Keys(ledger.Conversions)), func(id string) error {
		return s.store.Update(ctx, func(tx *store.Tx) error {
			_, err := store.MendBuild(ctx, tx, org, id)
			return err
		})
	})
}
