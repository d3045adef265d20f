package client

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"time"
)

// serverWait fits within the API gateway's 30 seconds.
const serverWait = 20 * time.Second

// Accepted is the answer to a request that starts an operation.
type Accepted struct {
	OperationID string     `json:"operation_id"`
	SandboxID   string     `json:"sandbox_id"`
	Operation   *Operation `json:"operation"`   // set if it has ended already
	SnapshotID  string     `json:"snapshot_id"` // of a checkpoint
	Children    []Accepted `json:"children"`    // of a fork
}

// Operation is work that the service has accepted.
type Operation struct {
	ID                string          `json:"id"`
	Kind              string          `json:"kind"`
	State             string          `json:"state"`
	TargetType        string          `json:"target_type"`
	TargetID          string          `json:"target_id"`
	ProgressMessage   string          `json:"progress_message"`
	TerminalErrorCode string          `json:"terminal_error_code"`
	TerminalError     *TerminalError  `json:"terminal_error"`
	Result            json.RawMessage `json:"result"` // its shape depends on Kind
	CreatedAt         time.Time       `json:"created_at"`
	StartedAt         time.Time       `json:"started_at"`
	CompletedAt       time.Time       `json:"completed_at"`
	UpdatedAt         time.Time       `json:"updated_at"`
}

// TerminalError says why an operation failed.
type TerminalError struct {
	Kind    string `json:"kind"`
	Message string `json:"message"`
	Reason  string `json:"reason"`
}

// Ended reports whether the operation's state is final.
func (o Operation) Ended() bool {
	return slices.Contains([]string{"succeeded", "failed", "canceled", "expired"}, o.State)
}

// Operation returns an operation as it is now.
func (c *Client) Operation(ctx context.Context, id string, opts ...Option) (Operation, error) {
	return call[Operation](ctx, c, http.MethodGet, "/v1/operations/"+url.PathEscape(id), nil, opts...)
}

// Wait returns an operation once it has ended, with an *OperationError unless
// it succeeded.
func (c *Client) Wait(ctx context.Context, accepted Accepted) (Operation, error) {
	var op Operation
	if accepted.Operation != nil {
		op = *accepted.Operation
	}
	// The pause matters only if the service answers without waiting.
	for pause, asked := firstDelay/2, (time.Time{}); !op.Ended(); pause = min(pause*3/2, time.Second) {
		err := sleep(ctx, pause-time.Since(asked))
		if err == nil {
			asked = time.Now()
			op, err = c.Operation(ctx, accepted.OperationID, WithWait(serverWait))
		}
		if err != nil {
			return Operation{}, err
		}
	}
	if op.State != "succeeded" {
		return op, &OperationError{op}
	}
	return op, nil
}

// Perform calls any route that starts an operation, and then Wait.
func (c *Client) Perform(ctx context.Context, method, path string, body any, opts ...Option) (Operation, error) {
	accepted, err := call[Accepted](ctx, c, method, path, body, waiting(opts)...)
	if err != nil {
		return Operation{}, err
	}
	return c.Wait(ctx, accepted)
}

func waiting(opts []Option) []Option { return append([]Option{WithWait(serverWait)}, opts...) }
