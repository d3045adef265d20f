package store

import (
	"context"
	"encoding/json"
	"time"

	"sandbar/internal/sandbox"
)

// A transaction takes 100 items and 4 MB. A copy is three items, and the one that accepts a
// fork also has the parent's items, the idempotency record and up to 16 counters.
const (
	copiesAtOnce    = 20
	copyBytesAtOnce = 2 << 20
)

// UnwrittenCopiesOf selects an organization's forks that still have copies to write.
func UnwrittenCopiesOf(org string) Query { return Query{Partition: "unwritten-copies#" + org} }

// UnwrittenCopiesKey locates them by the id of the fork's first copy.
func UnwrittenCopiesKey(org, first string) Key { return Key{UnwrittenCopiesOf(org).Partition, first} }

// UnwrittenCopies count in the usage as their sandboxes will. They are due at once, in
// case the request that accepted them ends before it has written them all.
var UnwrittenCopies = &Kind[sandbox.Copies]{
	Name: "copies of a fork",
	Key:  func(c *sandbox.Copies) Key { return UnwrittenCopiesKey(c.Model.Org, c.First) },
	Due:  func(c *sandbox.Copies) time.Time { return c.Model.CreatedAt },
	Derive: func(_ context.Context, tx *Tx, before, after *sandbox.Copies) error {
		either := before
		if either == nil {
			either = after
		}
		org, was, is := either.Model.Org, before.Holding(), after.Holding()
		tx.countHeld(org, was, -1)
		tx.countHeld(org, is, 1)
		tx.noteDiskChurn(org, was[sandbox.QuotaDisk], is[sandbox.QuotaDisk])
		return nil
	},
}

// WriteCopies writes as many of the copies as fit in tx, and returns them. It keeps the
// rest for a later call. Unless copies is new, tx must have read it.
func WriteCopies(tx *Tx, copies *sandbox.Copies) ([]*sandbox.Sandbox, error) {
	model, err := json.Marshal(copies.Model)
	if err != nil {
		return nil, err
	}
	written := copies.Take(max(1, min(copiesAtOnce, copyBytesAtOnce/len(model))))
	for _, each := range written {
		Sandboxes.Put(tx, each)
	}
	if key := UnwrittenCopies.Key(copies); len(copies.Left) > 0 {
		UnwrittenCopies.Put(tx, copies)
	} else if tx.seen[key] != nil {
		UnwrittenCopies.Delete(tx, key)
	}
	return written, nil
}

func (s *Store) diskOfCopies(ctx context.Context, org string) (mib int64, _ error) {
	forks, err := UnwrittenCopies.List(ctx, s, UnwrittenCopiesOf(org))
	for _, copies := range forks {
		mib += copies.Holding()[sandbox.QuotaDisk]
	}
	return mib, err
}
