package store

import (
	"context"

	"sandbar/internal/sandbox"
)

// diskChurn counts every MiB of disk that was taken or given back, so it only rises.
const diskChurn = "churn_disk_mib"

func (tx *Tx) noteDiskChurn(org string, before, after int64) {
	tx.usageChange(org)[diskChurn] += max(before-after, after-before)
}

// RecountDisk corrects an organization's use of the quota disk_mib. The first release
// does not count disk, so the counters lack what it started and keep what it ended.
// sumSandboxes reads all of the organization's sandboxes, and adds up their disk.
//
// Those reads are not of one instant. Their sum can be off by as much as changed
// meanwhile, so only a difference beyond that is corrected.
func (s *Store) RecountDisk(ctx context.Context, org string, sumSandboxes func() (int64, error)) error {
	known, err := Orgs.Find(ctx, s, OrgKey(org))
	if err != nil {
		return err
	}
	before, err := s.readCounters(ctx, org)
	if err != nil {
		return err
	}
	held, err := sumSandboxes()
	if err != nil || known == nil {
		return err
	}
	building, err := s.diskOfBuilds(ctx, org)
	if err != nil {
		return err
	}
	copying, err := s.diskOfCopies(ctx, org)
	if err != nil {
		return err
	}
	after, err := s.readCounters(ctx, org)
	if err != nil {
		return err
	}
	missing, doubt := held+building+copying-total(before, usedOf(sandbox.QuotaDisk)), total(after, diskChurn)-total(before, diskChurn)
	explained := max(-doubt, min(missing, doubt)) // the part that changes meanwhile could account for
	if missing -= explained; missing == 0 {
		return nil
	}
	return s.Update(ctx, func(tx *Tx) error {
		latest, err := Orgs.Find(ctx, tx, OrgKey(org))
		if latest == nil || latest.DiskRecounts != known.DiskRecounts {
			return err // another recount has made the same correction
		}
		latest.DiskRecounts++
		Orgs.Put(tx, latest)
		tx.countHeld(org, sandbox.Amounts{sandbox.QuotaDisk: missing}, 1)
		return nil
	})
}

func (s *Store) diskOfBuilds(ctx context.Context, org string) (mib int64, _ error) {
	ledger, err := BuildLedgers.Find(ctx, s, BuildLedgerKey(org))
	if ledger == nil {
		return 0, err
	}
	for _, charge := range ledger.Charges {
		mib += charge.HeldDiskMiB()
	}
	return mib, nil
}
