package cache

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"log/slog"
	"path/filepath"
	"strconv"
	"time"

	"sandbar/internal/snapshot"
)

// ID names a partial entry to the block server. It follows from the file alone, so it
// means the same to a server that takes over from another.
type ID uint64

// ID is never below 1<<62, and never has the top bit set.
func (f File) ID() ID {
	sum := sha256.Sum256([]byte(f.Ref + "\x00" + string(f.Part)))
	return ID(binary.BigEndian.Uint64(sum[:])>>2 | 1<<62)
}

func partialDir(cacheDir string, id ID) string {
	return filepath.Join(cacheDir, partialPrefix+strconv.FormatUint(uint64(id), 16))
}

// OpenPartial is for the block server. It reads a partial entry of the cache in dir,
// which another process has open. Its error wraps fs.ErrNotExist if there is no such entry.
func OpenPartial(dir string, store *snapshot.Store, id ID) (*snapshot.Reader, error) {
	current, err := bootDir(dir)
	if err != nil {
		return nil, err
	}
	_, reader, err := openPartial(partialDir(current, id), store)
	return reader, err
}

func openPartial(entryDir string, store *snapshot.Store) (File, *snapshot.Reader, error) {
	from, err := readSource(entryDir)
	if err != nil {
		return File{}, nil, err
	}
	copies := copiesIn(entryDir)
	copies.Relatives = from.Relatives
	return from.File, store.Reader(from.Ref, from.Part, copies), nil
}

// partialEntry calls release if it fails, unless that is nil.
func (c *Cache) partialEntry(k key, release func()) (*Entry, error) {
	file, reader, err := openPartial(c.entryDir(k), c.store)
	if err == nil && file != k.File {
		err = fmt.Errorf("the cache has the %s of %s under the same id", file.Part, file.Ref)
	}
	if err != nil {
		if release != nil {
			release()
		}
		return nil, err
	}
	return &Entry{File: k.File, Reader: reader, Release: release}, nil
}

// Partial returns a file's partial entry, for a VM that was started from one. It asks
// nothing of S3: if the entry is gone, an empty one takes its place.
func (c *Cache) Partial(ctx context.Context, file File) (*Entry, error) {
	k := key{file, true}
	release, err := c.acquire(ctx, k, func(context.Context) error { return c.publish(k, nil, nil) })
	if err != nil {
		return nil, err
	}
	return c.partialEntry(k, release)
}

// NoteDamage has the next Load of a file fetch it whole, and so fail before a guest runs.
func (c *Cache) NoteDamage(file File) {
	c.mu.Lock()
	defer c.unlock()
	if s := c.slots[key{file, true}]; s != nil {
		s.damaged = true
	}
}

func (c *Cache) countStart(k key) {
	c.mu.Lock()
	defer c.unlock()
	s := c.slots[k]
	if s.starts++; s.starts == c.policy.completeAtStarts {
		time.AfterFunc(c.policy.completeAfter, func() { c.complete(k) })
	}
}

// complete fetches the rest of a file that is often started from. Guests that
// read the partial entry go on doing so, and it is removed after the last.
func (c *Cache) complete(k key) {
	c.completing <- struct{}{}
	defer func() { <-c.completing }()
	index, err := snapshot.ReadIndex(k.Ref, copiesIn(c.entryDir(k)).Manifest)
	if err != nil || index.File(k.Part).DataBytes() > c.maxBytes {
		return // it has left the cache, or would at once
	}
	whole, err := c.Whole(context.Background(), k.File)
	if err == nil {
		whole.Release()
	} else {
		slog.Warn("cannot fetch the rest of a file that is read on demand", "ref", k.Ref, "part", k.Part, "error", err)
	}
	c.mu.Lock()
	defer c.unlock()
	if s := c.slots[k]; s != nil {
		s.starts, s.forgotten = 0, s.forgotten || err == nil
		c.evict(c.maxBytes)
	}
}
