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

// FindPartial is for the block server. It returns what makes a reader of a partial entry in the cache in
// dir, which another process has open. Such a reader also works once the entry is gone, straight from S3.
func FindPartial(dir string, store *snapshot.Store, id ID) (open func() *snapshot.Reader, _ error) {
	current, err := bootDir(dir)
	if err != nil {
		return nil, err
	}
	entryDir := partialDir(current, id)
	from, err := readSource(entryDir)
	return func() *snapshot.Reader { return from.reader(store, entryDir) }, err
}

func (from source) reader(store *snapshot.Store, entryDir string) *snapshot.Reader {
	copies := copiesIn(entryDir)
	copies.Relatives = from.Relatives
	return store.Reader(from.Ref, from.Part, copies)
}

// partialEntry calls release if it fails, unless that is nil.
func (c *Cache) partialEntry(k key, release func()) (*Entry, error) {
	from, err := readSource(c.entryDir(k))
	if err == nil && from.File != k.File {
		err = fmt.Errorf("the cache has the %s of %s under the same id", from.Part, from.Ref)
	}
	if err != nil {
		if release != nil {
			release()
		}
		return nil, err
	}
	return &Entry{File: k.File, Reader: from.reader(c.store, c.entryDir(k)), Release: release}, nil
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
