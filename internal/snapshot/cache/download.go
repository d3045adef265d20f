package cache

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"syscall"

	"sandbar/internal/snapshot"
)

const (
	downloadAttempts = 3
	maxRelatives     = 4
)

// download makes k's whole entry.
func (c *Cache) download(ctx context.Context, k key, index *snapshot.Index) error {
	release, err := c.reserve(k, index.File(k.Part).DataBytes())
	if err != nil {
		return err
	}
	defer release()
	for attempt := 1; ; attempt++ {
		err := c.publish(k, index, func(dir string) error {
			m, err := c.reader(k, dir).Manifest(ctx)
			if err != nil {
				return err
			}
			return c.store.Fetch(ctx, m, snapshot.Paths{k.Part: filepath.Join(dir, dataFile)}, c.locals(ctx, k, m)...)
		})
		full, wiped := errors.Is(err, syscall.ENOSPC), errors.Is(err, fs.ErrNotExist)
		if !full && !wiped || attempt == downloadAttempts {
			return err
		}
		if full {
			c.mu.Lock()
			c.evict(0)
			c.unlock()
		}
	}
}

func (c *Cache) reserve(k key, bytes int64) (release func(), err error) {
	switch {
	case c.Reserve == nil:
		return func() {}, nil
	case k.Part == snapshot.Disk:
		return c.Reserve(bytes, bytes)
	}
	return c.Reserve(bytes, 0)
}

// locals are k's relatives, as Fetch takes them.
func (c *Cache) locals(ctx context.Context, k key, m *snapshot.Manifest) (locals []snapshot.Local) {
	for _, relative := range c.relatives(k, m.Packs) {
		// A partial one may lack pages of its manifest. It is tried for the blocks that it would have at m's places.
		local := snapshot.Local{Manifest: m, Paths: snapshot.Paths{k.Part: c.dataPath(relative)}}
		if !relative.partial {
			var err error
			if local.Manifest, err = c.reader(relative, c.entryDir(relative)).Manifest(ctx); err != nil {
				continue
			}
			local.Intact = c.has(relative)
		}
		locals = append(locals, local)
	}
	return locals
}

// relatives returns the other entries of k's part that share the most packs with it. They are
// not held: if one is evicted meanwhile, its blocks are downloaded instead.
func (c *Cache) relatives(k key, packs []string) (keys []key) {
	wanted := map[string]bool{}
	for _, pack := range packs {
		wanted[pack] = true
	}
	type relative struct {
		key
		shared, packs int
	}
	var found []relative
	c.mu.Lock()
	for _, s := range c.slots {
		if s.stored == nil || s.Part != k.Part || s.key == k {
			continue
		}
		r := relative{key: s.key, packs: len(s.stored.packs)}
		for _, pack := range s.stored.packs {
			if wanted[pack] {
				r.shared++
			}
		}
		if r.shared > 0 || s.Ref == k.Ref {
			found = append(found, r)
		}
	}
	c.unlock()

	// Among equals the one with the fewest packs is the common ancestor, and has
	// the most of the shared blocks.
	slices.SortFunc(found, func(a, b relative) int {
		return cmp.Or(cmp.Compare(b.shared, a.shared), cmp.Compare(a.packs, b.packs))
	})
	for _, r := range found[:min(len(found), maxRelatives)] {
		keys = append(keys, r.key)
	}
	return keys
}
