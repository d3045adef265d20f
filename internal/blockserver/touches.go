package blockserver

import (
	"slices"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"sandbar/internal/snapshot"
	"sandbar/internal/snapshot/cache"
)

const (
	// recordedProcesses is more than a host starts within the seconds that each is asked about.
	recordedProcesses = 2048
	// longRun blocks in sequence are a stream, which the reader fetches ahead by itself.
	longRun = 32
)

// touches records the first blocks that each process reads of each entry.
type touches struct {
	mu        sync.Mutex
	byProcess *simplelru.LRU[int, map[cache.ID]*touched]
}

type touched struct {
	blocks []uint32
	// The sequence of the last read began at start, and goes on at next.
	start, next uint32
}

func newTouches() *touches {
	byProcess, _ := simplelru.NewLRU[int, map[cache.ID]*touched](recordedProcesses, nil) // fails only for a size below 1
	return &touches{byProcess: byProcess}
}

func (all *touches) note(process int, entry cache.ID, offset int64, length int) {
	first, last := uint32(offset/snapshot.BlockSize), uint32((offset+int64(length)-1)/snapshot.BlockSize)
	all.mu.Lock()
	defer all.mu.Unlock()
	entries, known := all.byProcess.Get(process)
	if !known {
		entries = map[cache.ID]*touched{}
		all.byProcess.Add(process, entries)
	}
	if entries[entry] == nil {
		entries[entry] = new(touched)
	}
	t := entries[entry]
	if first < t.start || first > t.next+longRun/2 {
		t.start, t.next = first, first
	}
	t.next = max(t.next, last+1)
	for index := first; index <= last && index < t.start+longRun && len(t.blocks) < snapshot.MaxStartDriveBlocks; index++ {
		if !slices.Contains(t.blocks, index) {
			t.blocks = append(t.blocks, index)
		}
	}
}

func (all *touches) take(process int) map[cache.ID][]uint32 {
	all.mu.Lock()
	defer all.mu.Unlock()
	entries, _ := all.byProcess.Peek(process)
	all.byProcess.Remove(process)
	blocks := map[cache.ID][]uint32{}
	for entry, t := range entries {
		blocks[entry] = t.blocks
	}
	return blocks
}
