// Package storetest has a table that needs no emulator.
package storetest

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"sandbar/internal/store"
)

// DynamoDB's limits on one transaction.
const (
	maxActions = 100
	maxBytes   = 4 << 20
)

// Memory is a store.Table in maps. It never blocks, so it works under testing/synctest.
type Memory struct {
	mu         sync.Mutex
	partitions map[string]*Sorted[store.Item]
	// due holds the keys of the items in each shard of the due index.
	due      map[string]map[store.Key]bool
	counters map[store.Key]store.Counters
}

// NewMemory returns an empty table.
func NewMemory() *Memory {
	return &Memory{partitions: map[string]*Sorted[store.Item]{}, due: map[string]map[store.Key]bool{}, counters: map[store.Key]store.Counters{}}
}

// Create implements store.Table.
func (*Memory) Create(context.Context) error { return nil }

func (m *Memory) item(key store.Key) (store.Item, bool) {
	if partition := m.partitions[key.Partition]; partition != nil {
		return partition.Get(key.Sort)
	}
	return store.Item{}, false
}

// Get implements store.Table.
func (m *Memory) Get(_ context.Context, key store.Key) (*store.Item, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if item, found := m.item(key); found {
		return &item, nil
	}
	return nil, nil
}

// Query implements store.Table.
func (m *Memory) Query(_ context.Context, q store.Query) (page []*store.Item, more bool, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	partition := m.partitions[q.Partition]
	if partition == nil {
		return nil, false, nil
	}
	keys := slices.All(partition.KeysAfter(q.After))
	if q.Descending {
		keys = slices.Backward(partition.Keys())
	}
	for _, key := range keys {
		if q.Descending && q.After != "" && key >= q.After {
			continue
		}
		item, _ := partition.Get(key)
		if page = append(page, &item); len(page) == q.Limit {
			return page, true, nil
		}
	}
	return page, false, nil
}

// Due implements store.Table.
func (m *Memory) Due(_ context.Context, shard, before string, limit int32) (due []*store.Item, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for key := range m.due[shard] {
		if item, _ := m.item(key); item.DueOrder < before {
			due = append(due, &store.Item{Partition: key.Partition, Sort: key.Sort, DueShard: shard, DueOrder: item.DueOrder})
		}
	}
	slices.SortFunc(due, func(a, b *store.Item) int { return strings.Compare(a.DueOrder, b.DueOrder) })
	return due[:min(len(due), int(limit))], nil
}

// Counters implements store.Table.
func (m *Memory) Counters(_ context.Context, keys []store.Key) (map[store.Key]store.Counters, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	found := map[store.Key]store.Counters{}
	for _, key := range keys {
		if shard, written := m.counters[key]; written {
			found[key] = maps.Clone(shard)
		}
	}
	return found, nil
}

// Commit implements store.Table.
func (m *Memory) Commit(_ context.Context, change store.Commit) error {
	if actions := len(change.Writes) + len(change.Checks) + len(change.Counters); actions > maxActions {
		return fmt.Errorf("the commit has %d actions; the limit is %d", actions, maxActions)
	}
	size := 0
	for _, write := range change.Writes {
		if write.Item != nil {
			size += len(write.Item.Plain) + len(write.Item.Compressed)
		}
	}
	if size > maxBytes {
		return fmt.Errorf("the commit has %d bytes; the limit is %d", size, maxBytes)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if slices.ContainsFunc(change.Writes, func(w store.Write) bool { return !w.Unconditional && m.fails(w.Check) }) ||
		slices.ContainsFunc(change.Checks, m.fails) || slices.ContainsFunc(change.Counters, m.refuses) {
		return store.ErrConditionFailed
	}
	for _, write := range change.Writes {
		m.write(write.Key, write.Item)
	}
	for _, update := range change.Counters {
		update.Apply(ensure(m.counters, update.Key))
	}
	return nil
}

func (m *Memory) fails(check store.Check) bool {
	item, found := m.item(check.Key)
	return item.Revision != check.Revision || found && check.Revision == ""
}

func (m *Memory) refuses(update *store.CounterUpdate) bool {
	return !update.Allows(m.counters[update.Key])
}

func (m *Memory) write(key store.Key, item *store.Item) {
	old, _ := m.item(key)
	delete(m.due[old.DueShard], key)
	if m.partitions[key.Partition] == nil {
		m.partitions[key.Partition] = new(Sorted[store.Item])
	}
	if item == nil {
		m.partitions[key.Partition].Delete(key.Sort)
		return
	}
	m.partitions[key.Partition].Set(key.Sort, *item)
	if item.DueShard != "" {
		ensure(m.due, item.DueShard)[key] = true
	}
}

// ensure returns the map at key, which it makes if there is none.
func ensure[K, InnerK comparable, V any, Inner ~map[InnerK]V](outer map[K]Inner, key K) Inner {
	if outer[key] == nil {
		outer[key] = Inner{}
	}
	return outer[key]
}
