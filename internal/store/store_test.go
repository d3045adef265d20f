package store

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"sandbar/internal/awstest"
	"sandbar/internal/awstest/faults"
	"sandbar/internal/sandbox"
)

type tally struct {
	ID      string
	Count   int
	Text    string
	Due     time.Time
	Expires time.Time
}

var tallies = &Kind[tally]{
	Name:    "tally",
	Key:     func(r *tally) Key { return Sharded("tallies", r.ID) },
	Due:     func(r *tally) time.Time { return r.Due },
	Expires: func(r *tally) time.Time { return r.Expires },
}

func openTable(t *testing.T) (*Store, *faults.Proxy) {
	t.Helper()
	cfg, proxy := awstest.Faulty(t)
	table := New(cfg, awstest.Name())
	for range 2 {
		if err := table.CreateTable(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	return table, proxy
}

func mustUpdate(t *testing.T, table *Store, change func(*Tx) error) {
	t.Helper()
	if err := table.Update(t.Context(), change); err != nil {
		t.Fatal(err)
	}
}

func putTallies(t *testing.T, table *Store, records ...*tally) {
	t.Helper()
	mustUpdate(t, table, func(tx *Tx) error {
		for _, record := range records {
			tallies.Put(tx, record)
		}
		return nil
	})
}

func increment(ctx context.Context, table *Store, ids ...string) error {
	return table.Update(ctx, func(tx *Tx) error {
		for _, id := range ids {
			record, err := tallies.Get(ctx, tx, Sharded("tallies", id), id)
			if err != nil {
				return err
			}
			record.Count++
			tallies.Put(tx, record)
		}
		return nil
	})
}

func wantCounts(t *testing.T, table *Store, want ...int) {
	t.Helper()
	records, err := tallies.List(t.Context(), table, Query{Partition: "tallies", Sharded: true})
	var got []int
	for _, record := range records {
		got = append(got, record.Count)
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("counts = %v, %v; want %v", got, err, want)
	}
}

func TestRacingUpdatesAllCount(t *testing.T) {
	table, proxy := openTable(t)
	putTallies(t, table, &tally{ID: "a"}, &tally{ID: "b"})
	proxy.Add(faults.Rule{Fault: faults.Conflict(), Probability: 0.3})
	var group errgroup.Group
	for range 4 {
		group.Go(func() error { return increment(t.Context(), table, "a", "b") })
		group.Go(func() error { return increment(t.Context(), table, "a") })
	}
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
	wantCounts(t, table, 8, 4)
}

func TestLostReplyIsNotWrittenTwice(t *testing.T) {
	table, proxy := openTable(t)
	putTallies(t, table, &tally{ID: "a"}, &tally{ID: "b"})
	for action, ids := range map[string][]string{"PutItem": {"a"}, "TransactWriteItems": {"a", "b"}} {
		for _, fault := range []faults.Fault{faults.LoseReply(), faults.Throttle(), faults.ServerError()} {
			proxy.Add(faults.Rule{Match: faults.Match{Action: action}, Fault: fault, Times: 1})
			if err := increment(t.Context(), table, ids...); err != nil {
				t.Fatal(err)
			}
		}
	}
	wantCounts(t, table, 6, 3)
}

func TestPagesSkipTheExpiredAndKeepOrder(t *testing.T) {
	table, _ := openTable(t)
	var records []*tally
	var want []string
	for i := range 40 {
		record := &tally{ID: fmt.Sprintf("%02d", i)}
		if i%4 == 0 {
			record.Expires = time.Now().Add(-time.Minute)
		} else {
			want = append([]string{record.ID}, want...)
		}
		records = append(records, record)
	}
	putTallies(t, table, records...)
	var got []string
	for query := (Query{Partition: "tallies", Sharded: true, Descending: true, Limit: 7}); ; query.After = got[len(got)-1] {
		page, err := table.Links(t.Context(), query)
		if err != nil {
			t.Fatal(err)
		}
		if got = append(got, page...); len(page) < query.Limit {
			break
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestDueListsOnlyWhatIsDue(t *testing.T) {
	table, _ := openTable(t)
	now := time.Now()
	putTallies(t, table, &tally{ID: "past", Due: now.Add(-time.Second)}, &tally{ID: "future", Due: now.Add(time.Hour)}, &tally{ID: "never"})
	if due, err := table.Due(t.Context(), now, 10); err != nil || !slices.Equal(due, []Key{Sharded("tallies", "past")}) {
		t.Errorf("due = %v, %v", due, err)
	}
}

func TestLargeRecordsAndNewerFormats(t *testing.T) {
	table, _ := openTable(t)
	large := &tally{ID: "large", Text: strings.Repeat("\x01<", 200_000)}
	putTallies(t, table, large)
	key := tallies.Key(large)
	if got, err := tallies.Find(t.Context(), table, key); err != nil || got.Text != large.Text {
		t.Fatalf("a large record did not come back whole: %v", err)
	}
	newer := &Item{Partition: key.Partition, Sort: key.Sort, Version: firstVersion + 1, Plain: "{}"}
	if err := table.table.Commit(t.Context(), Commit{Writes: []Write{{Check: Check{Key: key}, Item: newer, Unconditional: true}}}); err != nil {
		t.Fatal(err)
	}
	if _, err := tallies.Find(t.Context(), table, key); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("reading a newer format: %v", err)
	}
}

func TestSandboxBringsItsOperationsLinksAndDrops(t *testing.T) {
	table, _ := openTable(t)
	ctx := t.Context()
	s := &sandbox.Sandbox{ID: "sbx_1", Org: "org_1", State: sandbox.Suspended, Saved: &sandbox.Saved{Manifest: "org_1/manifests/m"}}
	mustUpdate(t, table, func(tx *Tx) error { Sandboxes.Put(tx, s); return nil })
	if ids, err := table.Links(ctx, SandboxesOf(s.Org)); err != nil || !slices.Equal(ids, []string{s.ID}) {
		t.Fatalf("links = %v, %v", ids, err)
	}
	var opID string
	mustUpdate(t, table, func(tx *Tx) error {
		s, err := GetSandbox(ctx, tx, s.Org, s.ID)
		if err == nil {
			opID, err = s.Enqueue(sandbox.Operation{Action: sandbox.Delete}, tx.Now)
			s.Advance(tx.Now)
			Sandboxes.Put(tx, s)
		}
		return err
	})
	if op, err := Operations.Get(ctx, table, OperationKey(opID), opID); err != nil || op.State != sandbox.OpSucceeded {
		t.Errorf("operation = %+v, %v", op, err)
	}
	if ids, err := table.Links(ctx, SandboxesOf(s.Org)); err != nil || len(ids) != 0 {
		t.Errorf("links after the delete = %v, %v", ids, err)
	}
	drops, err := Drops.List(ctx, table, DropsOf(s.Org))
	if err != nil || len(drops) != 2 {
		t.Fatalf("drops = %v, %v; want one for the new pin, and one for its end", drops, err)
	}
	for i, refs := range [][]string{nil, {s.Saved.Manifest}} {
		if !slices.Equal(drops[i].Refs, refs) || !slices.Equal(drops[i].Records, []Key{SandboxKey(s.ID)}) {
			t.Errorf("drop %d = %+v", i, drops[i])
		}
	}
}
