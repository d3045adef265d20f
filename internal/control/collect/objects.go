package collect

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"sandbar/internal/snapshot"
)

// reading is what a manifest or a blob needs, or why that cannot be told.
type reading struct {
	needs  []string
	stored snapshot.Object
	damage error
}

// readNeeds's error is only for a failure that may pass.
func (s *step) readNeeds(ctx context.Context, e *entry) (r reading, err error) {
	r.needs, err = s.objects.Needs(ctx, e.Key)
	// Blobs are named by their content, so only a full listing comes upon them.
	if _, kind := snapshot.KindOf(e.Key); err == nil && kind == snapshot.KindBlob && (!s.Full || !e.Listed) {
		r.stored, err = s.objects.Stat(ctx, e.Key)
	}
	_, damaged := errors.AsType[*snapshot.DamageError](err)
	if damaged || errors.Is(err, snapshot.ErrNewerVersion) || errors.Is(err, snapshot.ErrInvalid) {
		return reading{damage: err}, nil
	}
	slices.Sort(r.needs)
	r.needs = slices.Compact(r.needs)
	return r, err
}

// blockOn stops all deleting if an unreadable manifest or blob may still be wanted. One that is
// only absent and has no pin is not: its save has not ended, or it has been deleted already.
func (s *step) blockOn(e *entry, damage error) {
	if e.Count > 0 || e.spared(s.Cutoff) && !errors.Is(damage, snapshot.ErrMissing) && !errors.Is(damage, snapshot.ErrInvalid) {
		s.Blocked, s.BlockedOn = damage.Error(), e.Key
	}
}

// whyBlocked adds to Blocked a record that pins the object, if it finds one in time. It leaves the ledger as it is.
func (s *step) whyBlocked(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, afterwards)
	defer cancel()
	for _, p := range s.ledger.pages {
		copied := *p // so that what it loads does not stay in memory
		if p.First > recordPrefix && !strings.HasPrefix(p.First, recordPrefix) || copied.load(ctx, s.objects) != nil {
			break
		}
		for _, e := range copied.entries {
			if strings.HasPrefix(e.Key, recordPrefix) && slices.Contains(e.Names, s.BlockedOn) {
				key := e.recordKey()
				return fmt.Sprintf("%s (pinned by the record %s %s)", s.Blocked, key.Partition, key.Sort)
			}
		}
	}
	return s.Blocked
}

// readManifests passes on what has become of each manifest to the packs and blobs that it names.
// A pinned one adds to their counts. One that is only spared for now has them spared as long.
func (s *step) readManifests(ctx context.Context) error {
	stranger := func(e *entry) bool { return !s.Full && !e.Listed && !snapshot.InSeries(e.Key) }
	changed, rest, err := s.ledger.next(ctx, s.prefix(snapshot.KindManifest), s.Cursor, atOnce, func(e *entry) bool {
		return (e.Count > 0) != e.Counted || e.Count == 0 && (e.spared(s.Cutoff) && e.At > e.Spread || stranger(e))
	})
	if err != nil {
		return err
	}
	readings, err := readAll(ctx, changed, s.readNeeds)
	if err != nil {
		return err
	}
	for i, e := range changed {
		change := entry{At: e.At}
		if e.Count > 0 {
			change = entry{Count: 1}
		} else if e.Counted {
			change.Count = -1
		}
		if damage := readings[i].damage; damage != nil {
			if s.blockOn(e, damage); change.Count < 0 {
				// What it named stays counted until a full pass.
				e.Counted, s.Leaks = false, true
			}
			continue
		}
		if stranger(e) {
			return fmt.Errorf("%w: an earlier release has written %s", errStartOver, e.Key)
		}
		for _, change.Key = range readings[i].needs {
			s.ledger.add(change)
		}
		e.Counted, e.Spread = e.Count > 0, change.At
	}
	s.Cursor = rest
	return nil
}

