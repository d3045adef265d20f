package store

import (
	"context"
	"time"

	"sandbar/internal/sandbox"
)

// BuildLedgerKey locates an organization's ledger.
func BuildLedgerKey(org string) Key { return Single("build-ledger", org) }

// BuildLedgers change in the same transaction as the usage counters, so each
// charge is added once and taken away once. One that lists a build is due at every pass.
var BuildLedgers = &Kind[sandbox.BuildLedger]{
	Name: "build ledger",
	Key:  func(l *sandbox.BuildLedger) Key { return BuildLedgerKey(l.Org) },
	Due: func(l *sandbox.BuildLedger) time.Time {
		if len(l.Charges)+len(l.Conversions) == 0 {
			return time.Time{}
		}
		return l.ReviewedAt
	},
}

// BuildLedger returns an organization's ledger, with the changes that tx has made to it.
func (tx *Tx) BuildLedger(ctx context.Context, org string) (*sandbox.BuildLedger, error) {
	if ledger := tx.ledgers[org]; ledger != nil {
		return ledger, nil
	}
	ledger, err := BuildLedgers.Find(ctx, tx, BuildLedgerKey(org))
	if err != nil {
		return nil, err
	}
	if ledger == nil {
		ledger = &sandbox.BuildLedger{Org: org, ReviewedAt: tx.Now}
	}
	if ledger.Charges == nil {
		ledger.Charges = map[string]sandbox.BuildCharge{}
	}
	if ledger.Conversions == nil {
		ledger.Conversions = map[string]sandbox.BuildCharge{}
	}
	tx.ledgers[org] = ledger
	return ledger, nil
}

// MendBuild makes the ledger, the usage and the waiting list agree with the build
// of that id, whichever release wrote it last. It returns the build, or nil.
func MendBuild(ctx context.Context, tx *Tx, org, id string) (*sandbox.Build, error) {
	build, err := Builds.Find(ctx, tx, BuildKey(id))
	if err == nil {
		err = tx.chargeBuild(ctx, org, id, build)
	}
	if err == nil {
		err = tx.mendTicket(ctx, BuildKey(id), roomTicketKey(org, id), build.Ticket())
	}
	return build, err
}

func deriveFromBuild(ctx context.Context, tx *Tx, before, after *sandbox.Build) error {
	tx.replaceTicket(before.Ticket(), after.Ticket())
	if before.Ticket() != nil && after.Ended() {
		tx.noteShortage(Shortage{Build: after.ID, Shape: after.Shape})
	}
	return tx.chargeBuild(ctx, after.Org, after.ID, after)
}

// chargeBuild replaces what the ledger has for a build, which is nil if its record has expired.
func (tx *Tx) chargeBuild(ctx context.Context, org, id string, build *sandbox.Build) error {
	ledger, err := tx.BuildLedger(ctx, org)
	if err != nil {
		return err
	}
	charges := ledger.Charges
	_, converts := ledger.Conversions[id]
	if converts = converts || build != nil && build.Converts(); converts {
		charges = ledger.Conversions
	}
	old, charge := charges[id], build.Charge()
	if charge == old {
		return nil
	}
	at := tx.Now
	if build != nil && build.Ended() {
		at = build.EndedAt
	}
	if charges[id] = charge; charge == (sandbox.BuildCharge{}) {
		delete(charges, id)
	}
	if converts {
		old.Held, charge.Held = false, false // see BuildLedger.Conversions
	}
	tx.countBuild(org, old, -1, at)
	tx.countBuild(org, charge, 1, at)
	tx.noteDiskChurn(org, old.HeldDiskMiB(), charge.HeldDiskMiB())
	BuildLedgers.Put(tx, ledger)
	tx.Hold(BuildKey(id))
	return nil
}

func (tx *Tx) countBuild(org string, charge sandbox.BuildCharge, sign int64, at time.Time) {
	if charge.Held {
		tx.countHeld(org, charge.Shape.Amounts(), sign)
	}
	if charge.Metered {
		tx.countRunning(org, charge.Shape, sign, at)
	}
}
