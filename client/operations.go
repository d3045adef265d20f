package client

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"sandbar/client/wire"
)

// serverWait is how long the service is asked to hold an answer. It is below the
// API gateway's timeout of 30 seconds.
const serverWait = 20 * time.Second

func (c *Client) operation(ctx context.Context, id string, opts ...Option) (wire.OperationStatus, error) {
	return call[wire.OperationStatus](ctx, c, http.MethodGet, "/v1/operations/"+url.PathEscape(id), nil, opts...)
}

// Wait returns an operation once it has ended. The error is an *OperationError if it
// ended without success. If ctx ends first, the operation goes on.
func (c *Client) Wait(ctx context.Context, accepted wire.AcceptedOperation) (wire.OperationStatus, error) {
	return c.await(ctx, accepted, serverWait, func(wire.OperationStatus) {})
}

// Watch is Wait, and about once a second calls show with the operation as it stands. A
// create that waits for its image says in Conversion how far that has come.
func (c *Client) Watch(ctx context.Context, accepted wire.AcceptedOperation, show func(wire.OperationStatus)) (wire.OperationStatus, error) {
	return c.await(ctx, accepted, time.Second, show)
}

func (c *Client) await(ctx context.Context, accepted wire.AcceptedOperation, hold time.Duration, show func(wire.OperationStatus)) (wire.OperationStatus, error) {
	var op wire.OperationStatus
	if accepted.Operation != nil {
		op = *accepted.Operation
	}
	// The pause matters only if the service answers without waiting.
	for pause, asked := firstDelay/2, (time.Time{}); !op.Ended(); pause = min(pause*3/2, time.Second) {
		err := sleep(ctx, pause-time.Since(asked))
		if err == nil {
			asked = time.Now()
			op, err = c.operation(ctx, accepted.OperationID, WithWait(hold))
		}
		if err != nil {
			return wire.OperationStatus{}, err
		}
		show(op)
	}
	if !op.Succeeded() {
		return op, &OperationError{op}
	}
	return op, nil
}

// perform calls any route that starts an operation, and then Wait.
func (c *Client) perform(ctx context.Context, method, path string, body any, opts ...Option) (wire.OperationStatus, error) {
	accepted, err := call[wire.AcceptedOperation](ctx, c, method, path, body, waiting(opts)...)
	if err != nil {
		return wire.OperationStatus{}, err
	}
	return c.Wait(ctx, accepted)
}

func waiting(opts []Option) []Option { return append([]Option{WithWait(serverWait)}, opts...) }
