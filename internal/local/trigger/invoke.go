// Package trigger calls Lambda handlers as AWS does: with JSON events, from a
// queue or a schedule, within Lambda's limits.
package trigger

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/aws/aws-lambda-go/lambda"
	"github.com/aws/aws-lambda-go/lambdacontext"
	"github.com/google/uuid"
)

// MaxPayload is Lambda's limit on an event, and on a reply.
const MaxPayload = 6 << 20

// ErrEventTooLarge means that the handler was not called.
var ErrEventTooLarge = errors.New("the event exceeds Lambda's 6 MB")

// Function is a handler with its time limit.
type Function struct {
	Name    string
	Handler lambda.Handler
	Timeout time.Duration
}

// Invoke sends event and decodes the answer into reply, unless that is nil. The
// error wraps context.DeadlineExceeded if time ran out, whether or not the
// handler noticed.
func (f Function) Invoke(ctx context.Context, event, reply any) error {
	var payload bytes.Buffer
	encoder := json.NewEncoder(&payload)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(event); err != nil {
		return fmt.Errorf("encode event for %s: %w", f.Name, err)
	}
	if payload.Len() > MaxPayload {
		return fmt.Errorf("invoke %s: %w", f.Name, ErrEventTooLarge)
	}
	answer, err := f.call(ctx, payload.Bytes())
	switch {
	case err != nil:
		return fmt.Errorf("invoke %s: %w", f.Name, err)
	case len(answer) > MaxPayload:
		return fmt.Errorf("invoke %s: its reply of %d bytes exceeds Lambda's 6 MB", f.Name, len(answer))
	case reply == nil:
		return nil
	}
	if err := json.Unmarshal(answer, reply); err != nil {
		return fmt.Errorf("decode reply of %s: %w", f.Name, err)
	}
	return nil
}

func (f Function) call(ctx context.Context, payload []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, f.Timeout)
	defer cancel()
	ctx = lambdacontext.NewContext(ctx, &lambdacontext.LambdaContext{AwsRequestID: uuid.NewString()})

	type outcome struct {
		answer []byte
		err    error
	}
	done := make(chan outcome, 1)
	go func() {
		defer func() {
			if cause := recover(); cause != nil {
				done <- outcome{err: fmt.Errorf("panic: %v\n%s", cause, debug.Stack())}
			}
		}()
		answer, err := f.Handler.Invoke(ctx, payload)
		done <- outcome{answer, err}
	}()
	select {
	case result := <-done:
		return result.answer, result.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
