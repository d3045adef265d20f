package sandbox

import "time"

// Action is what an operation is asked to do.
type Action string

// The actions.
const (
	Create     Action = "create"
	Pause      Action = "pause"
	Resume     Action = "resume"
	Suspend    Action = "suspend"
	Restore    Action = "restore"
	Wake       Action = "wake"
	Stop       Action = "stop"
	Kill       Action = "kill"
	Start      Action = "start"
	Update     Action = "update"
	Checkpoint Action = "checkpoint"
	Fork       Action = "fork"
	Rollback   Action = "rollback"
	Migrate    Action = "migrate" // through S3 to another host
	Delete     Action = "delete"
	// PendingRollback turns into Rollback when the checkpoint that it awaits is saved.
	// It has a name of its own so that a release which does not know it refuses it.
	PendingRollback Action = "pending_rollback"
)

// Requester says who asked for an operation. The zero value is the sandbox's owner.
type Requester string

// The requesters other than the owner.
const (
	ByTimer Requester = "timer"
	ByHost  Requester = "host" // it is shutting down, draining or short of disk
	// ByRecovery is the start after a lost host that the owner chose beforehand.
	ByRecovery Requester = "recovery"
)

// OperationState is how far an operation has come.
type OperationState string

// An operation goes from queued to running, perhaps back, and ends in one of the rest.
const (
	OpQueued    OperationState = "queued"
	OpRunning   OperationState = "running"
	OpSucceeded OperationState = "succeeded"
	OpFailed    OperationState = "failed"
	OpCanceled  OperationState = "canceled"
	OpExpired   OperationState = "expired"
)

// Operation is one accepted request to change a sandbox. Callers fill in Action
// and its arguments; Enqueue fills in the rest.
type Operation struct {
	Action Action `json:"action"`
	// Patch is Update's argument.
	Patch *Patch `json:"patch,omitempty"`
	// Snapshot is the record that Checkpoint and Fork complete.
	Snapshot *Snapshot `json:"snapshot,omitempty"`
	// Children are Fork's new sandboxes, which wait for Snapshot.
	Children []string `json:"children,omitempty"`
	// Target and Restart are Rollback's arguments.
	Target  *Saved `json:"target,omitempty"`
	Restart bool   `json:"restart,omitempty"`
	// Awaits is the id of the snapshot that PendingRollback goes back to.
	Awaits string `json:"awaits,omitempty"`
	// Conversion is the id of the build that a Create has had to wait for, if any.
	Conversion string `json:"conversion,omitempty"`
	// DiscardMemory has Start boot from the disk although memory was saved.
	DiscardMemory bool      `json:"discard_memory,omitempty"`
	By            Requester `json:"by,omitempty"`
	// ToEarlier lets a Restore go back to Saved.Earlier. A release that does not know that
	// state promises its caller the newest disk, and leaves this unset.
	ToEarlier bool `json:"to_earlier,omitempty"`
	// Why explains an operation that the owner did not ask for and could not expect.
	Why string `json:"why,omitempty"`
	// Withdrawable says that the operation is wanted only by callers who wait for
	// it, and Claims how many of them have not given up.
	Withdrawable bool `json:"withdrawable,omitempty"`
	Claims       int  `json:"claims,omitempty"`
	// Cap is the organization's egress cap as a Create read it, so that the host need not read it again.
	Cap *EgressCap `json:"cap,omitempty"`
	// RequestID is that of the request that asked for it, for logs.
	RequestID string `json:"request_id,omitempty"`
	// Trace is that request's W3C traceparent. A doorbell could not carry it: they are lost and merged.
	Trace string `json:"trace,omitempty"`

	ID      string         `json:"id"`
	Org     string         `json:"org"`
	Sandbox string         `json:"sandbox"`
	Seq     int64          `json:"seq"`
	State   OperationState `json:"state"`
	// Previous is the id of the sandbox's operation before this one.
	Previous string `json:"previous,omitempty"`
	// Needs are the features that its host must have.
	Needs []Feature `json:"needs,omitempty"`
	// PartialDisk is how far the dispatcher has come with NeedDisk: a manifest
	// of the disk alone, some of whose blocks still lie beside memory.
	PartialDisk string `json:"partial_disk,omitempty"`
	// Relaunch says that Rollback or Migrate has only the new VM left to start.
	Relaunch bool `json:"relaunch,omitempty"`
	// RefusedBy are the last hosts that handed the operation back.
	RefusedBy []string `json:"refused_by,omitempty"`
	// RefusedUntil is when those hosts may be asked again.
	RefusedUntil time.Time `json:"refused_until,omitzero"`
	// WaitingSince is when it first needed a host and had none.
	WaitingSince time.Time `json:"waiting_since,omitzero"`

	Error *Error `json:"error,omitempty"`
	// Outcome is the sandbox's state when the operation ended.
	Outcome State   `json:"outcome,omitempty"`
	Events  []Event `json:"events,omitempty"`

	CreatedAt   time.Time `json:"created_at"`
	StartedAt   time.Time `json:"started_at,omitzero"`
	CompletedAt time.Time `json:"completed_at,omitzero"`
}

