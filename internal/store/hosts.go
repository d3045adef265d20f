package store

import (
	"context"
	"sync"
	"time"

	"sandbar/internal/sandbox"
)

// AllHosts selects the hosts, by id.
var AllHosts = Query{Partition: "hosts", Sharded: true}

// HostKey locates a host.
func HostKey(id string) Key { return Sharded(AllHosts.Partition, id) }

// Hosts are due when their lease lapses, and once lost at each review.
var Hosts = &Kind[sandbox.Host]{
	Name: "host",
	Key:  func(h *sandbox.Host) Key { return HostKey(h.ID) },
	Due: func(h *sandbox.Host) time.Time {
		if h.Lost && h.ReviewAt.After(h.LeaseUntil) {
			return h.ReviewAt
		}
		return h.LeaseUntil
	},
}

// Fleet caches the list of hosts. Callers must not change the records.
type Fleet struct {
	store *Store

	mu     sync.Mutex
	hosts  []*sandbox.Host
	readAt time.Time
}

// NewFleet returns an empty cache.
func NewFleet(store *Store) *Fleet { return &Fleet{store: store} }

// Hosts returns the list as it was at most maxAge ago.
func (f *Fleet) Hosts(ctx context.Context, maxAge time.Duration) ([]*sandbox.Host, error) {
	asked := time.Now()
	f.mu.Lock()
	defer f.mu.Unlock()
	if asked.Sub(f.readAt) > maxAge {
		began := time.Now()
		hosts, err := Hosts.List(ctx, f.store, AllHosts)
		if err != nil {
			return nil, err
		}
		f.hosts, f.readAt = hosts, began
	}
	return f.hosts, nil
}

// hostAddressAge bounds how long a host's changed URL or queue goes unnoticed.
const hostAddressAge = 30 * time.Second

// Host returns one host's record, to learn its addresses from.
func (f *Fleet) Host(ctx context.Context, id string) (*sandbox.Host, error) {
	hosts, err := f.Hosts(ctx, hostAddressAge)
	if err != nil {
		// Old addresses keep running sandboxes reachable while the table is not.
		f.mu.Lock()
		hosts = f.hosts
		f.mu.Unlock()
	}
	for _, host := range hosts {
		if host.ID == id {
			return host, nil
		}
	}
	return Hosts.Get(ctx, f.store, HostKey(id), id)
}
