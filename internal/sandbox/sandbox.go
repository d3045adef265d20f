// Package sandbox holds the states, transitions, policies, ids and limits of
// the service. It does no I/O: time comes in as an argument, and changes go out
// as values for the store to write.
package sandbox

import (
	"encoding/json"
	"slices"
	"strings"
	"time"
)

// State is where a sandbox stands.
type State string

// The states that a record holds. A sandbox leaves one only when an operation ends.
const (
	Creating  State = "creating"  // has never run
	Running   State = "running"   // a VM on Host
	Paused    State = "paused"    // a frozen VM on Host
	Suspended State = "suspended" // memory and disk are in S3
	Stopped   State = "stopped"   // the disk is in S3
	Failed    State = "failed"    // see Failure; Saved is the last state that reached S3
	Deleted   State = "deleted"   // kept only so that late messages find something
)

// The states that Shown reports while an operation is under way.
const (
	Starting   State = "starting"
	Pausing    State = "pausing"
	Resuming   State = "resuming"
	Suspending State = "suspending"
	Restoring  State = "restoring"
	Stopping   State = "stopping"
	Migrating  State = "migrating"
	Deleting   State = "deleting"
)

// Shape is the size of a VM.
type Shape struct {
	VCPU      int `json:"vcpu,omitempty"`
	MemoryMiB int `json:"memory_mib,omitempty"`
	DiskMiB   int `json:"disk_mib,omitempty"`
}

// Metadata holds JSON strings, integers and booleans, undecoded so that large
// integers stay exact.
type Metadata map[string]json.RawMessage

// Sandbox is the record of one computer.
type Sandbox struct {
	ID       string            `json:"id"`
	Org      string            `json:"org"`
	Name     string            `json:"name,omitempty"`
	Metadata Metadata          `json:"metadata,omitempty"`
	Env      map[string]string `json:"env,omitempty"`

	// Template is the reference that the caller gave, or an OCI image's in full. Image is what it named then.
	Template string `json:"template"`
	Image    Image  `json:"image"`
	// Requested is Shape before defaults.
	Requested Shape          `json:"requested"`
	Shape     Shape          `json:"shape"`
	Network   *NetworkPolicy `json:"network,omitempty"`
	Ingress   Ingress        `json:"ingress"`
	Timers
	DiskSaves DiskSaves `json:"disk_saves,omitzero"`
	// TokenSeed is the secret that the sandbox's tokens come from. It never changes.
	TokenSeed string `json:"token_seed,omitempty"`
	// Traffic is nil if only API keys and links reach the sandbox. Its stored name is that of the API that sets it.
	Traffic *TrafficPolicy `json:"e2b,omitempty"`

	State   State  `json:"state"`
	Failure *Error `json:"failure,omitempty"`
	// DiskLost says that its last failure did not leave the VM's disk in Saved.
	DiskLost bool `json:"disk_lost,omitempty"`
	// Evicted says that it was suspended while running only because its host was
	// leaving. To its owner it never slept, so its deadline still counts.
	Evicted bool `json:"evicted,omitempty"`
	// Notice is the latest, if there has been one.
	Notice *Notice `json:"notice,omitempty"`
	// VMM is the name of the monitor that last ran it.
	VMM string `json:"vmm,omitempty"`
	// Boot rises whenever the guest's processes are gone for good. A session
	// that was made under another value is over.
	Boot int64 `json:"boot"`

	// Host is where the VM is, or is to be started. A lost host stays named, so
	// that it can take the sandbox up again if it returns.
	Host     string `json:"host,omitempty"`
	HostLost bool   `json:"host_lost,omitempty"`
	// GoneHost is a lost host that is not expected back. Host is then empty, which
	// every release counts as holding no compute.
	GoneHost string `json:"gone_host,omitempty"`
	// WasPaused says that a failed sandbox was paused, and will be again if its lost host returns.
	WasPaused bool `json:"was_paused,omitempty"`
	// LastHost probably still has Saved in its cache.
	LastHost string `json:"last_host,omitempty"`
	// Epoch rises whenever Host is set or cleared, but for GoneHost. A VM belongs to one epoch.
	Epoch int64 `json:"epoch"`

	// Source is the id of a snapshot to start from that is not ready yet, or of the build that converts its image.
	Source string `json:"source,omitempty"`
	// Saved is the newest state in S3: what a wake or a start uses. See also RestorePoint.
	Saved *Saved `json:"saved,omitempty"`
	// Parent is the manifest that the VM's next snapshot is compared with.
	Parent string `json:"parent,omitempty"`
	// Origin is the manifest that the VM was started from, if it reads that on demand.
	Origin string `json:"origin,omitempty"`

	// Line holds the unfinished operations, in the order in which they run.
	Line    []Operation `json:"line,omitempty"`
	LastSeq int64       `json:"last_seq"`
	// LastOperation is the newest operation's id. Each names the one before it.
	LastOperation string `json:"last_operation,omitempty"`
	// LastEndedAt is when the latest operation ended.
	LastEndedAt time.Time `json:"last_ended_at,omitzero"`

	CreatedAt time.Time `json:"created_at"`
	UpdatedAt time.Time `json:"updated_at"`
	// RungAt is when the reconciler last rang for its line.
	RungAt time.Time `json:"rung_at,omitzero"`

	// Finished and Retired are what this change ended, and Salvaged is a checkpoint
	// that it made with no operation. The store writes them with the sandbox; they
	// are empty when it is read.
	Finished []Operation `json:"-"`
	Retired  []Snapshot  `json:"-"`
	Salvaged *Snapshot   `json:"-"`
}

