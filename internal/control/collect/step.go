package collect

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"sandbar/internal/snapshot"
	"sandbar/internal/store"
	"sandbar/internal/syncutil"
)

const (
	// commitEvery bounds the work that a failure throws away.
	commitEvery = 30 * time.Second
	// readsAtOnce is high because a step spends most of its time waiting for first bytes.
	readsAtOnce = 64
	// dropsAtOnce is how many spent Dropped records one transaction removes.
	dropsAtOnce = 50
	// afterwards bounds what a step does once it has failed, or has ended blocked.
	afterwards = 10 * time.Second
)

var (
	// errStartOver means that the ledger cannot be trusted, and a full pass must make a new one.
	errStartOver = errors.New("a full pass is needed")
	errOvertaken = errors.New("another collector has taken over")
)

// step is one call's work on a pass. After any error it is thrown away, and the next begins from the last commit.
type step struct {
	*Collector
	*pass
	owner  string
	record *store.Collection
	ledger *ledger
	// litter says that the bucket may have parts of ledgers that the record does not name.
	litter bool
	// until is when it takes up no more work.
	until time.Time
	// mayBeLarge asks for the memory to hold more than Limits.Small.
	mayBeLarge func() bool
}

func (s *step) run(ctx context.Context) error {
	err := s.resume(ctx)
	if err == nil {
		err = s.work(ctx)
	}
	if errors.Is(err, errStartOver) {
		slog.InfoContext(ctx, "collecting in full", "org", s.owner, "reason", err)
		if err = s.begin(ctx, true); err == nil {
			err = s.work(ctx)
		}
	}
	if err == nil && s.Ended {
		err = errors.Join(s.orgs.NoteStored(ctx, s.owner, s.Result.KeptBytes), s.scheduleBuiltin(ctx))
	}
	if err == nil && s.litter {
		err = s.removeLitter(ctx, s.record, s.ledger.pages)
	}
	if err != nil {
		return err
	}
	return s.changeRecord(ctx, func(record *store.Collection, now time.Time) {
		record.DueAt, record.Cleared = s.nextDue(now), true
		record.Scheduled = record.DueAt
	})
}

// resume takes up the pass that is under way, or begins the next.
func (s *step) resume(ctx context.Context) error {
	if s.record.Ledger == "" {
		return s.begin(ctx, true)
	}
	s.litter = true
	stored := new(pass)
	if err := readPart(ctx, s.objects, s.record.Ledger, stored); err != nil {
		return err
	}
	if stored.Format != ledgerFormat {
		return fmt.Errorf("%w: the ledger has the format %d", errStartOver, stored.Format)
	}
	if s.pass, s.ledger = stored, s.newLedger(stored.Pages); s.record.Cleared {
		s.Doomed, s.Spent = nil, nil
	}
	if err := s.clear(ctx); err != nil || !s.Ended {
		return err
	}
	return s.begin(ctx, false)
}

func (s *step) work(ctx context.Context) error {
	for committed := time.Now(); ; {
		if err := s.advance(ctx); err != nil {
			return err
		}
		if s.Ended || !time.Now().Before(s.until) {
			return s.commit(ctx)
		}
		// An owner with no ledger may only now turn out to be large. It has one after this, and waits its turn.
		if s.ledger.weight()+s.ledger.changesWeight > s.Limits.Small && !s.mayBeLarge() {
			return s.commit(ctx)
		}
		if time.Since(committed) >= commitEvery || len(s.Doomed)+len(s.Spent) > s.Limits.Memory/8 {
			if err := s.commit(ctx); err != nil {
				return err
			}
			committed = time.Now()
		}
	}
}

// commit stores the ledger, points the record at it, and only then deletes what it
// dooms. So a step that another has overtaken deletes nothing on outdated grounds.
func (s *step) commit(ctx context.Context) (err error) {
	if err := s.ledger.settle(ctx); err != nil {
		return err
	}
	next := *s.record
	if s.Ended && s.Blocked == "" {
		if next.Uses, next.UsesSum, err = s.publishUses(ctx); err != nil {
			return err
		}
		if s.Full {
			next.FullAt = s.Began
		}
	}
	s.Result.KeptBytes, next.Ledger = s.ledger.bytes()+s.UploadBytes, ""
	if !s.Ended || s.ledger.weight() > s.Limits.Small || len(s.Builtin.Unused) > 0 {
		if s.Pages, err = s.ledger.write(ctx); err != nil {
			return err
		}
		if next.Ledger, err = writePart(ctx, s.objects, s.owner, s.pass); err != nil {
			return err
		}
	}
	s.litter = s.litter || s.ledger.written || next.Ledger != "" || next.Uses != s.record.Uses
	if err := s.changeRecord(ctx, func(record *store.Collection, _ time.Time) {
		record.Ledger, record.Cleared, record.FullAt, record.Uses, record.UsesSum = next.Ledger, false, next.FullAt, next.Uses, next.UsesSum
	}); err != nil {
		return err
	}
	return s.clear(ctx)
}

// changeRecord fails unless the record is still this step's.
func (s *step) changeRecord(ctx context.Context, change func(record *store.Collection, now time.Time)) error {
	var record *store.Collection
	err := s.store.Update(ctx, func(tx *store.Tx) (err error) {
		if record, err = s.ownRecord(ctx, tx); err == nil {
			change(record, tx.Now)
			store.Collections.Put(tx, record)
		}
		return err
	})
	if err == nil {
		s.record = record
	}
	return err
}

func (s *step) ownRecord(ctx context.Context, from store.Reader) (*store.Collection, error) {
	record, err := store.Collections.Find(ctx, from, store.CollectionKey(s.owner))
	if err == nil && (record == nil || record.Step != s.record.Step || !record.DueAt.Equal(record.Scheduled)) {
		return nil, errOvertaken
	}
	return record, err
}

// clear deletes what is doomed or spent. None of it can come back into use, so it may be done twice, or late.
func (s *step) clear(ctx context.Context) error {
	doomed, spent := s.Doomed, s.Spent
	s.Doomed, s.Spent = nil, nil
	if err := s.objects.Delete(ctx, doomed); err != nil {
		return err
	}
	return syncutil.ForEach(slices.Collect(slices.Chunk(spent, dropsAtOnce)), func(keys []store.Key) error {
		return s.store.Update(ctx, func(tx *store.Tx) error {
			for _, key := range keys {
				store.Drops.Discard(tx, key)
			}
			return nil
		})
	})
}

func (s *step) prefix(kind snapshot.Kind) string { return s.owner + "/" + string(kind) + "/" }

// readAll calls read for all items at once, and returns the results in their order.
func readAll[In, Out any](ctx context.Context, items []In, read func(context.Context, In) (Out, error)) ([]Out, error) {
	results := make([]Out, len(items))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(readsAtOnce)
	for i, item := range items {
		group.Go(func() (err error) {
			results[i], err = read(ctx, item)
			return err
		})
	}
	return results, group.Wait()
}
