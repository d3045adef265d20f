package wire

import "time"

// Sandbox is a sandbox as its owner sees it. State is one of the State constants.
type Sandbox struct {
	ID               string             `json:"id"`
	Name             *string            `json:"name"`
	State            string             `json:"state" doc:"creating, starting, running, pausing, paused, resuming, suspending, suspended, restoring, stopping, stopped, migrating, deleting or failed."`
	FailureCode      *string            `json:"failure_code"`
	Conditions       []SandboxCondition `json:"conditions"`
	Notice           *Notice            `json:"notice" doc:"The latest thing that the service did to it unasked. The reason is host_disk_full or restarted_after_host_lost."`
	Template         *string            `json:"template"`
	Image            string             `json:"image,omitempty" doc:"The OCI image that it came from, spelled in full. Then template has the same."`
	TemplateDigest   *string            `json:"template_digest"`
	Resources        SandboxResources   `json:"resources" doc:"As requested."`
	Allocated        SandboxResources   `json:"allocated_resources" doc:"With the defaults filled in."`
	VMM              *string            `json:"vmm" doc:"What last ran it: firecracker or qemu."`
	Metadata         Metadata           `json:"metadata"`
	ExpiresAt        *time.Time         `json:"expires_at" doc:"When a timer next acts on it if nobody uses it."`
	IdleTimeout      *string            `json:"idle_timeout"`
	IdleAction       *string            `json:"idle_action"`
	MaxLifetime      string             `json:"max_lifetime,omitempty"`
	SavedAt          *time.Time         `json:"saved_at" doc:"When the state that a wake or a restore would run was saved."`
	SavedWithMemory  bool               `json:"saved_with_memory" doc:"That state has memory and processes, not only the disk."`
	UnsavedWorkLost  bool               `json:"unsaved_work_lost" doc:"It has failed, and a start gives up what it did after disk_saved_at, and a restore what it did after saved_at."`
	DiskSavedAt      *time.Time         `json:"disk_saved_at" doc:"What it wrote before this time is saved. A start boots that disk."`
	DiskSaveInterval string             `json:"disk_save_interval" doc:"A duration, off, or default for the deployment's."`
	OnHostLoss       string             `json:"on_host_loss" doc:"fail or restart."`
	CreatedAt        time.Time          `json:"created_at"`
	UpdatedAt        time.Time          `json:"updated_at"`
}