// Placed says whether a live host is in charge of the sandbox.
func (s *Sandbox) Placed() bool { return s.Host != "" && !s.HostLost }

// Head returns the operation whose turn it is, or nil.
func (s *Sandbox) Head() *Operation {
	if len(s.Line) == 0 {
		return nil
	}
	return &s.Line[0]
}

// QuietSince is when the sandbox was last changed or rung for.
func (s *Sandbox) QuietSince() time.Time { return later(s.UpdatedAt, s.RungAt) }

// maxReviewPause bounds how long work that waits for room lies unseen by the reconciler.
const maxReviewPause = 5 * time.Minute

// NextReview is when the reconciler should look at a sandbox that has work in
// line. The pause doubles while the work waits for room, which the dispatcher's
// rounds look after, or for a fork's snapshot or an image, which ring when they are ready.
func (s *Sandbox) NextReview() time.Time {
	if need := s.Need(); need != NeedPlacement && need != NeedSource {
		return s.QuietSince()
	}
	return s.QuietSince().Add(min(s.QuietSince().Sub(s.UpdatedAt), maxReviewPause))
}

// Doomed says whether the sandbox is deleted, or will be.
func (s *Sandbox) Doomed() bool {
	return s.State == Deleted || slices.ContainsFunc(s.Line, func(op Operation) bool { return op.Action == Delete })
}

// StopOverruled says that a kill or delete waits behind the stop at the head of the line.
func (s *Sandbox) StopOverruled() bool {
	return s.Head() != nil && s.Head().Action == Stop &&
		slices.ContainsFunc(s.Line, func(op Operation) bool { return op.Action == Kill || op.Action == Delete })
}

// Shown is the state to report: State, or the one between it and the next.
func (s *Sandbox) Shown() State {
	head := s.Head()
	if head == nil {
		return s.State
	}
	if head.Action == Migrate {
		return Migrating
	}
	switch work, _ := s.Plan(*head); work {
	case WorkRestore:
		if s.State != Creating {
			return Restoring
		}
	case WorkBoot:
		return Starting
	case WorkPause:
		return Pausing
	case WorkResume:
		return Resuming
	case WorkSuspend:
		return Suspending
	case WorkStop, WorkRollback:
		return Stopping
	case WorkDelete:
		return Deleting
	}
	return s.State
}

// Pins are the objects in S3 that the sandbox needs.
func (s *Sandbox) Pins() []string {
	if s.State == Deleted {
		return nil
	}
	pins := s.Image.Blobs()
	if s.Parent != "" {
		pins = append(pins, s.Parent)
	}
	// An earlier release leaves Origin set when the VM has gone.
	if s.Origin != "" && (s.Host != "" || s.GoneHost != "") {
		pins = append(pins, s.Origin)
	}
	if s.Saved != nil {
		pins = append(pins, s.Saved.Manifest)
	}
	if earlier := s.RestorePoint(); earlier != s.Saved {
		pins = append(pins, earlier.Manifest)
	}
	for _, op := range s.Line {
		if op.Target != nil {
			pins = append(pins, op.Target.Manifest)
		}
		if op.PartialDisk != "" {
			pins = append(pins, op.PartialDisk)
		}
	}
	return pins
}

// TemplateName is Template without its tag or digest. An image's reference stays whole.
func (s *Sandbox) TemplateName() string {
	if IsImageReference(s.Template) {
		return s.Template
	}
	name, _, _ := strings.Cut(strings.ReplaceAll(s.Template, "@", ":"), ":")
	return name
}
