package store

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"
)

// Stride reads the next part of a set that is too large to read at once, in ascending order.
// q.Limit is for each shard, and nearly all that is read is returned. next is the After of the
// part that follows, or "" at the end.
func (k *Kind[T]) Stride(ctx context.Context, s *Store, q Query) (records []*T, next string, err error) {
	items, next, err := s.stride(ctx, q)
	if err == nil {
		records, err = k.decodeAll(items)
	}
	return records, next, err
}

// StrideIDs is Stride for the sort keys alone.
func (s *Store) StrideIDs(ctx context.Context, q Query) (ids []string, next string, err error) {
	items, next, err := s.stride(ctx, q)
	for _, each := range items {
		ids = append(ids, each.Sort)
	}
	return ids, next, err
}

func (s *Store) stride(ctx context.Context, q Query) (items []*Item, next string, err error) {
	var mu sync.Mutex
	read := func(ctx context.Context, partition string) ([]*Item, error) {
		page, err := s.queryPartition(ctx, Query{Partition: partition, After: q.After, Limit: q.Limit})
		mu.Lock()
		defer mu.Unlock()
		// The part ends where the first shard that may have more has stopped.
		if len(page) == q.Limit && (next == "" || page[q.Limit-1].Sort < next) {
			next = page[q.Limit-1].Sort
		}
		return page, err
	}
	if q.Sharded {
		items, err = eachShard(ctx, q.Partition, read)
	} else {
		items, err = read(ctx, q.Partition)
	}
	sortByKey(items)
	return slices.DeleteFunc(items, func(each *Item) bool { return next != "" && each.Sort > next }), next, err
}

// BeforeIDsAt sorts before the ids that sandbox.NewID makes from then on, and after the earlier ones.
func BeforeIDsAt(prefix string, at time.Time) string {
	ms := max(0, at.UnixMilli())
	return fmt.Sprintf("%s%08x-%04x", prefix, ms>>16, ms&0xffff)
}
