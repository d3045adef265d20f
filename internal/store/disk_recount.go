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
	recount, err := s.BeginRecount(ctx, org)
	if err == nil {
		recount.HeldMiB, err = sumSandboxes()
	}
	if err != nil {
		return err
	}
	return s.FinishRecount(ctx, org, recount)
}

// Recount is a RecountDisk that is under way, for a caller that takes several calls to read the sandboxes.
type Recount struct {
	// HeldMiB is the caller's to add up.
	HeldMiB int64
	// The others are as they were at the start.
	UsedMiB, ChurnMiB, Recounts int64
}

// BeginRecount comes before the first read of a sandbox or of a link to one.
func (s *Store) BeginRecount(ctx context.Context, org string) (Recount, error) {
	known, err := Orgs.Find(ctx, s, OrgKey(org))
	if known == nil {
		return Recount{}, err
	}
	before, err := s.readCounters(ctx, org)
	return Recount{UsedMiB: total(before, usedOf(sandbox.QuotaDisk)), ChurnMiB: total(before, diskChurn), Recounts: known.DiskRecounts}, err
}

// FinishRecount makes the correction, and makes it only once if it is called again.
func (s *Store) FinishRecount(ctx context.Context, org string, recount Recount) error {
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
	missing, doubt := recount.HeldMiB+building+copying-recount.UsedMiB, total(after, diskChurn)-recount.ChurnMiB
	explained := max(-doubt, min(missing, doubt)) // the part that changes meanwhile could account for
	if missing -= explained; missing == 0 {
		return nil
	}
	return s.Update(ctx, func(tx *Tx) error {
		latest, err := Orgs.Find(ctx, tx, OrgKey(org))
		if latest == nil || latest.DiskRecounts != recount.Recounts {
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
