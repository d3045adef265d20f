package blockserver

import (
	"context"
	"encoding/json"
	"os"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"sandbar/internal/blockserver/overlay"
	"sandbar/internal/snapshot"
	"sandbar/internal/snapshot/cache"
)

// node is a file that the server has open. It has a disk or a reader.
type node struct {
	reader *snapshot.Reader
	disk   *overlay.Disk
	// source is the entry that the disk lies over.
	source cache.ID

	// users counts the requests that are under way. retired says that the node goes once there are none.
	users   int
	retired bool
}

// nodes opens each file when a request names it, from what is on disk.
type nodes struct {
	dirs  Dirs
	store *snapshot.Store
	// under reads a partial entry for a disk that lies over it.
	under func(ctx context.Context, entry cache.ID, into []byte, offset int64) error

	mu   sync.Mutex
	open map[nodeID]*node
	// seen lets a file be read on after its entry has been removed. A hostd of an earlier
	// release removes every partial entry, and would put none back.
	seen *simplelru.LRU[nodeID, func() *snapshot.Reader]
}

// seenEntries is far more than a host's VMs have open at once.
const seenEntries = 16 << 10

func newNodes(dirs Dirs, store *snapshot.Store, under func(context.Context, cache.ID, []byte, int64) error) *nodes {
	seen, _ := simplelru.NewLRU[nodeID, func() *snapshot.Reader](seenEntries, nil) // fails only for a size below 1
	return &nodes{dirs: dirs, store: store, under: under, open: map[nodeID]*node{}, seen: seen}
}

// use returns a node, which stays open until done is called.
func (all *nodes) use(id nodeID) (n *node, done func(), err error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if n = all.open[id]; n == nil {
		if n, err = all.load(id); err != nil {
			return nil, nil, err
		}
		all.open[id] = n
	}
	n.users++
	return n, func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		n.users--
		all.closeIfRetired(id)
	}, nil
}

func (all *nodes) load(id nodeID) (*node, error) {
	if id.isDisk() {
		return all.loadDisk(id)
	}
	found, err := cache.FindPartial(all.dirs.Cache, all.store, cache.ID(id))
	if err == nil {
		all.seen.Add(id, found)
	}
	open, known := all.seen.Get(id)
	if !known {
		return nil, err
	}
	return &node{reader: open()}, nil
}

func (all *nodes) loadDisk(id nodeID) (*node, error) {
	var record diskRecord
	data, err := os.ReadFile(all.dirs.diskRecord(id))
	if err == nil {
		err = json.Unmarshal(data, &record)
	}
	if err != nil {
		return nil, err
	}
	disk, err := overlay.Open(record.Path, func(ctx context.Context, into []byte, offset int64) error {
		return all.under(ctx, record.Under, into, offset)
	})
	return &node{disk: disk, source: record.Under}, err
}

// retire closes a node, so that a removed disk takes no space and an unused file no memory.
// If another process still has the file open, its next request opens the node again.
func (all *nodes) retire(id nodeID) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if n := all.open[id]; n != nil && n.disk != nil {
		all.retireOne(nodeID(n.source))
	}
	all.retireOne(id)
}

func (all *nodes) retireOne(id nodeID) {
	if n := all.open[id]; n != nil {
		n.retired = true
		all.closeIfRetired(id)
	}
}

func (all *nodes) closeIfRetired(id nodeID) {
	if n := all.open[id]; n.retired && n.users == 0 {
		if delete(all.open, id); n.disk != nil {
			_ = n.disk.Close() // what must be durable has been synced
		}
	}
}
