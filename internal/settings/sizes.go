package settings

import (
	"cmp"
	"fmt"
	"time"

	"sandbar/internal/sandbox"
)

// DefaultMaxMemoryMiB is the default of SANDBAR_MAX_MEMORY_MIB.
const DefaultMaxMemoryMiB = 64 << 10

const (
	// mibPerTimeout is how much memory and disk a host is expected to move to or from S3
	// within one OperationTimeout.
	mibPerTimeout = 48 << 10
	// mibPerWait is the memory that the host's shorter waits are made for; see ForMemory.
	mibPerWait = 8 << 10
)

// DefaultShape fills in what neither a request nor its template gives.
func (s Service) DefaultShape() sandbox.Shape {
	return sandbox.Shape{VCPU: s.DefaultVCPU, MemoryMiB: s.DefaultMemoryMiB, DiskMiB: s.DefaultDiskMiB}
}

// CheckShape refuses a shape that this deployment does not offer. Zero fields stand for the defaults.
func (s Service) CheckShape(shape sandbox.Shape) error {
	return shape.Or(s.DefaultShape()).CheckWithin(cmp.Or(s.MaxMemoryMiB, DefaultMaxMemoryMiB))
}

// TimeLimit is how long a host may work on one operation of a sandbox of this shape.
// Larger ones get more time, but not so much that collection could take an upload's first objects.
func (s Service) TimeLimit(shape sandbox.Shape) time.Duration {
	scaled := onceForEach(mibPerTimeout, shape.MemoryMiB+shape.DiskMiB, s.OperationTimeout)
	return max(s.OperationTimeout, min(scaled, s.CollectGrace*3/4))
}

// ForMemory lengthens a wait for work that grows with a guest's memory, such as the
// kernel's clearing it at boot, or the guest's writing out its page cache.
func ForMemory(wait time.Duration, shape sandbox.Shape) time.Duration {
	return onceForEach(mibPerWait, shape.MemoryMiB, wait)
}

// onceForEach returns wait for each step of size that has been begun, and at least once.
func onceForEach(step, size int, wait time.Duration) time.Duration {
	return time.Duration(max(1, (size+step-1)/step)) * wait
}

func (s Service) check() error {
	switch {
	case s.MaxMemoryMiB < sandbox.MinMemoryMiB || s.MaxMemoryMiB > sandbox.MaxMemoryMiB:
		return fmt.Errorf("SANDBAR_MAX_MEMORY_MIB is %d; it must be from %d to %d", s.MaxMemoryMiB, sandbox.MinMemoryMiB, sandbox.MaxMemoryMiB)
	case s.DefaultMemoryMiB > s.MaxMemoryMiB:
		return fmt.Errorf("SANDBAR_DEFAULT_MEMORY_MIB is %d; it must be at most SANDBAR_MAX_MEMORY_MIB, which is %d", s.DefaultMemoryMiB, s.MaxMemoryMiB)
	}
	return nil
}

func (h Host) check() error {
	switch {
	case h.SavesAtOnce < 1:
		return fmt.Errorf("SANDBAR_SAVES_AT_ONCE is %d; it must be at least 1", h.SavesAtOnce)
	case h.LargeSavesAtOnce < 1:
		return fmt.Errorf("SANDBAR_LARGE_SAVES_AT_ONCE is %d; it must be at least 1", h.LargeSavesAtOnce)
	case h.DiskSavesAtOnce < 1:
		return fmt.Errorf("SANDBAR_DISK_SAVES_AT_ONCE is %d; it must be at least 1", h.DiskSavesAtOnce)
	case h.DiskSaveInterval != 0 && (h.DiskSaveInterval < sandbox.MinDiskSaveInterval || h.DiskSaveInterval > sandbox.MaxDiskSaveInterval):
		return fmt.Errorf("SANDBAR_DISK_SAVE_INTERVAL is %s; it must be from %s to %s, or 0 for no saves",
			h.DiskSaveInterval, sandbox.MinDiskSaveInterval, sandbox.MaxDiskSaveInterval)
	}
	return h.Service.check()
}
