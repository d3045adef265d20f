package wire

import (
	"slices"
	"time"
)

// AcceptedOperation answers a request that starts an operation.
type AcceptedOperation struct {
	OperationID string              `json:"operation_id"`
	SandboxID   string              `json:"sandbox_id"`
	Operation   *OperationStatus    `json:"operation,omitempty" doc:"Present if it has ended."`
	SnapshotID  string              `json:"snapshot_id,omitempty" doc:"What a checkpoint saves."`
	Children    []AcceptedOperation `json:"children,omitempty" doc:"The creates of a fork's new sandboxes."`
}

// OperationStatus is the progress of work that the service has accepted.
type OperationStatus struct {
	ID                string           `json:"id"`
	Kind              string           `json:"kind" example:"create_sandbox"`
	State             string           `json:"state" doc:"queued or running; then succeeded, failed, canceled or expired."`
	TargetType        *string          `json:"target_type"`
	TargetID          *string          `json:"target_id"`
	ProgressMessage   string           `json:"progress_message"`
	Conversion        *ImageConversion `json:"image_conversion,omitempty" doc:"On the operation's own route, for a create whose image had to be converted."`
	TerminalErrorCode *string          `json:"terminal_error_code"`
	TerminalError     *TerminalError   `json:"terminal_error"`
	Result            *OperationResult `json:"result"`
	CreatedAt         time.Time        `json:"created_at"`
	StartedAt         *time.Time       `json:"started_at"`
	CompletedAt       *time.Time       `json:"completed_at"`
	UpdatedAt         time.Time        `json:"updated_at"`
}

// TerminalError says why an operation failed.
type TerminalError struct {
	OperationID string `json:"operation_id"`
	Kind        string `json:"kind"`
	Message     string `json:"message"`
	Reason      string `json:"reason,omitempty"`
}

// OperationResult is what a successful operation left behind.
type OperationResult struct {
	Type               string   `json:"type"`
	SandboxID          string   `json:"sandbox_id"`
	State              string   `json:"state"`
	Action             *string  `json:"action" doc:"Null for a create."`
	ControllerResponse any      `json:"controller_response" doc:"Always null."`
	SnapshotID         string   `json:"snapshot_id,omitempty" doc:"What a checkpoint saved."`
	SandboxIDs         []string `json:"sandbox_ids,omitempty" doc:"A fork's new sandboxes."`
}

// OperationEvent is one step in an operation's history.
type OperationEvent struct {
	OperationID string               `json:"operation_id"`
	Sequence    int                  `json:"sequence" doc:"From 1, within the operation."`
	Type        string               `json:"event_type" example:"operation.created"`
	Event       OperationEventDetail `json:"event"`
	CreatedAt   time.Time            `json:"created_at"`
}

// OperationEventDetail says which operation an event belongs to, and why it failed
// if it did.
type OperationEventDetail struct {
	Kind      string         `json:"kind"`
	SandboxID string         `json:"sandbox_id"`
	Error     *TerminalError `json:"error,omitempty"`
}

// Succeeded reports whether the operation has done what was asked.
func (o OperationStatus) Succeeded() bool { return o.State == "succeeded" }

// Ended reports whether the operation's state is final.
func (o OperationStatus) Ended() bool {
	return slices.Contains([]string{"succeeded", "failed", "canceled", "expired"}, o.State)
}
