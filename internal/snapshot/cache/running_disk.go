package cache

import (
	"context"
	"os"
	"path/filepath"

	"sandbar/internal/snapshot"
)

// RunningDisk is one of a series of saves of a running guest's disk, each of which builds on the last.
type RunningDisk struct {
	SaveRequest
	// OnlyChanged says that the file has only DiskChanged. The rest is as in Parent.
	OnlyChanged bool
	// Dir is the caller's. It keeps the last manifest there for the next save.
	Dir string
}

// SaveRunningDisk is Save that adds nothing to the cache. The next save replaces this one
// within a minute, and it is read only if this host is lost. The caller may go on changing the file.
func (c *Cache) SaveRunningDisk(ctx context.Context, disk RunningDisk) (Saved, error) {
	req := disk.SaveRequest
	copies := snapshot.Copies{Manifest: filepath.Join(disk.Dir, manifestFile), Data: filepath.Join(disk.Dir, "fetched")}
	defer os.Remove(copies.Data)
	c.compareWithParents(&req)
	if data, err := os.ReadFile(copies.Manifest); err == nil && req.ParentManifest == nil {
		req.ParentManifest, _ = snapshot.Decode(req.Parent, data) // without it, Save downloads the parent
	}
	if disk.OnlyChanged {
		req.DiskOverlay = &snapshot.Overlay{Own: req.DiskChanged, Under: c.store.Reader(req.Parent, snapshot.Disk, copies)}
		req.DiskTracked, req.DiskChanged = false, nil
	}
	saved, err := c.store.Save(ctx, req)
	if err != nil {
		return Saved{}, err
	}
	if data, err := saved.Manifest.Encode(); err == nil {
		_ = os.WriteFile(copies.Manifest, data, 0o600) // it is checked when it is read
	}
	return saved, nil
}
