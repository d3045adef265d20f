// Package cache keeps the files of snapshots and blobs on a host's disk.
//
// A whole entry is a sparse read-only file, which may be hard-linked into jails. A partial
// entry has the blocks that were asked for so far, and guests read it through the block server.
package cache

import (
	"context"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"sandbar/internal/bootid"
	"sandbar/internal/snapshot"
)

// Cache is safe for concurrent use, by one process. The block server may read it meanwhile.
type Cache struct {
	// Reserve, if it is set before use, is asked for the space of each download and
	// may refuse it. diskBytes is the part of bytes that is a writable disk's.
	Reserve func(bytes, diskBytes int64) (release func(), err error)

	store    *snapshot.Store
	dir      string
	maxBytes int64
	policy   policy

	indexing singleflight.Group
	// completing lets one partial entry at a time be fetched whole.
	completing chan struct{}
	// noted has the starts that NoteStart has dealt with.
	noted *lru.Cache[notedStart, struct{}]

	mu    sync.Mutex
	slots map[key]*slot
	// recovering says that VMs of an earlier process may read partial entries that nobody holds yet.
	recovering bool
	trash      []string // directories for unlock to remove
}

// policy says which files are fetched whole though they could be read on demand.
type policy struct {
	// wholeUpTo is by compressed size. So little arrives sooner in one go than miss by miss.
	wholeUpTo map[snapshot.Part]int64
	// A file that has been started from completeAtStarts times is likely to stay in use. The rest of
	// it is fetched after completeAfter, which leaves the network to those starts.
	completeAtStarts int
	completeAfter    time.Duration
}

var defaultPolicy = policy{
	wholeUpTo:        map[snapshot.Part]int64{snapshot.Memory: 32 << 20, snapshot.Disk: 8 << 20, snapshot.Content: 1 << 20},
	completeAtStarts: 3, completeAfter: 30 * time.Second,
}

// File names one file of a snapshot or a blob.
type File struct {
	Ref  string        `json:"ref"`
	Part snapshot.Part `json:"part"`
}

// Blob names a blob's only file.
func Blob(ref string) File { return File{ref, snapshot.Content} }

// Entry is a file that stays on this host until Release.
type Entry struct {
	File
	// Path is that of a whole entry. It is empty for a partial one.
	Path string
	// Reader reads a partial entry. It is nil for a whole one.
	Reader *snapshot.Reader
	// Release lets the cache evict the file. It may be repeated.
	Release func()
}

// Open takes over dir, keeping the entries that an earlier process left and
// removing everything else in it. Entries that nobody holds take at most
// maxBytes of disk, though no partial one is evicted before Recovered.
func Open(dir string, store *snapshot.Store, maxBytes int64) (*Cache, error) {
	current, err := bootDir(dir)
	if err != nil {
		return nil, err
	}
	c := &Cache{
		store: store, dir: current, maxBytes: maxBytes, policy: defaultPolicy,
		completing: make(chan struct{}, 1), slots: map[key]*slot{}, recovering: true,
	}
	if c.noted, err = lru.New[notedStart, struct{}](notedStarts); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.unlock()
	if err := c.load(); err != nil {
		return nil, fmt.Errorf("open cache %s: %w", dir, err)
	}
	c.evict(maxBytes)
	return c, nil
}

// bootDir is where the entries are. They are never synced, which would slow every
// suspend and wake, so they are trusted only until the machine restarts.
func bootDir(dir string) (string, error) {
	boot, err := bootid.Read()
	if err != nil {
		return "", fmt.Errorf("open cache %s: %w", dir, err)
	}
	return filepath.Join(dir, boot), nil
}

// Store is where the cache fetches from.
func (c *Cache) Store() *snapshot.Store { return c.store }

// Recovered says that the VMs of an earlier process hold their entries again.
func (c *Cache) Recovered() {
	c.mu.Lock()
	defer c.unlock()
	c.recovering = false
	c.evict(c.maxBytes)
}

// Whole returns all of a file, downloading the blocks that no related entry has.
func (c *Cache) Whole(ctx context.Context, file File) (*Entry, error) {
	entries, err := c.Load(ctx, "", Want{File: file})
	if err != nil {
		return nil, err
	}
	return entries[0], nil
}

// Hold keeps what this host has of a file, now or later, from eviction. It fetches nothing.
func (c *Cache) Hold(file File) (release func()) {
	c.mu.Lock()
	defer c.unlock()
	_, releaseWhole := c.hold(key{File: file})
	_, releasePartial := c.hold(key{File: file, partial: true})
	return func() { releaseWhole(); releasePartial() }
}

// Has reports whether all of a file is here.
func (c *Cache) Has(file File) bool { return c.has(key{File: file}) }

func (c *Cache) has(k key) bool {
	c.mu.Lock()
	defer c.unlock()
	s := c.slots[k]
	return s != nil && c.present(s)
}

// forget removes a snapshot or blob from this host, once nobody holds it.
func (c *Cache) forget(ref string) {
	c.mu.Lock()
	defer c.unlock()
	for _, part := range snapshot.Parts {
		for _, partial := range []bool{false, true} {
			if s := c.slots[key{File{ref, part}, partial}]; s != nil {
				s.forgotten = true
			}
		}
	}
	c.evict(c.maxBytes)
}

func (f File) check() error {
	_, kind, _, err := snapshot.ParseRef(f.Ref)
	if err == nil && (kind == snapshot.KindBlob) != (f.Part == snapshot.Content) {
		return fmt.Errorf("%s has no %s: %w", f.Ref, f.Part, snapshot.ErrInvalid)
	}
	return err
}
