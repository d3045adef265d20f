package cache

import (
	"cmp"
	"os"

	"sandbar/internal/snapshot"
	"sandbar/internal/sparse"
)

// compareWithParents adds to req what this host knows of its parents, if they are
// here: the manifests, and on XFS where the files may differ from them. The save
// then reads only what changed.
func (c *Cache) compareWithParents(req *SaveRequest) {
	diskParent := cmp.Or(req.DiskParent, req.Parent)
	if req.ParentManifest = c.wholeManifest(req.Parent); req.DiskParent != "" {
		req.DiskParentManifest = c.wholeManifest(req.DiskParent)
	}
	// A hole means zeros in a whole file and not in an overlay, so each is compared with its own kind.
	if !req.Tracked && req.Memory != "" {
		req.Changed, req.Tracked = c.diverged(req.Memory, key{File{req.Parent, snapshot.Memory}, req.MemoryOverlay != nil})
	}
	if !req.DiskTracked {
		req.DiskChanged, req.DiskTracked = c.diverged(req.Disk, key{File{diskParent, snapshot.Disk}, req.DiskOverlay != nil})
	}
}

// diverged says false if all of the file at path must be read.
func (c *Cache) diverged(path string, from key) ([]sparse.Range, bool) {
	defer c.Hold(from.File)()
	if !c.has(from) {
		return nil, false
	}
	ranges, err := sparse.Diverged(path, c.dataPath(from))
	return ranges, err == nil
}

// wholeManifest returns nil unless an entry has every page of it.
func (c *Cache) wholeManifest(ref string) *snapshot.Manifest {
	if ref == "" {
		return nil
	}
	for _, partial := range []bool{false, true} {
		data, err := os.ReadFile(copiesIn(c.entryDir(key{File{ref, snapshot.Disk}, partial})).Manifest)
		if err != nil {
			continue
		}
		if m, err := snapshot.Decode(ref, data); err == nil {
			return m
		}
	}
	return nil
}
