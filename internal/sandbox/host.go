package sandbox

import (
	"slices"
	"time"
)

// Resources are what VMs reserve on a host.
type Resources struct {
	VCPU      int `json:"vcpu"`
	MemoryMiB int `json:"memory_mib"`
	// DiskMiB is zero in the capacity of a host of the first release, which reserves no disk.
	DiskMiB int `json:"disk_mib"`
}

// Plus returns r with room for one more VM.
func (r Resources) Plus(shape Shape) Resources {
	return Resources{r.VCPU + shape.VCPU, r.MemoryMiB + shape.MemoryMiB, r.DiskMiB + shape.DiskMiB}
}

// Times returns n times as much of everything.
func (r Resources) Times(n int) Resources {
	return Resources{n * r.VCPU, n * r.MemoryMiB, n * r.DiskMiB}
}

// Within says whether r fits in limit.
func (r Resources) Within(limit Resources) bool {
	return r.VCPU <= limit.VCPU && r.MemoryMiB <= limit.MemoryMiB && (r.DiskMiB <= limit.DiskMiB || limit.DiskMiB == 0)
}

// PoolCount counts one host's members of a warm pool.
type PoolCount struct {
	Warming int `json:"warming"`
	Ready   int `json:"ready"`
	// Claimed counts the sandboxes on the host that began as members.
	Claimed int `json:"claimed"`
}

// Host is the record of one machine. The host writes all but Lost, Gone,
// ReviewAt, Cordoned and Drain.
type Host struct {
	// ID is a UUID that lasts as long as the host's state directory.
	ID       string `json:"id"`
	URL      string `json:"url"`
	QueueURL string `json:"queue_url"`
	// Certificate is the only one that other hosts accept from it, in DER.
	Certificate []byte `json:"certificate,omitempty"`
	// InstanceID is the EC2 instance that it runs on, if it was told.
	InstanceID string `json:"instance_id,omitempty"`
	// Compat lists the memory snapshots that it can restore; it makes the first kind.
	Compat []Compat `json:"compat"`
	// Features are those of its release.
	Features []Feature `json:"features,omitempty"`
	// Setup is a digest of all that it puts into a boot snapshot: its agent, VMM,
	// CPU, devices and boot settings.
	Setup    string    `json:"setup,omitempty"`
	Capacity Resources `json:"capacity"`
	// Reserved leaves out warm members, which give way to sandboxes.
	Reserved  Resources `json:"reserved"`
	Sandboxes int       `json:"sandboxes"`
	// Images are the digests of images that it probably has in its cache.
	Images []string `json:"images,omitempty"`
	// Warm is keyed by Variant.
	Warm map[string]PoolCount `json:"warm,omitempty"`

	LeaseUntil time.Time `json:"lease_until"`
	// Lost is set by the reconciler once the lease has lapsed, and cleared by a renewal.
	Lost bool `json:"lost,omitempty"`
	// Gone says that a lost host's instance has ended. A renewal clears it.
	Gone bool `json:"gone,omitempty"`
	// ReviewAt is when the reconciler next looks at a lost host.
	ReviewAt time.Time `json:"review_at,omitzero"`
	// Closing says that the host is shutting down.
	Closing  bool `json:"closing,omitempty"`
	Cordoned bool `json:"cordoned,omitempty"`
	// Drain, if set, has the host move its sandboxes away. It is then cordoned too.
	Drain DrainMode `json:"drain,omitempty"`
	// Quarantine says why a host that kept failing starts takes no more. Uncordoning clears it.
	Quarantine string `json:"quarantine,omitempty"`
	// DiskPressure says that too little disk is free to take more VMs.
	DiskPressure bool `json:"disk_pressure,omitempty"`
	// RecentFailures counts the operations that it failed in the last five minutes.
	RecentFailures int `json:"recent_failures,omitempty"`
	// SavesBehind counts its sandboxes whose disks have changes that should be in S3 by now.
	SavesBehind int `json:"saves_behind,omitempty"`
	// Stuck are the VMs that could not be cleaned up. Their room stays reserved.
	Stuck     []StuckVM `json:"stuck,omitempty"`
	StartedAt time.Time `json:"started_at"`
}

// DrainMode says what a draining host does with a sandbox that no other host has room for.
type DrainMode string

// The modes of draining.
const (
	DrainGentle DrainMode = "gentle" // leaves it running
	DrainForced DrainMode = "forced" // suspends it, to wake when there is room
)

// StuckVM is a quarantined VM: it is cut off from its sandbox and the network.
type StuckVM struct {
	ID      string `json:"id"`
	Sandbox string `json:"sandbox_id,omitempty"`
	Cause   string `json:"cause"`
}

// Alive says whether the host holds its lease.
func (h *Host) Alive(now time.Time) bool { return !h.Lost && h.LeaseUntil.After(now) }

// Open says whether the host takes new VMs.
func (h *Host) Open(now time.Time) bool {
	return h.Alive(now) && !h.Closing && !h.Cordoned && h.Quarantine == "" && !h.DiskPressure
}

// Load is the share of its scarcest resource that the host has reserved.
func (h *Host) Load() float64 {
	share := func(reserved, capacity int) float64 { return float64(reserved) / float64(capacity) }
	load := max(share(h.Reserved.VCPU, h.Capacity.VCPU), share(h.Reserved.MemoryMiB, h.Capacity.MemoryMiB))
	if h.Capacity.DiskMiB > 0 {
		load = max(load, share(h.Reserved.DiskMiB, h.Capacity.DiskMiB))
	}
	return load
}

// CanRestore says whether the host can start a VM from saved, which may be nil.
func (h *Host) CanRestore(saved *Saved) bool {
	return saved == nil || saved.DiskOnly() || slices.Contains(h.Compat, *saved.Memory)
}
