package cache

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
)

// purgeChecks is how many entries Purge asks S3 about at once.
const purgeChecks = 8

// Purge forgets every entry that collection has removed from S3. So a host keeps
// deleted data no longer than S3 does, whichever host the deletion passed through.
// An entry that S3 gives no answer about stays.
func (c *Cache) Purge(ctx context.Context) error {
	refs := c.refs()
	failures := make([]error, len(refs))
	var group errgroup.Group
	group.SetLimit(purgeChecks)
	for i, ref := range refs {
		group.Go(func() error {
			var exists bool
			if exists, failures[i] = c.store.Exists(ctx, ref); failures[i] == nil && !exists {
				c.forget(ref)
			}
			return nil
		})
	}
	_ = group.Wait() // one failure must not stop the other checks
	return cmp.Or(failures...)
}

func (c *Cache) refs() (refs []string) {
	c.mu.Lock()
	defer c.unlock()
	for _, s := range c.slots {
		if s.stored != nil {
			refs = append(refs, s.Ref)
		}
	}
	slices.Sort(refs)
	return slices.Compact(refs)
}
