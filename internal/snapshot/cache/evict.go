package cache

import (
	"cmp"
	"log/slog"
	"os"
	"slices"
)

// Idle returns the bytes of disk that Shed can free.
func (c *Cache) Idle() int64 {
	c.mu.Lock()
	defer c.unlock()
	total := c.unheld()
	for _, s := range c.partialsInUse() {
		total += s.stored.usage
	}
	return total
}

// Shed frees so many bytes. First go the entries that nobody holds, least recently used first.
// Then partial entries are emptied, largest first: their guests fetch again what they need.
func (c *Cache) Shed(bytes int64) {
	if bytes <= 0 {
		return
	}
	c.mu.Lock()
	defer c.unlock()
	before := c.unheld()
	c.evict(before - bytes)
	bytes -= before - c.unheld()
	inUse := c.partialsInUse()
	slices.SortFunc(inUse, func(a, b *slot) int { return cmp.Compare(b.stored.usage, a.stored.usage) })
	for _, s := range inUse {
		if temp := c.tempName(); bytes > 0 && os.Rename(c.dataPath(s.key), temp) == nil {
			c.trash = append(c.trash, temp)
			bytes, s.stored.usage = bytes-s.stored.usage, 0
		}
	}
}

// unheld needs c.mu.
func (c *Cache) unheld() (total int64) {
	for _, s := range c.slots {
		if s.stored != nil && c.evictable(s) {
			total += s.stored.usage
		}
	}
	return total
}

// partialsInUse measures them anew, since the block server adds to them. It needs c.mu.
func (c *Cache) partialsInUse() (inUse []*slot) {
	for _, s := range c.slots {
		if s.partial && s.stored != nil && !c.evictable(s) {
			c.remeasure(s)
			inUse = append(inUse, s)
		}
	}
	return inUse
}

func (c *Cache) evictable(s *slot) bool { return s.holds == 0 && (!s.partial || !c.recovering) }

// evict removes unheld entries, least recently used first, until they take at
// most limit bytes. c.mu is held.
func (c *Cache) evict(limit int64) {
	var unheld []*slot
	for _, s := range c.slots {
		if c.evictable(s) {
			unheld = append(unheld, s)
		}
	}
	if c.unheld() > limit { // else the order is of no matter, and a start need not wait for it
		slices.SortFunc(unheld, func(a, b *slot) int { return b.used.Compare(a.used) })
	}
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
