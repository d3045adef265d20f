package collect_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"sandbar/internal/sandbox"
	"sandbar/internal/snapshot"
	"sandbar/internal/store"
)

func TestAStepThatFillsTheDiskLeavesTheLedgerAsItWas(t *testing.T) {
	inWorld(t, func(w writer, base sandbox.Image) {
		w.suspended(base)
		before := must(snapshot.List(w.ctx, w.bucket, org+"/ledger/"))
		var puts atomic.Int32
		err := w.review(func(_ context.Context, c *call, do func() error) error {
			if c.name == "put object" && puts.Add(1) > 1 {
				return syscall.ENOSPC
			}
			return do()
		}, org)
		if after := must(snapshot.List(w.ctx, w.bucket, org+"/ledger/")); err == nil || !slices.Equal(before, after) {
			w.t.Errorf("it ended with %v, and made %v of %v", err, after, before)
		}
	})
}

// markedBucket has a minute's worth of delete markers after each manifest.
type markedBucket struct{ snapshot.Bucket }

func (m markedBucket) Walk(ctx context.Context, prefix, after string, visit func(snapshot.Object) bool) error {
	var stopped error
	err := m.Bucket.Walk(ctx, prefix, after, func(o snapshot.Object) bool {
		more := visit(o)
		if _, kind := snapshot.KindOf(o.Name); more && kind == snapshot.KindManifest {
			select {
			case <-time.After(time.Minute + time.Second):
			case <-ctx.Done():
				stopped = ctx.Err()
			}
		}
		return more && stopped == nil
	})
	if stopped != nil {
		return stopped
	}
	return err
}

func TestASlowListingGoesOnInTheNextStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 1).current()
		base, _ := w.publishBase(0)
		for range 8 {
			w.suspended(base)
		}
		unused := w.putPack(org)
		time.Sleep(2 * grace)
		fast := w.bucket
		w.bucket = markedBucket{fast}
		for range 5 {
			began := time.Now()
			if w.check(w.review(direct, org)); time.Since(began) > 2*time.Minute {
				t.Errorf("a step took %s of simulated time", time.Since(began))
			}
		}
		if w.bucket = fast; len(w.garbage(org)) > 0 || w.has(unused) {
			t.Errorf("%q stay", w.garbage(org))
		}
	})
}

func TestOnlyFourFirstPassesGrowLargeAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 1).current()
		var owners []string
		for i := range 6 {
			owner := fmt.Sprint("large_", i)
			owners = append(owners, owner)
			w.update(func(tx *store.Tx) { store.Collections.Put(tx, &store.Collection{Org: owner, DueAt: tx.Now}) })
			for range 2 * w.limits.Small {
				w.putPack(owner)
			}
		}
		collector := w.collector(func(_ context.Context, c *call, do func() error) error {
			if strings.HasPrefix(c.subject, "org-sandboxes#") {
				time.Sleep(time.Second) // so that the steps overlap
			}
			return do()
		})
		// It returns how many owners have had a whole pass.
		round := func(owners ...string) (ended int) {
			var steps sync.WaitGroup
			for _, owner := range owners {
				steps.Go(func() { w.check(collector.Review(w.ctx, store.CollectionKey(owner))) })
			}
			steps.Wait()
			for _, owner := range owners {
				if !must(store.Collections.Find(w.ctx, w.store, store.CollectionKey(owner))).FullAt.IsZero() {
					ended++
				}
			}
			return ended
		}
		if first, second := round(append(owners, org)...), round(owners...); first != 5 || second != 6 {
			t.Errorf("%d passes ended at first, and then %d; want four large ones and the small one, and then all six", first, second)
		}
	})
}