// SandboxCondition says whether one aspect of a sandbox is ready, and why.
type SandboxCondition struct {
	Type    string `json:"condition_type" doc:"ready or network_ready."`
	Status  string `json:"status" doc:"true, false or unknown."`
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// Notice tells a sandbox's owner about something that the service did to it unasked.
type Notice struct {
	Reason  string    `json:"reason"`
	Message string    `json:"message"`
	At      time.Time `json:"at"`
}

// SandboxResources is the size of a sandbox. A nil field was left to its default.
type SandboxResources struct {
	VCPU      *int `json:"vcpu"`
	MemoryMiB *int `json:"memory_mib"`
	DiskMiB   *int `json:"disk_mib"`
}

// ResourcesRequest asks for a size. Leave a field nil for its default.
type ResourcesRequest struct {
	VCPU      *int `json:"vcpu,omitempty" doc:"1 to 32."`
	MemoryMiB *int `json:"memory_mib,omitempty" doc:"From 512 to the deployment's ceiling, which is 65536 by default."`
	DiskMiB   *int `json:"disk_mib,omitempty" doc:"1 to 131072."`
}

// CreateSandboxRequest describes a new sandbox. It needs one of Template, Image and SnapshotID.
type CreateSandboxRequest struct {
	Template      *string           `json:"template,omitempty" doc:"NAME, NAME:TAG or NAME@sha256:HEX. Required unless image or snapshot_id is given."`
	Image         string            `json:"image,omitempty" example:"python:3.12-slim" doc:"An OCI image to start from, in place of a template. Its first use converts it, and the create waits for that."`
	ImagePull     string            `json:"image_pull,omitempty" enum:"missing,always" doc:"With image: always asks the registry what the tag names now. The default, missing, uses an earlier conversion."`
	RegistryLogin *RegistryLogin    `json:"registry_login,omitempty" doc:"With image: the login for its registry, if it has to be pulled."`
	SnapshotID    string            `json:"snapshot_id,omitempty" doc:"A snapshot to start from, in place of a template."`
	DiscardMemory bool              `json:"discard_memory,omitempty" doc:"With snapshot_id: boot from the snapshot's disk alone, so that resources may differ from the snapshot's."`
	Runtime       string            `json:"runtime,omitempty" enum:"fc,firecracker,ch,cloud-hypervisor,gv,gvisor" doc:"Only fc and firecracker are offered."`
	Name          string            `json:"name,omitempty"`
	Env           map[string]string `json:"env,omitempty" doc:"Inherited by commands, and never returned."`
	Metadata      Metadata          `json:"metadata,omitempty" doc:"Strings, 64-bit integers and booleans."`
	Resources     ResourcesRequest  `json:"resources,omitzero"`

	NetworkPolicy  PolicyDocument `json:"network_policy,omitzero" doc:"Replaces the template's."`
	EgressProfiles []string       `json:"egress_profiles,omitempty" doc:"Named allow-lists to add to the policy."`

	IdleTimeout   *string        `json:"idle_timeout,omitempty" example:"15m"`
	IdleAction    string         `json:"idle_action,omitempty" enum:"suspend,delete"`
	AutoLifecycle *AutoLifecycle `json:"auto_lifecycle,omitempty"`
	MaxLifetime   *string        `json:"max_lifetime,omitempty" doc:"Deletes the sandbox once it has been running or paused for this long in all."`

	DiskSaveInterval string `json:"disk_save_interval,omitempty" example:"30s" doc:"How soon what it writes is saved while it runs: 5s to 24h, off, or default for the deployment's."`
	OnHostLoss       string `json:"on_host_loss,omitempty" enum:"fail,restart" doc:"With restart, it is started from its newest disk when its host is lost."`

	VolumeMounts []any `json:"volume_mounts,omitempty" hidden:"true"`
}

// UpdateSandboxRequest changes the settings that are neither nil nor empty.
type UpdateSandboxRequest struct {
	Metadata      *Metadata            `json:"metadata,omitempty" doc:"Replaces all of it."`
	Resources     *ResourcesRequest    `json:"resources,omitempty" doc:"The new size of a stopped or failed sandbox. Its disk can grow, but not shrink."`
	NetworkPolicy *NetworkPolicyChange `json:"network_policy,omitempty"`
	AutoLifecycle *AutoLifecycleChange `json:"auto_lifecycle,omitempty"`

	DiskSaveInterval string `json:"disk_save_interval,omitempty" example:"30s" doc:"How soon what it writes is saved while it runs: 5s to 24h, off, or default for the deployment's."`
	OnHostLoss       string `json:"on_host_loss,omitempty" enum:"fail,restart" doc:"With restart, it is started from its newest disk when its host is lost."`
}

// StartRequest is the body of the start action.
type StartRequest struct {
	DiscardMemory bool `json:"discard_memory,omitempty" doc:"Boot a suspended sandbox from its disk, and give up its memory and processes."`
}

// ForkRequest asks for copies of a sandbox.
type ForkRequest struct {
	Count    *int     `json:"count,omitempty" doc:"1 to 100; 1 if absent."`
	DiskOnly bool     `json:"disk_only,omitempty" doc:"Boot the copies from the disk, with no running process."`
	Names    []string `json:"names,omitempty" doc:"One for each copy; the parent's if absent."`
}

// SetTimeoutRequest replaces a sandbox's idle timeout.
type SetTimeoutRequest struct {
	Timeout string `json:"timeout" example:"15m"`
}

// SetTimeoutResponse gives the new idle timeout, and when it next expires.
type SetTimeoutResponse struct {
	SandboxID   string     `json:"sandbox_id"`
	IdleTimeout string     `json:"idle_timeout"`
	ExpiresAt   *time.Time `json:"expires_at"`
}

// GuestStats is one sample of what a running sandbox uses. It is also the data of a
// "metrics" event.
type GuestStats struct {
	SandboxID            string `json:"sandbox_id"`
	CPUMax               string `json:"cpu_max"`
	MemoryMax            uint64 `json:"memory_max"`
	MemoryCurrent        uint64 `json:"memory_current"`
	PidsMax              uint64 `json:"pids_max"`
	PidsCurrent          uint64 `json:"pids_current"`
	CPUUsageUsec         uint64 `json:"cpu_usage_usec"`
	DiskMax              uint64 `json:"disk_max"`
	DiskCurrent          uint64 `json:"disk_current"`
	NetworkTxBytes       uint64 `json:"network_tx_bytes"`
	NetworkRxBytes       uint64 `json:"network_rx_bytes"`
	NetGatewayReachable  bool   `json:"net_gateway_reachable" doc:"True in every sample, since the sample crossed that link."`
	TCPActiveConnections int64  `json:"tcp_active_connections"`
	TCPTotalConnections  int64  `json:"tcp_total_connections"`
	TCPDeniedConnections int64  `json:"tcp_denied_connections"`
	UDPActiveMappings    int64  `json:"udp_active_mappings" doc:"Always 0: no UDP is forwarded."`
	BytesForwarded       int64  `json:"bytes_forwarded"`
}

// The states in which a sandbox rests. Every other state, such as "creating" or
// "suspending", means that an operation is under way.
const (
	StateRunning   = "running"
	StatePaused    = "paused"    // frozen on its host
	StateSuspended = "suspended" // memory and disk are saved, and it has no host
	StateStopped   = "stopped"   // only the disk is saved
	StateFailed    = "failed"
)

// The modes of a NetworkPolicyChange and an AutoLifecycleChange.
const (
	ModeSet     = "set"                      // use the policy in the request
	ModeInherit = "inherit_template_default" // return to the template's policy
)

// The values of DiskSaveInterval that are not durations.
const (
	DiskSavesDefault = "default"
	DiskSavesOff     = "off"
)

// The values of OnHostLoss.
const (
	OnHostLossFail    = "fail"
	OnHostLossRestart = "restart"
)
