// Package volume keeps the file system under a host's guests from filling.
//
// Guests' disks are sparse and overcommitted, so it goes by what is really free.
// It always keeps room for the largest save that any guest could need. What is free
// beyond that room is compared with the minimum, SANDBAR_MIN_FREE_DISK_MIB:
//
//   - Below the minimum, the cache is emptied and the host takes no more VMs.
//   - Below half of it, the margin, the guests that grow fastest are held.
//   - Below zero, every guest that writes is held.
package volume

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"sandbar/internal/host/localdisk"
)

// ErrShort means that the space is needed for the guests that run.
var ErrShort = errors.New("the host is short of disk space")

// freeingTime is how long a file system may take to give back a removed file's space.
const freeingTime = 10 * time.Second

// Cache holds files that can be fetched again.
type Cache interface {
	// Idle returns the bytes that nobody is using.
	Idle() int64
	// Shed removes at least that many of them, if there are so many.
	Shed(bytes int64)
}

// Volume is safe for concurrent use.
type Volume struct {
	disk     localdisk.FS
	dir      string
	size     int64
	minFree  int64
	reflinks bool
	cache    Cache
	// suspendsWaiting counts the saves that will end their VM, and have no claim yet.
	suspendsWaiting atomic.Int32

	mu     sync.Mutex
	guests []*Guest // oldest first
	claims map[*claim]bool
	// free is as last measured. settled is what would be free if no claim had been
	// written to yet; it keeps a save under way from looking like a guest's growth.
	free, settled int64
}

// claim is space that the host is about to write to, or that it has just given back.
type claim struct {
	bytes int64
	// lasts is false for a save, whose files can go once they are uploaded.
	lasts   bool
	endedAt time.Time
}

// Open measures the file system that holds dir.
func Open(disk localdisk.FS, dir string, minFree int64, cache Cache) (*Volume, error) {
	size, _, err := disk.Space(dir)
	if err != nil {
		return nil, fmt.Errorf("measure the file system of %s: %w", dir, err)
	}
	return &Volume{
		disk: disk, dir: dir, size: size, minFree: minFree, reflinks: disk.Reflinks(dir), cache: cache,
		claims: map[*claim]bool{},
	}, nil
}

// Size is that of the whole file system, in bytes.
func (v *Volume) Size() int64 { return v.size }

// Reflinks says whether a clone shares its blocks with its source.
func (v *Volume) Reflinks() bool { return v.reflinks }

// CopyBytes is the space that a clone of so much data takes.
func (v *Volume) CopyBytes(data int64) int64 {
	if v.reflinks {
		return 0
	}
	return data
}

// SaveBytes is the most that saving a guest writes: the memory that has changed,
// the whole image that this is merged into, and a clone of the disk's data.
func (v *Volume) SaveBytes(memory, data int64) int64 { return 2*memory + v.CopyBytes(data) }

// measure returns the free space that no claim has, and the room to keep for a save. It needs v.mu.
func (v *Volume) measure() (unclaimed, kept int64) {
	_, v.free, _ = v.disk.Space(v.dir) // a file system that cannot be measured counts as full
	var open, recent int64
	for each := range v.claims {
		switch {
		case each.endedAt.IsZero():
			open += each.bytes
		case time.Since(each.endedAt) < freeingTime:
			recent += each.bytes
		default:
			delete(v.claims, each)
		}
	}
	// What claims have written is missing from free, so settled lies between free and free
	// plus all claims. Within those bounds it keeps its value, less the growth that Check sees.
	v.settled = min(max(v.settled, v.free), v.free+open+recent)
	for _, guest := range v.guests {
		kept = max(kept, v.SaveBytes(guest.memory, guest.Size))
	}
	return min(v.free, v.settled-open), kept
}

// lacks returns how far the volume is from having room for so much more, or zero or less.
func (v *Volume) lacks(more int64) int64 {
	v.mu.Lock()
	defer v.mu.Unlock()
	unclaimed, kept := v.measure()
	return kept + v.minFree + more - unclaimed
}

// Short says whether so many more bytes would leave less than the minimum, even with an empty cache.
func (v *Volume) Short(more int64) bool {
	lacking := v.lacks(more)
	return lacking > 0 && lacking > v.cache.Idle()
}

// ShortFor is Short for a new guest with so much memory and a clone of so much data.
// Its save may become the largest.
func (v *Volume) ShortFor(memory, data int64) bool {
	v.mu.Lock()
	_, kept := v.measure()
	v.mu.Unlock()
	return v.Short(v.CopyBytes(data) + max(0, v.SaveBytes(memory, data)-kept))
}

// Claim sets space aside for a download or a copy, until release is called. Its error is ErrShort.
func (v *Volume) Claim(bytes int64) (release func(), err error) {
	if bytes == 0 {
		return func() {}, nil
	}
	// What cannot fit anyway must not cost the other guests their cache.
	if v.Short(bytes) {
		return nil, ErrShort
	}
	v.cache.Shed(v.lacks(bytes))
	v.mu.Lock()
	defer v.mu.Unlock()
	if unclaimed, kept := v.measure(); unclaimed-bytes < kept+v.minFree {
		return nil, ErrShort
	}
	return v.add(&claim{bytes: bytes, lasts: true}), nil
}

func (v *Volume) margin() int64 { return v.minFree / 2 }

// add needs v.mu.
func (v *Volume) add(made *claim) (release func()) {
	v.claims[made] = true
	return sync.OnceFunc(func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		if made.endedAt = time.Now(); made.lasts {
			delete(v.claims, made)
			v.settled -= made.bytes
		}
	})
}
