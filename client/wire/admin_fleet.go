package wire

import "time"

// Node is a host: a machine that runs sandboxes.
type Node struct {
	NodeHealth
	URL       string    `json:"url"`
	Cordoned  bool      `json:"cordoned"`
	Restores  []Compat  `json:"restores" doc:"The kinds of memory snapshot that it can restore. It makes the first."`
	Capacity  Resources `json:"capacity"`
	Reserved  Resources `json:"reserved"`
	Sandboxes int       `json:"sandboxes"`
	StartedAt time.Time `json:"started_at"`

	InstanceID  string    `json:"instance_id,omitempty" doc:"The EC2 instance that it runs on."`
	Quarantine  string    `json:"quarantine,omitempty" doc:"The failure that made the host stop taking sandboxes."`
	Stuck       []StuckVM `json:"quarantined_vms,omitempty" doc:"VMs that could not be cleaned up."`
	SavesBehind int       `json:"saves_behind,omitempty" doc:"Sandboxes whose disks have changes that should be saved by now."`
}

// NodeHealth says whether a host is alive and takes sandboxes.
type NodeHealth struct {
	ID         string    `json:"id"`
	State      string    `json:"state" doc:"ready, cordoned, draining, drained, quarantined, disk_pressure, closing or lost."`
	Healthy    bool      `json:"healthy"`
	LeaseUntil time.Time `json:"lease_until"`
}

// Resources is a host's capacity, or the part of it that VMs have reserved.
type Resources struct {
	VCPU      int `json:"vcpu"`
	MemoryMiB int `json:"memory_mib"`
	DiskMiB   int `json:"disk_mib"`
}

// Compat is a kind of memory snapshot. A host restores only the kinds that it lists.
type Compat struct {
	VMM     string `json:"vmm"`
	Version string `json:"version"`
	CPU     string `json:"cpu"`
}

// StuckVM is a VM that its host could not clean up. It is cut off from its sandbox
// and from the network.
type StuckVM struct {
	ID      string `json:"id"`
	Sandbox string `json:"sandbox_id,omitempty"`
	Cause   string `json:"cause"`
}

// NodeSandbox is a sandbox as the operator sees it on a host.
type NodeSandbox struct {
	Sandbox
	OrgID string `json:"org_id"`
}

// DrainRequest moves a host's sandboxes away.
type DrainRequest struct {
	Mode string `json:"mode,omitempty" enum:"gentle,forced" doc:"What no other host has room for is left running (gentle, the default) or suspended (forced)."`
}

// PoolSubject says which template is kept warm, and in which size.
type PoolSubject struct {
	OrgID     string `json:"org_id,omitempty" doc:"The template's owner; absent for a built-in one."`
	Template  string `json:"template_name"`
	VCPU      int    `json:"vcpu" minimum:"1"`
	MemoryMiB int    `json:"memory_mib" minimum:"1"`
	DiskMiB   int    `json:"disk_mib,omitempty" doc:"The template's default if absent."`
}

// PoolSettings creates or replaces a warm pool.
type PoolSettings struct {
	PoolSubject
	ContentHash   string `json:"content_hash,omitempty" doc:"The release; the one tagged latest if absent."`
	Target        int    `json:"target_ready_slots" doc:"For the whole fleet."`
	RefillPerTick int    `json:"refill_per_tick" doc:"Starts a second on each host."`
	MaxWarming    int    `json:"max_warming_slots" doc:"Starts at once on each host."`
	Enabled       *bool  `json:"enabled,omitempty" doc:"True if absent."`
}

// WarmPool is a set of VMs that are started ahead of time, with their current
// counts.
type WarmPool struct {
	ID string `json:"id"`
	PoolSettings
	PolicyID *string `json:"policy_id"`
	Warming  int     `json:"warming_slots"`
	Ready    int     `json:"ready_slots"`
	Claimed  int     `json:"claimed_slots"`
}

// PolicySettings creates or replaces a warm pool policy.
type PolicySettings struct {
	PoolSubject
	MinReady       int `json:"min_ready_slots" doc:"For each retained release."`
	MaxReady       int `json:"max_ready_slots" doc:"For all of them together."`
	RetainReleases int `json:"retain_releases"`
}

// WarmPoolPolicy keeps warm pools of a template's newest releases.
type WarmPoolPolicy struct {
	ID string `json:"id"`
	PolicySettings
}
