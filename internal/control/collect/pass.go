package collect

import (
	"context"
	"time"

	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

const (
	// ledgerFormat must rise when a ledger of the last release would be wrong for this one: if the
	// phases change, or records pin more than they did. A ledger of another format is not read.
	ledgerFormat = 1
	// fullEvery is how often an organization with a ledger gets a full pass all the same.
	fullEvery = 7 * 24 * time.Hour
)

// pass is all that one step hands to the next, and one pass to the next.
type pass struct {
	Format int
	Pages  []*page

	// Full says that the pass began with an empty ledger, and reads everything.
	Full bool
	// Began is before all of the pass's reads. It spares what was written, claimed or dropped after Cutoff.
	Began, Cutoff time.Time
	// Since is the previous pass's Cutoff. That pass saw everything that had its id by then.
	Since time.Time

	// Phase indexes phases. Stretch and Cursor say how far it has come.
	Phase, Stretch int
	Cursor         string
	Ended          bool

	// Doomed and Spent are deleted, in order, once the ledger that lists them is committed.
	Doomed []string
	Spent  []store.Key

	// Blocked says why the manifest or blob BlockedOn cannot be read. Nobody knows what it needs, so nothing may be deleted.
	Blocked, BlockedOn string
	// Leaks says that some counts will never fall to zero, so that the next pass must be full.
	Leaks bool

	Recount     store.Recount
	UploadBytes int64
	// LostUses says that a full listing has not come upon the record's Uses.
	LostUses bool
	Result   Collected

	Builtin builtinPass
}

// phase does a bounded part of its work at each call. It moves Cursor, and sets that to "" once it is done.
type phase struct {
	work func(*step, context.Context) error
	// deletes says that the phase relies on all counts being right.
	deletes bool
}

// The order matters. A pin can move between records while they are read, so the drops are read
// after all of them. And wherever deleting stops, no manifest outlasts what it names.
var phases = []phase{
	{work: (*step).followChanges},
	{work: (*step).listObjects},
	{work: (*step).readTenants},
	{work: (*step).findSnapshots},
	{work: (*step).findReleases},
	{work: (*step).findBootSnapshots},
	{work: (*step).findCachedWork},
	{work: (*step).findPoolsAndBuilds},
	{work: (*step).findSandboxes},
	{work: (*step).readRecords},
	{work: (*step).recountDisk},
	{work: (*step).pruneBootSnapshots},
	{work: (*step).spareDropped},
	{work: (*step).readManifests},
	{work: (*step).readBlobs},
	{work: (*step).doomManifests, deletes: true},
	{work: (*step).sweepBlobs, deletes: true},
	{work: (*step).doomPacks, deletes: true},
	{work: (*step).linkNames},
}

// begin starts the pass that follows s.pass, which may be nil.
func (s *step) begin(ctx context.Context, full bool) (err error) {
	last, now := s.pass, time.Now().Round(0)
	full = full || last == nil || last.Leaks || s.owner == sandbox.BuiltinOrg || now.Sub(s.record.FullAt) >= fullEvery
	s.pass = &pass{Format: ledgerFormat, Full: full, Began: now, Cutoff: now.Add(-s.settings.CollectGrace)}
	if s.owner == sandbox.BuiltinOrg {
		s.beginBuiltin(last)
	}
	if !full {
		s.Since = last.Cutoff
		return nil
	}
	s.ledger, s.LostUses = s.newLedger(nil), true
	s.Recount, err = s.store.BeginRecount(ctx, s.owner)
	return err
}

// advance does one part of the current phase.
func (s *step) advance(ctx context.Context) error {
	current := phases[s.Phase]
	if current.deletes && s.Blocked != "" {
		s.Cursor = ""
	} else if err := current.work(s, ctx); err != nil {
		return err
	}
	if s.Cursor != "" {
		return s.ledger.relieve(ctx)
	}
	s.Phase++
	s.Ended = s.Phase == len(phases)
	return s.ledger.settle(ctx)
}

// nextDue is when the work goes on after this step.
func (s *step) nextDue(now time.Time) time.Time {
	switch {
	case !s.Ended:
		return now
	case s.owner == sandbox.BuiltinOrg:
		return s.Began.Add(builtinEvery)
	case s.Blocked == "" && !s.Full && (s.Leaks || s.record.Ledger == ""):
		return now // only a full pass finds all that is left
	}
	return s.Began.Add(s.settings.CollectGrace)
}

// linkNames keeps short the look through recent snapshots that finding one by name needs.
func (s *step) linkNames(ctx context.Context) error {
	if s.Cursor = ""; s.ledger.weight() <= s.Limits.Small {
		return nil
	}
	more, err := s.store.LinkSnapshotNames(ctx, s.owner)
	if more {
		s.Cursor = "more"
	}
	return err
}
