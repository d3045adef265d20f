package collect

import (
	"context"
	"fmt"

	"sandbar/internal/store"
)

// followChanges marks the records that have changed their pins, and retires the notes that are older than the grace.
func (s *step) followChanges(ctx context.Context) error {
	drops, err := s.nextDrops(ctx)
	for _, drop := range drops {
		if !drop.At.After(s.Cutoff) {
			s.Spent = append(s.Spent, store.Drops.Key(drop))
		}
		if s.Full {
			continue // it reads every record after this
		}
		if len(drop.Records) == 0 {
			return fmt.Errorf("%w: an earlier release has dropped a pin", errStartOver)
		}
		for _, key := range drop.Records {
			s.markStale(key)
		}
	}
	return err
}

// spareDropped comes after all reads of records: a pin that moved to one already read was dropped by another.
func (s *step) spareDropped(ctx context.Context) error {
	_, err := s.nextDrops(ctx)
	return err
}

// nextDrops reads the next of the Dropped records, and notes when their refs were dropped.
func (s *step) nextDrops(ctx context.Context) (drops []*store.Dropped, err error) {
	drops, s.Cursor, err = store.Drops.Stride(ctx, s.store, s.from(store.DropsOf(s.owner)))
	for _, drop := range drops {
		for _, ref := range drop.Refs {
			s.ledger.add(entry{Key: ref, At: drop.At.UnixNano()})
		}
	}
	return drops, err
}

// from returns the query for the next part of a set.
func (s *step) from(q store.Query) store.Query {
	q.After, q.Limit = max(q.After, s.Cursor), s.Limits.Batch
	return q
}
