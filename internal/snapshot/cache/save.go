package cache

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"syscall"

	"sandbar/internal/snapshot"
	"sandbar/internal/sparse"
)

// SaveRequest names the files of a snapshot.
type SaveRequest = snapshot.SaveRequest

// Saved describes a snapshot that is wholly in S3.
type Saved = snapshot.Saved

// Save uploads a snapshot and then adopts its files by hard link, so that a
// wake on this host downloads nothing that the guest wrote. If it succeeds the
// caller removes its own names for the files and must never write to them. So
// for a VM that may run again, pass a sparse.Clone of its disk.
//
// An overlay becomes a partial entry, to whose holes the block server may add the snapshot's blocks.
func (c *Cache) Save(ctx context.Context, req SaveRequest) (Saved, error) {
	c.compareWithParents(&req)
	saved, err := c.store.Save(ctx, req)
	if err != nil {
		return Saved{}, err
	}
	files := map[key]string{{File{saved.Ref, snapshot.Disk}, req.DiskOverlay != nil}: req.Disk}
	if req.Memory != "" {
		files[key{File: File{saved.Ref, snapshot.State}}] = req.State
		files[key{File{saved.Ref, snapshot.Memory}, req.MemoryOverlay != nil}] = req.Memory
	}
	c.adopt(ctx, saved.Manifest, files)
	return saved, nil
}

// SaveBlob uploads the file at path unless owner has it, adopts it as Save
// does, and returns its ref.
func (c *Cache) SaveBlob(ctx context.Context, owner, path string) (string, error) {
	ref, err := c.store.PutBlob(ctx, owner, path)
	if err != nil || c.Has(Blob(ref)) {
		return ref, err
	}
	m, err := c.store.Manifest(ctx, ref)
	if err != nil {
		return "", err
	}
	c.adopt(ctx, m, map[key]string{{File: Blob(ref)}: path})
	return ref, nil
}

// adopt only logs a failure: the upload stands, and costs a download later.
func (c *Cache) adopt(ctx context.Context, m *snapshot.Manifest, files map[key]string) {
	index, err := m.Index()
	for k, path := range files {
		if err == nil {
			err = c.publish(k, index, func(dir string) error { return link(filepath.Join(dir, dataFile), path) })
		}
	}
	if err != nil {
		slog.WarnContext(ctx, "cannot keep an upload in the cache", "ref", m.Ref, "error", err)
	}
}

// link gives src the new name dst, or copies it if it is on another file system
// or is a symbolic link, whose target we would not hold.
func link(dst, src string) error {
	info, err := os.Lstat(src)
	if err != nil {
		return err
	}
	if info.Mode().IsRegular() {
		if err := os.Link(src, dst); !errors.Is(err, syscall.EXDEV) {
			return err
		}
	}
	return sparse.Clone(dst, src)
}
