package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/sync/errgroup"
)

// Query selects items of one partition, or of one sharded set, by sort key.
type Query struct {
	Partition string
	// Sharded says that Partition is the name of a set whose keys Sharded made.
	Sharded    bool
	Descending bool
	// After is the last sort key of the page before.
	After string
	// Limit 0 reads all.
	Limit int
	// Prefix, if set, keeps to the sort keys that begin with it. It is ASCII, and goes
	// only with ascending order. The Store applies it, so a Table ignores it.
	Prefix string
}

// List returns the records that q selects.
func (k *Kind[T]) List(ctx context.Context, s *Store, q Query) ([]*T, error) {
	items, err := s.query(ctx, q)
	if err != nil {
		return nil, err
	}
	return k.decodeAll(items)
}

func (k *Kind[T]) decodeAll(items []*Item) (_ []*T, err error) {
	records := make([]*T, len(items))
	for i, each := range items {
		if records[i], err = k.decode(each); err != nil {
			return nil, err
		}
	}
	return records, nil
}

// Links returns the sort keys that q selects; see Kind.Links.
func (s *Store) Links(ctx context.Context, q Query) ([]string, error) {
	items, err := s.query(ctx, q)
	ids := make([]string, len(items))
	for i, each := range items {
		ids[i] = each.Sort
	}
	return ids, err
}

// FindAll reads the record that keyOf gives for each id, and leaves out the absent.
func (k *Kind[T]) FindAll(ctx context.Context, s *Store, ids []string, keyOf func(string) Key) ([]*T, error) {
	records := make([]*T, len(ids))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(2 * shards)
	for i, id := range ids {
		group.Go(func() (err error) {
			records[i], err = k.Find(ctx, s, keyOf(id))
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(records, func(record *T) bool { return record == nil }), nil
}

// Due returns the keys of records that were due before now, oldest first, and up
// to limit from each shard. The index lags, so read each record before acting.
func (s *Store) Due(ctx context.Context, now time.Time, limit int32) ([]Key, error) {
	items, err := eachShard(ctx, DueIndex, func(ctx context.Context, partition string) ([]*Item, error) {
		items, err := s.table.Due(ctx, partition, dueOrder(now), limit)
		if err != nil {
			return nil, unavailable(fmt.Errorf("query what is due: %w", err))
		}
		return items, nil
	})
	slices.SortFunc(items, func(a, b *Item) int { return strings.Compare(a.DueOrder, b.DueOrder) })
	keys := make([]Key, len(items))
	for i, each := range items {
		keys[i] = each.key()
	}
	return keys, err
}

func (s *Store) query(ctx context.Context, q Query) ([]*Item, error) {
	if q.Prefix != "" {
		return s.queryPrefix(ctx, q)
	}
	if !q.Sharded {
		return s.queryPartition(ctx, q)
	}
	items, err := eachShard(ctx, q.Partition, func(ctx context.Context, partition string) ([]*Item, error) {
		shard := q
		shard.Partition = partition
		return s.queryPartition(ctx, shard)
	})
	sortByKey(items)
	if q.Descending {
		slices.Reverse(items)
	}
	return q.clip(items), err
}

// firstPrefixPage is small, because a page runs on past the prefix into items that nobody wants.
const firstPrefixPage = 4

// queryPrefix starts just before the prefix, and reads growing pages until it has left it.
func (s *Store) queryPrefix(ctx context.Context, q Query) (found []*Item, _ error) {
	last := len(q.Prefix) - 1
	justBefore := q.Prefix[:last] + string(rune(q.Prefix[last]-1)) + string(utf8.MaxRune)
	page := Query{Partition: q.Partition, Sharded: q.Sharded, After: max(q.After, justBefore), Limit: cmp.Or(q.Limit, firstPrefixPage)}
	for ; ; page.Limit *= 2 {
		items, err := s.query(ctx, page)
		if err != nil {
			return nil, err
		}
		items = slices.DeleteFunc(items, func(each *Item) bool { return !strings.HasPrefix(each.Sort, q.Prefix) })
		if found = append(found, items...); len(items) < page.Limit || q.Limit > 0 {
			return found, nil
		}
		page.After = items[len(items)-1].Sort
	}
}

func sortByKey(items []*Item) {
	slices.SortFunc(items, func(a, b *Item) int { return strings.Compare(a.Sort, b.Sort) })
}

func (q Query) clip(items []*Item) []*Item {
	if q.Limit > 0 && len(items) > q.Limit {
		return items[:q.Limit]
	}
	return items
}

func eachShard(ctx context.Context, set string, read func(context.Context, string) ([]*Item, error)) ([]*Item, error) {
	var found [shards][]*Item
	group, ctx := errgroup.WithContext(ctx)
	for shard := range shards {
		group.Go(func() (err error) {
			found[shard], err = read(ctx, shardName(set, shard))
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return slices.Concat(found[:]...), nil
}

// queryPartition pages by sort key, which works even if the last item is deleted meanwhile.
func (s *Store) queryPartition(ctx context.Context, q Query) ([]*Item, error) {
	var found []*Item
	for {
		items, more, err := s.table.Query(ctx, q)
		if err != nil {
			return nil, unavailable(fmt.Errorf("query: %w", err))
		}
		if len(items) == 0 {
			return found, nil
		}
		q.After = items[len(items)-1].Sort
		found = append(found, slices.DeleteFunc(items, func(each *Item) bool { return !each.live() })...)
		if !more || q.Limit > 0 && len(found) >= q.Limit {
			return q.clip(found), nil
		}
	}
}