// readBlobs counts the packs of the blobs that stay. The ledger keeps their names, since a blob can be replaced.
func (s *step) readBlobs(ctx context.Context) error {
	unread, rest, err := s.ledger.next(ctx, s.prefix(snapshot.KindBlob), s.Cursor, atOnce, func(e *entry) bool {
		return e.spared(s.Cutoff) && (e.Stale || !e.Counted)
	})
	if err != nil {
		return err
	}
	s.Cursor = rest
	return s.countBlobs(ctx, unread)
}

func (s *step) countBlobs(ctx context.Context, blobs []*entry) error {
	readings, err := readAll(ctx, blobs, s.readNeeds)
	if err != nil {
		return err
	}
	for i, e := range blobs {
		r := readings[i]
		if e.Stale = r.damage != nil; e.Stale {
			s.blockOn(e, r.damage)
			continue
		}
		s.ledger.rename(e, r.needs)
		if e.Counted = true; r.stored.Name != "" {
			e.Listed, e.Size = true, r.stored.Size
		}
	}
	return nil
}

// garbage returns the next batch of the objects of a kind that can go.
func (s *step) garbage(ctx context.Context, kind snapshot.Kind) (_ []*entry, rest string, _ error) {
	return s.ledger.next(ctx, s.prefix(kind), s.Cursor, atOnce, func(e *entry) bool { return !e.spared(s.Cutoff) && s.waitedFor(e.Key) })
}

func (s *step) forget(e *entry) {
	e.gone = true
	s.Result.FreedBytes += e.Size + e.StartSize
}

func (s *step) doomManifests(ctx context.Context) error {
	garbage, rest, err := s.garbage(ctx, snapshot.KindManifest)
	stretches := s.stretches()
	for _, e := range garbage {
		s.Doomed = append(s.Doomed, e.Key)
		// Deleting what is absent leaves a marker in a versioned bucket, which slows listings. But
		// a start list can be written long after its manifest, where no listing of new objects looks.
		start := snapshot.StartListOf(e.Key)
		looked := slices.ContainsFunc(stretches, func(in snapshot.Stretch) bool { return strings.HasPrefix(start, in.Prefix) && start > in.After })
		if e.HasStart || !looked {
			s.Doomed = append(s.Doomed, start)
		}
		s.forget(e)
	}
	s.Cursor = rest
	return err
}

func (s *step) doomPacks(ctx context.Context) error {
	garbage, rest, err := s.garbage(ctx, snapshot.KindPack)
	for _, e := range garbage {
		s.Doomed = append(s.Doomed, e.Key)
		s.forget(e)
	}
	s.Cursor = rest
	return err
}

// sweepBlobs deletes blobs at once, and not after a commit, because their names can come back into use.
func (s *step) sweepBlobs(ctx context.Context) error {
	garbage, rest, err := s.garbage(ctx, snapshot.KindBlob)
	if len(garbage) == 0 {
		s.Cursor = rest
		return err
	}
	if len(s.Doomed) > 0 { // the manifests that name them go first
		s.Cursor = garbage[0].Key
		return s.commit(ctx)
	}
	var claimed, unclaimed []*entry
	if err := s.objects.SweepBlobs(ctx, s.owner, func(ctx context.Context, claims []snapshot.Object) (names []string, _ error) {
		latest := map[string]int64{}
		for _, claim := range claims {
			blob, _ := claim.Claim()
			latest[blob] = max(latest[blob], claim.WrittenBy().UnixNano())
		}
		for _, e := range garbage {
			if e.At = max(e.At, latest[e.Key]); e.spared(s.Cutoff) {
				claimed = append(claimed, e)
			} else {
				unclaimed, names = append(unclaimed, e), append(names, e.Key)
			}
		}
		// A collector that has taken over may have removed claims that are newer than this pass's cut-off.
		_, err := s.ownRecord(ctx, s.store)
		return names, err
	}); err != nil {
		return err
	}
	for _, e := range unclaimed {
		s.ledger.rename(e, nil)
		s.forget(e)
	}
	s.Cursor = rest
	return s.countBlobs(ctx, claimed)
}
