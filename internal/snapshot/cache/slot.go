package cache

import (
	"context"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"sandbar/internal/snapshot"
)

type key struct {
	ref      string
	diskOnly bool
}

// slot is the state of one entry. Cache.mu guards it.
type slot struct {
	key
	stored    *stored            // nil while it is not on disk
	manifest  *snapshot.Manifest // in memory only while the slot is held
	download  *download
	holds     int // holders, and those who wait to be
	used      time.Time
	forgotten bool
}

// download is shared by all who want an entry, and ends when the last leaves.
type download struct {
	waiters int
	cancel  context.CancelFunc
	done    chan struct{}
	err     error
}

// hold keeps k's slot from eviction. c.mu is held.
func (c *Cache) hold(k key) (s *slot, release func()) {
	if s = c.slots[k]; s == nil {
		s = &slot{key: k}
		c.slots[k] = s
	}
	s.holds++
	return s, sync.OnceFunc(func() {
		c.mu.Lock()
		defer c.unlock()
		s.used = time.Now()
		_ = os.Chtimes(c.entryDir(k), s.used, s.used) // only so that the next process knows the order
		if s.holds--; s.holds == 0 {
			s.manifest = nil
			c.evict(c.maxBytes)
		}
	})
}

// acquire returns once k is on disk, and holds it there until release.
func (c *Cache) acquire(ctx context.Context, k key) (m *snapshot.Manifest, release func(), err error) {
	c.mu.Lock()
	s, release := c.hold(k)
	s.forgotten = false
	if c.present(s) && s.manifest != nil {
		defer c.unlock()
		return s.manifest, release, nil
	}
	if s.download == nil {
		s.download = c.startDownload(ctx, s)
	}
	d := s.download
	d.waiters++
	c.unlock()

	select {
	case <-d.done:
		err = d.err
	case <-ctx.Done():
		err = ctx.Err()
	}

	c.mu.Lock()
	m = s.manifest
	if d.waiters--; d.waiters == 0 {
		d.cancel()
		if s.download == d {
			s.download = nil
		}
	}
	c.unlock()
	if err != nil {
		release()
		return nil, nil, err
	}
	return m, release, nil
}

// startDownload brings s to disk, if it is not there, and its manifest to
// memory. c.mu is held.
func (c *Cache) startDownload(ctx context.Context, s *slot) *download {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	d := &download{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(d.done)
		m, err := c.materialize(ctx, s)
		c.mu.Lock()
		defer c.unlock()
		d.err = err
		if s.download == d {
			s.download = nil
			if err == nil {
				s.manifest = m
			}
		}
	}()
	return d
}

// present reports whether s is on disk, and discards what is left of it if
// someone has removed or changed a file. c.mu is held.
func (c *Cache) present(s *slot) bool {
	if s.stored != nil && !s.stored.intact(c.entryDir(s.key)) {
		c.discard(s)
	}
	return s.stored != nil
}

// evict removes unheld entries, least recently used first, until they take at
// most limit bytes. c.mu is held.
func (c *Cache) evict(limit int64) {
	var unheld []*slot
	for _, s := range c.slots {
		if s.holds == 0 {
			unheld = append(unheld, s)
		}
	}
	slices.SortFunc(unheld, func(a, b *slot) int { return b.used.Compare(a.used) })
	var total int64
	for _, s := range unheld {
		// One that could never fit must not push out all the others.
		if s.stored != nil && !s.forgotten && s.stored.usage <= limit {
			if total += s.stored.usage; total <= limit {
				continue
			}
		}
		c.discard(s)
		delete(c.slots, s.key)
	}
}

// unlock releases c.mu and then removes what was discarded, which can be slow.
func (c *Cache) unlock() {
	trash := c.trash
	c.trash = nil
	c.mu.Unlock()
	for _, dir := range trash {
		if err := os.RemoveAll(dir); err != nil {
			slog.Warn("cannot remove a cache entry", "error", err)
		}
	}
}
