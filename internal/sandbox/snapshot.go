package sandbox

import (
	"cmp"
	"time"
)

// Compat is what a memory snapshot depends on. It is restored only on a host
// that offers an equal one.
type Compat struct {
	VMM     string `json:"vmm"`
	Version string `json:"version"`
	CPU     string `json:"cpu"`
}

func (c Compat) String() string { return c.VMM + " " + c.Version + " on " + c.CPU }

// Saved names state that is whole in S3.
type Saved struct {
	Manifest string `json:"manifest"`
	// Memory is nil if only the disk was saved, or is to be used.
	Memory *Compat   `json:"memory,omitempty"`
	Shape  Shape     `json:"shape"`
	Bytes  int64     `json:"bytes"`
	At     time.Time `json:"at"`
	// Unflushed says that the guest did not finish flushing, so that some of its
	// files may be only in Memory.
	Unflushed bool `json:"unflushed,omitempty"`
	// HonoursFlushes says that the drive of a VM restored from Memory passes the
	// guest's flushes on. Those of the first release did not.
	HonoursFlushes bool `json:"honours_flushes,omitempty"`
	// UngrownDiskMiB is the size of the disk in Manifest, if Shape has since been given a
	// larger one. The disk grows when it next boots.
	UngrownDiskMiB int `json:"ungrown_disk_mib,omitempty"`
	// Earlier is the last state with memory, if this is a disk that was saved in the background since.
	// It lies within Saved so that any release which replaces Saved also drops it.
	Earlier *Saved `json:"earlier,omitempty"`
}

// DiskMiB is the size of the disk as it was saved. A VM made from s cannot have a smaller one.
func (s *Saved) DiskMiB() int { return cmp.Or(s.UngrownDiskMiB, s.Shape.DiskMiB) }

// Resized returns a copy of s for a VM of another shape. Only a disk alone fits another shape.
func (s *Saved) Resized(shape Shape) *Saved {
	resized := *s
	resized.Shape, resized.UngrownDiskMiB = shape, 0
	if s.DiskMiB() < shape.DiskMiB {
		resized.UngrownDiskMiB = s.DiskMiB()
	}
	return &resized
}

// DiskOnly says whether a VM made from s must boot.
func (s *Saved) DiskOnly() bool { return s.Memory == nil }

// WithoutMemory returns a copy of s that is used for its disk alone.
func (s *Saved) WithoutMemory() *Saved {
	disk := *s
	disk.Memory, disk.Unflushed, disk.HonoursFlushes, disk.Earlier = nil, false, false, nil
	return &disk
}

func (s *Saved) restingState() State {
	if s.DiskOnly() {
		return Stopped
	}
	return Suspended
}

// SnapshotKind says who asked for a snapshot, and so how long it is kept.
type SnapshotKind string

// The kinds of snapshot.
const (
	SnapshotCheckpoint SnapshotKind = "checkpoint" // until its owner deletes it
	SnapshotPeriodic   SnapshotKind = "periodic"   // until newer ones replace it or its sandbox is deleted
	SnapshotFork       SnapshotKind = "fork"       // unlisted; until every child has taken it up
)

// SnapshotState is how far a snapshot has come.
type SnapshotState string

// The states of a snapshot. One that is being created cannot be deleted.
const (
	SnapshotCreating SnapshotState = "creating"
	SnapshotReady    SnapshotState = "ready"
	SnapshotFailed   SnapshotState = "failed"
)

// Snapshot is the record of saved state that sandboxes can be made from or rolled back to.
type Snapshot struct {
	ID       string        `json:"id"`
	Org      string        `json:"org"`
	Sandbox  string        `json:"sandbox"`
	Kind     SnapshotKind  `json:"kind"`
	Label    string        `json:"label,omitempty"`
	DiskOnly bool          `json:"disk_only,omitempty"`
	State    SnapshotState `json:"state"`
	Failure  string        `json:"failure,omitempty"`
	Saved    *Saved        `json:"saved,omitempty"`
	// Children are the forks that wait for it.
	Children []string `json:"children,omitempty"`

	Template  string    `json:"template"`
	Image     Image     `json:"image"`
	Shape     Shape     `json:"shape"`
	CreatedAt time.Time `json:"created_at"`
}

// NewSnapshot returns the record for a Checkpoint or Fork of s to complete.
func (s *Sandbox) NewSnapshot(kind SnapshotKind, now time.Time) *Snapshot {
	return &Snapshot{
		ID: NewID(SnapshotPrefix), Org: s.Org, Sandbox: s.ID, Kind: kind, State: SnapshotCreating,
		Template: s.Template, Image: s.Image, Shape: s.Shape, CreatedAt: now,
	}
}

// Pins are the objects in S3 that the snapshot needs.
func (s *Snapshot) Pins() []string {
	if s.Saved == nil {
		return nil
	}
	return append(s.Image.Blobs(), s.Saved.Manifest)
}

// Periodic asks for a snapshot every so often while the sandbox runs.
type Periodic struct {
	Every time.Duration `json:"every"`
	Keep  int           `json:"keep"`
}

// retain notes a periodic snapshot and retires the oldest beyond the number to
// keep. A failed one is retired at once, so that it displaces no good one.
func (s *Sandbox) retain(snapshot Snapshot) {
	snapshot.Image, snapshot.Template = Image{}, "" // the sandbox pins its own image
	if snapshot.State != SnapshotReady {
		s.Retired = append(s.Retired, snapshot)
		return
	}
	keep := MaxPeriodicKept
	if s.Periodic != nil {
		keep = s.Periodic.Keep
	}
	s.Retained = append(s.Retained, snapshot)
	extra := max(0, len(s.Retained)-keep)
	s.Retired, s.Retained = append(s.Retired, s.Retained[:extra]...), s.Retained[extra:]
}