// EgressCap holds an organization's cap. Policy is nil if it has none.
type EgressCap struct {
	Policy *NetworkPolicy `json:"policy,omitempty"`
}

// carriedCapAge is how long the cap that an operation carries may stand for the organization's.
const carriedCapAge = 5 * time.Second

// CarriedCap returns the egress cap that the head of the line carries, and whether it has a recent one.
func (s *Sandbox) CarriedCap(now time.Time) (_ *NetworkPolicy, carried bool) {
	if head := s.Head(); head != nil && head.Cap != nil && now.Sub(head.CreatedAt) < carriedCapAge {
		return head.Cap.Policy, true
	}
	return nil, false
}

// Event is one step in an operation's history.
type Event struct {
	// Type is created, claimed, requeued, error, completed, failed, canceled or expired.
	Type string    `json:"type"`
	At   time.Time `json:"at"`
}

// Patch changes settings. A nil field stays as it is.
type Patch struct {
	Metadata *Metadata `json:"metadata,omitempty"`
	// Shape's zero fields stay as they are.
	Shape *Shape `json:"shape,omitempty"`
	// DiskSaveInterval and Restart are as in DiskSaves.
	DiskSaveInterval *time.Duration `json:"disk_save_interval,omitempty"`
	Restart          *bool          `json:"restart,omitempty"`
	// Network, Idle and Periodic can be changed to nil, hence the flags.
	SetNetwork  bool           `json:"set_network,omitempty"`
	Network     *NetworkPolicy `json:"network,omitempty"`
	SetIdle     bool           `json:"set_idle,omitempty"`
	Idle        *IdlePolicy    `json:"idle,omitempty"`
	SetPeriodic bool           `json:"set_periodic,omitempty"`
	Periodic    *Periodic      `json:"periodic,omitempty"`
}

// Asked is the action as its caller knows it.
func (o *Operation) Asked() Action {
	if o.Action == PendingRollback {
		return Rollback
	}
	return o.Action
}

func (o *Operation) diskOnly() bool { return o.Snapshot != nil && o.Snapshot.DiskOnly }

// Done says whether the operation has ended.
func (o *Operation) Done() bool { return o.State != OpQueued && o.State != OpRunning }

// UpdatedAt is the time of the last event.
func (o *Operation) UpdatedAt() time.Time { return o.Events[len(o.Events)-1].At }

// maxEvents keeps an operation that bounces between full hosts small.
const maxEvents = 32

func (o *Operation) enter(state OperationState, event string, now time.Time) {
	o.State = state
	if len(o.Events) < maxEvents || o.Done() {
		o.Events = append(o.Events, Event{event, now})
	}
}
