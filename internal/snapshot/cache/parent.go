package cache

import (
	"sandbar/internal/snapshot"
	"sandbar/internal/sparse"
)

// compareWithParent adds to req what this host knows of its parent, if that is
// here: the manifest, and on XFS where the files may differ from it. The save
// then reads only what changed.
func (c *Cache) compareWithParent(req *SaveRequest) {
	if req.Parent == "" {
		return
	}
	k := key{ref: req.Parent, diskOnly: !c.Has(req.Parent)}
	c.mu.Lock()
	s, release := c.hold(k)
	defer release()
	present, m := c.present(s), s.manifest
	c.unlock()
	if !present {
		return
	}
	if m == nil {
		var err error
		if m, err = c.readManifest(k); err != nil {
			return
		}
	}
	req.ParentManifest = m
	diverged := func(path string, part snapshot.Part) ([]sparse.Range, bool) {
		ranges, err := sparse.Diverged(path, c.path(k, part))
		return ranges, err == nil // else all of it is read
	}
	if !req.DiskTracked {
		req.DiskChanged, req.DiskTracked = diverged(req.Disk, snapshot.Disk)
	}
	if !req.Tracked && req.Memory != "" {
		req.Changed, req.Tracked = diverged(req.Memory, snapshot.Memory)
	}
}
