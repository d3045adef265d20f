package cache

import (
	"context"
	"os"
	"sync"
	"time"
)

type key struct {
	File
	partial bool
}

// slot is the state of one entry. Cache.mu guards it.
type slot struct {
	key
	stored    *stored // nil while it is not on disk
	download  *download
	holds     int // holders, and those who wait to be
	used      time.Time
	forgotten bool
	// starts counts the uses of a partial entry. damaged says that one of them met a block that S3 has lost.
	starts  int
	damaged bool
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
		if s.holds--; s.holds == 0 && s.stored == nil {
			delete(c.slots, k)
			return
		}
		s.used = time.Now()
		_ = os.Chtimes(c.entryDir(k), s.used, s.used) // only so that the next process knows the order
		if s.holds == 0 {
			c.remeasure(s)
			c.evict(c.maxBytes)
		}
	})
}

// acquire returns once k is on disk, and holds it there until release. If it is not there,
// the fetch of the first who asks brings it.
func (c *Cache) acquire(ctx context.Context, k key, fetch func(context.Context) error) (release func(), err error) {
	c.mu.Lock()
	s, release := c.hold(k)
	s.forgotten = false
	if s.download == nil {
		if c.present(s) {
			c.unlock()
			return release, nil
		}
		s.download = c.startDownload(ctx, s, fetch)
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
	if d.waiters--; d.waiters == 0 {
		d.cancel()
		if s.download == d {
			s.download = nil
		}
	}
	c.unlock()
	if err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// startDownload needs c.mu.
func (c *Cache) startDownload(ctx context.Context, s *slot, fetch func(context.Context) error) *download {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	d := &download{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(d.done)
		d.err = fetch(ctx)
		c.mu.Lock()
		defer c.unlock()
		if s.download == d {
			s.download = nil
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
