package cache

func (c *Cache) Forget(ref string) { c.forget(ref) }

// Usage returns the bytes of disk that all entries take, held or not.
func (c *Cache) Usage() (total int64) {
	c.mu.Lock()
	defer c.unlock()
	for _, s := range c.slots {
		if s.stored != nil {
			total += s.stored.usage
		}
	}
	return total
}

// Waiters counts those who wait for the download of a whole file.
func (c *Cache) Waiters(file File) int {
	c.mu.Lock()
	defer c.unlock()
	return c.slots[key{File: file}].download.waiters
}

// LoadAllOnDemand makes no file small enough to come whole, and has one that is often started from completed at once.
func (c *Cache) LoadAllOnDemand(completeAtStarts int) {
	c.policy = policy{completeAtStarts: completeAtStarts}
}
