// Package collect removes from S3 what no record needs any more. A pass over one owner's
// objects is made in steps, each of which fits in one call of a Lambda.
// docs/internals/collection.md has the argument for its safety.
package collect

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"sandbar/internal/control/orgs"
	"sandbar/internal/settings"
	"sandbar/internal/snapshot"
	"sandbar/internal/store"
)

// Objects holds what is collected; see snapshot.Store.
type Objects interface {
	Walk(ctx context.Context, prefix, after string, visit func(snapshot.Object) (more bool)) error
	Stat(ctx context.Context, name string) (snapshot.Object, error)
	Needs(ctx context.Context, ref string) ([]string, error)
	Delete(ctx context.Context, names []string) error
	SweepBlobs(ctx context.Context, owner string, choose func(context.Context, []snapshot.Object) ([]string, error)) error
	PutLedger(ctx context.Context, owner string, data []byte) (string, error)
	ReadLedger(ctx context.Context, name string) ([]byte, error)
}

// Limits size a step's work. All but Batch count the names in a ledger.
type Limits struct {
	// Small is the most for which no ledger is kept, so that every pass is full.
	Small int
	// Page is the most in one object of a ledger.
	Page int
	// Memory is the most that a step holds of pages, and again of changes to them.
	Memory int
	// Batch is how many records or manifests are read between two looks at the clock.
	Batch int
}

// DefaultLimits suit the reconciler's Lambda.
var DefaultLimits = Limits{Small: 4096, Page: 4096, Memory: 1 << 17, Batch: 256}

const (
	// largeAtOnce steps that hold more than Limits.Small fit in the reconciler's memory.
	largeAtOnce = 4
	// A step has its owner to itself for a lease: a grace, but within these bounds.
	minLease, maxLease = 30 * time.Second, 5 * time.Minute
)

// Collector is safe for concurrent use.
type Collector struct {
	// Limits may be changed before the first call.
	Limits Limits

	settings *settings.Service
	store    *store.Store
	objects  Objects
	orgs     *orgs.Service
	fleet    *store.Fleet

	large            *semaphore.Weighted
	builtinScheduled atomic.Bool
}

// New returns a Collector.
func New(set *settings.Service, table *store.Store, objects Objects, organizations *orgs.Service, fleet *store.Fleet) *Collector {
	return &Collector{
		Limits:   DefaultLimits,
		settings: set, store: table, objects: objects, orgs: organizations, fleet: fleet, large: semaphore.NewWeighted(largeAtOnce),
	}
}

// Collected is the result of a pass.
type Collected struct {
	// KeptBytes leaves out the snapshots that no record pins, which are kept only for the grace.
	KeptBytes, FreedBytes int64
}

// Review makes one step for the owner at key, if that is due. A step that fails
// is made again when its lease has run out, so it cannot hold up other owners.
func (c *Collector) Review(ctx context.Context, key store.Key) error {
	large := false
	defer func() {
		if large {
			c.large.Release(1)
		}
	}()
	mayBeLarge := func() bool {
		large = large || c.large.TryAcquire(1)
		return large
	}
	_, err := c.step(ctx, key, mayBeLarge, func(record *store.Collection, now time.Time) *store.Collection {
		if record == nil || record.DueAt.After(now) {
			return nil
		}
		if record.Ledger != "" && !mayBeLarge() {
			return nil // it is still due at the reconciler's next pass
		}
		return record
	})
	return err
}

// Collect makes a whole pass for an owner now, after finishing any that is under way.
func (c *Collector) Collect(ctx context.Context, owner string) (Collected, error) {
	for called := time.Now(); ; {
		made, err := c.step(ctx, store.CollectionKey(owner), func() bool { return true }, func(record *store.Collection, _ time.Time) *store.Collection {
			if record == nil {
				return &store.Collection{Org: owner}
			}
			return record
		})
		if err != nil {
			return Collected{}, err
		}
		if made.Ended && !made.Began.Before(called.Round(0)) {
			return made.Result, nil
		}
	}
}

// step takes the lease on the record that choose returns, if it returns one, and does the work.
func (c *Collector) step(ctx context.Context, key store.Key, mayBeLarge func() bool, choose func(*store.Collection, time.Time) *store.Collection) (*pass, error) {
	var record *store.Collection
	id, lease := rand.Text(), min(max(c.settings.CollectGrace, minLease), maxLease)
	err := c.store.Update(ctx, func(tx *store.Tx) (err error) {
		if record, err = store.Collections.Find(ctx, tx, key); err != nil || record != nil && record.Step == id {
			return err
		}
		if record = choose(record, tx.Now); record == nil {
			return nil
		}
		if !record.DueAt.Equal(record.Scheduled) {
			record.Ledger = "" // an earlier release has deleted objects and Dropped records that the ledger knows nothing of
		}
		record.Step, record.DueAt, record.Scheduled = id, tx.Now.Add(lease), tx.Now.Add(lease)
		store.Collections.Put(tx, record)
		return nil
	})
	if err != nil || record == nil {
		return nil, err
	}
	// The rest of the time is for the work in hand, and for recording it.
	budget := lease * 2 / 5
	if deadline, ok := ctx.Deadline(); ok {
		budget = min(budget, time.Until(deadline)/2)
	}
	s := &step{Collector: c, owner: record.Org, record: record, until: time.Now().Add(budget), mayBeLarge: mayBeLarge}
	if err := s.run(ctx); err != nil {
		s.tidyAfterFailure(ctx)
		return nil, fmt.Errorf("collect %s: %w", s.owner, err)
	}
	if s.Ended && s.Result.FreedBytes > 0 {
		slog.InfoContext(ctx, "collected", "org", s.owner, "full", s.Full, "freed_bytes", s.Result.FreedBytes, "kept_bytes", s.Result.KeptBytes)
	}
	if s.Ended && s.Blocked != "" {
		return nil, fmt.Errorf("collect %s: nothing deleted: %s", s.owner, s.whyBlocked(ctx))
	}
	return s.pass, nil
}
