package egress

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	loadTimeout = 20 * time.Second
	// failureLifetime keeps a guest that retries in a loop from driving calls to AWS.
	failureLifetime = time.Second
)

// cache holds results for a while, and loads each key once however many ask.
// Unlike the library's expiring cache it has no goroutine, so idle ones are free.
type cache[K comparable, V any] struct {
	lifetime time.Duration

	mu      sync.Mutex
	entries *simplelru.LRU[K, *cached[V]]
}

// cached's other fields may be read once ready is closed.
type cached[V any] struct {
	ready   chan struct{}
	value   V
	err     error
	expires time.Time
}

func newCache[K comparable, V any](size int, lifetime time.Duration) *cache[K, V] {
	return &cache[K, V]{lifetime: lifetime, entries: newLRU[K, *cached[V]](size)}
}

func newLRU[K comparable, V any](size int) *simplelru.LRU[K, V] {
	entries, _ := simplelru.NewLRU[K, V](size, nil) // It fails only for a size below one.
	return entries
}

func (c *cache[K, V]) get(ctx context.Context, key K, load func(context.Context) (V, error)) (V, error) {
	c.mu.Lock()
	entry, ok := c.entries.Get(key)
	if !ok || entry.expired() {
		entry = &cached[V]{ready: make(chan struct{})}
		c.entries.Add(key, entry)
		// Others may be waiting too, so the first caller's leaving must not end the load.
		go entry.fill(context.WithoutCancel(ctx), c.lifetime, load)
	}
	c.mu.Unlock()
	select {
	case <-entry.ready:
		return entry.value, entry.err
	case <-ctx.Done():
		var zero V
		return zero, ctx.Err()
	}
}

func (e *cached[V]) fill(ctx context.Context, lifetime time.Duration, load func(context.Context) (V, error)) {
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	if e.value, e.err = load(ctx); e.err != nil {
		lifetime = failureLifetime
	}
	e.expires = time.Now().Add(lifetime)
	close(e.ready)
}

func (e *cached[V]) expired() bool {
	select {
	case <-e.ready:
		return time.Now().After(e.expires)
	default:
		return false
	}
}
