package collect

import (
	"context"
	"log/slog"

	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

// The phases in this file find the records to read. A full pass finds them all. Any other has the notes
// of followChanges, and looks only where an earlier release, which writes no such note, can add a pin.

func (s *step) markStale(key store.Key) { s.ledger.add(entry{Key: recordEntry(key), Stale: true}) }

// findNew marks the records of a set that is ordered by id: all of them, or those made since the last pass.
func (s *step) findNew(ctx context.Context, q store.Query, idPrefix string, keyOf func(string) store.Key) (err error) {
	if !s.Full {
		q.After = store.BeforeIDsAt(idPrefix, s.Since)
	}
	var ids []string
	ids, s.Cursor, err = s.store.StrideIDs(ctx, s.from(q))
	for _, id := range ids {
		s.markStale(keyOf(id))
	}
	return err
}

// findAll enters a set's records in a full pass's ledger, which has none of them yet.
func findAll[T any](ctx context.Context, s *step, kind *store.Kind[T], q store.Query, hold func(*T) holding) (err error) {
	if !s.Full {
		return nil
	}
	var records []*T
	records, s.Cursor, err = kind.Stride(ctx, s.store, s.from(q))
	for _, record := range records {
		s.enter(kind.Key(record), hold(record))
	}
	return err
}

func (s *step) enter(key store.Key, held holding) {
	e := &entry{Key: recordEntry(key)}
	if s.update(e, held); !e.gone {
		s.ledger.add(*e)
	}
}

// update makes a record's entry say what has just been read.
func (s *step) update(e *entry, held holding) {
	s.ledger.rename(e, held.namesFor(s.owner))
	e.Stale, e.At, e.gone = held.watched, held.expires, len(e.Names) == 0 && !held.watched
	for _, change := range held.also {
		s.ledger.add(change)
	}
}

func (s *step) findSandboxes(ctx context.Context) error {
	return s.findNew(ctx, store.SandboxesOf(s.owner), sandbox.SandboxPrefix, store.SandboxKey)
}

func (s *step) findSnapshots(ctx context.Context) error {
	if s.Full {
		return findAll(ctx, s, store.Snapshots, store.SnapshotsOf(s.owner), s.ofSnapshot)
	}
	return s.findNew(ctx, store.SnapshotsOf(s.owner), sandbox.SnapshotPrefix, func(id string) store.Key { return store.SnapshotKey(s.owner, id) })
}

func (s *step) findBootSnapshots(ctx context.Context) error {
	return findAll(ctx, s, store.BootSnapshots, store.BootSnapshotsOf(s.owner), s.ofBootSnapshot)
}

func (s *step) findCachedWork(ctx context.Context) error {
	return findAll(ctx, s, store.BuildCache, store.BuildCacheOf(s.owner), s.ofCachedWork)
}

func (s *step) findReleases(ctx context.Context) error {
	if !s.Full {
		return nil
	}
	templates, next, err := store.Templates.Stride(ctx, s.store, s.from(store.TemplatesOf(s.owner)))
	if err != nil {
		return err
	}
	releases, err := readAll(ctx, templates, func(ctx context.Context, template *sandbox.Template) ([]*sandbox.Release, error) {
		return store.Releases.List(ctx, s.store, store.ReleasesOf(s.owner, template.Name))
	})
	if err != nil {
		return err
	}
	for i, template := range templates {
		for _, release := range releases[i] {
			s.enter(store.Releases.Key(release), s.ofRelease(release))
			if err := s.retireIfUnused(ctx, template, release); err != nil {
				return err
			}
		}
	}
	s.Cursor = next
	return nil
}

// findPoolsAndBuilds finds them all in every pass, since they are few.
func (s *step) findPoolsAndBuilds(ctx context.Context) error {
	pools, err := store.WarmPools.List(ctx, s.store, store.AllWarmPools)
	if err != nil {
		return err
	}
	for _, pool := range pools {
		if pool.Image.Owner == s.owner {
			s.markStale(store.WarmPools.Key(pool))
		}
	}
	builds, err := s.store.Links(ctx, store.BuildsOf(s.owner))
	for _, id := range builds {
		s.markStale(store.BuildKey(id))
	}
	return err
}

// readRecords reads those that are marked, or have expired.
func (s *step) readRecords(ctx context.Context) error {
	now := s.Began.UnixNano()
	stale, rest, err := s.ledger.next(ctx, recordPrefix, s.Cursor, now, func(e *entry) bool { return e.due(s.owner) <= now })
	if err != nil {
		return err
	}
	held, err := readAll(ctx, stale, func(ctx context.Context, e *entry) (holding, error) { return s.readHolding(ctx, e.recordKey()) })
	if err != nil {
		return err
	}
	for i, e := range stale {
		s.update(e, held[i])
		s.Recount.HeldMiB += held[i].diskMiB
	}
	s.Cursor = rest
	return nil
}

// recountDisk uses that a full pass has read every sandbox.
func (s *step) recountDisk(ctx context.Context) error {
	if !s.Full || s.owner == sandbox.BuiltinOrg {
		return nil
	}
	if err := s.store.FinishRecount(ctx, s.owner, s.Recount); err != nil {
		slog.WarnContext(ctx, "cannot recount the disk in use; the next full collection will", "org_id", s.owner, "error", err)
	}
	return nil
}
