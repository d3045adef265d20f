package store_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"sandbar/internal/sandbox"
	"sandbar/internal/store"
	"sandbar/internal/store/storetest"
)

// namesTable counts the items that are read, and can leave out the links as an earlier release does.
type namesTable struct {
	store.Table
	read    atomic.Int64
	earlier bool
}

func (n *namesTable) Query(ctx context.Context, q store.Query) ([]*store.Item, bool, error) {
	page, more, err := n.Table.Query(ctx, q)
	n.read.Add(int64(len(page)))
	return page, more, err
}

func (n *namesTable) Commit(ctx context.Context, change store.Commit) error {
	change.Writes = slices.DeleteFunc(change.Writes, func(w store.Write) bool { return n.earlier && w.Key.Kind() == "named-snapshots" })
	return n.Table.Commit(ctx, change)
}

func TestASnapshotIsFoundByNameWithoutReadingTheOthers(t *testing.T) {
	table := &namesTable{Table: storetest.NewMemory()}
	s, ctx := store.On(table), t.Context()
	add := func(label string, age time.Duration) string {
		made := &sandbox.Snapshot{ID: sandbox.NewID(sandbox.SnapshotPrefix), Org: "org", Label: label, CreatedAt: time.Now().Add(-age)}
		if err := s.Update(ctx, func(tx *store.Tx) error { store.Snapshots.Put(tx, made); return nil }); err != nil {
			t.Fatal(err)
		}
		return made.ID
	}
	expect := func(name string, limit int, mostRead int64, want ...string) {
		t.Helper()
		table.read.Store(0)
		found, err := s.SnapshotsNamed(ctx, "org", name, limit, func(*sandbox.Snapshot) bool { return true })
		var ids []string
		for _, each := range found {
			ids = append(ids, each.ID)
		}
		if err != nil || !slices.Equal(ids, want) || table.read.Load() > mostRead {
			t.Errorf("%s is %q, %v, after reading %d items; want %q", name, ids, err, table.read.Load(), want)
		}
	}

	table.earlier = true
	oldest := add("wanted:v1", time.Hour)
	var others []string
	for i := range 3000 {
		others = append(others, add(fmt.Sprintf("other%d:default", i), time.Hour))
	}
	table.earlier = false
	expect("wanted", 0, 4000, oldest)
	expect("wanted", 0, 40, oldest)
	expect("absent", 0, 40)
	for i := 0; i < len(others); i += 97 {
		expect(fmt.Sprint("other", i), 1, 40, others[i])
	}

	linked := add("wanted:v2", 0)
	table.earlier = true
	unlinked := add("wanted:v2", 0)
	if err := store.Snapshots.Remove(ctx, s, store.SnapshotKey("org", oldest)); err != nil {
		t.Fatal(err)
	}
	expect("wanted", 0, 40, unlinked, linked)
	expect("wanted", 1, 40, unlinked)
}
