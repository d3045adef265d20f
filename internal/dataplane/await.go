package dataplane

import (
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

const (
	// MaxAwait is the longest that Await waits.
	MaxAwait = 25 * time.Second
	// recheck catches what others write to a sandbox on this host, should
	// their doorbell be lost.
	recheck = 3 * time.Second
)

// Await returns an operation once it has ended, or as it stands after longest.
// The caller has checked that the operation is its own; credential is the
// bearer token with which to ask the owning host.
func (s *Service) Await(ctx context.Context, credential, sandboxID, operationID string, longest time.Duration) (*sandbox.Operation, error) {
	return s.AwaitWritten(ctx, credential, sandboxID, operationID, longest, nil)
}

// AwaitWritten is Await for a caller who may have just written the sandbox's
// record. If all goes well it then reads nothing.
func (s *Service) AwaitWritten(ctx context.Context, credential, sandboxID, operationID string, longest time.Duration, written *sandbox.Sandbox) (*sandbox.Operation, error) {
	waiting, cancel := context.WithTimeout(ctx, min(longest, MaxAwait))
	defer cancel()
	pace, heardAt, rungAt, askedAt := pacer{longest: time.Second}, int64(-1), int64(-1), int64(-1)
	if written != nil && written.Placed() {
		if op := written.Operation(operationID); op != nil && !op.Done() {
			if op = s.hearEnding(waiting, credential, written, *op); op != nil {
				return op, nil
			}
			heardAt = written.Epoch
		}
	}
	for {
		changed, stop := s.watch(sandboxID)
		op, record, err := s.readOperation(ctx, sandboxID, operationID)
		if err != nil || op.Done() || waiting.Err() != nil {
			stop()
			return op, err
		}
		switch {
		case record.Operation(operationID) == nil, !record.Placed():
			pace.wait(waiting, changed)
		case heardAt != record.Epoch:
			heardAt = record.Epoch
			if op = s.hearEnding(waiting, credential, record, *op); op != nil {
				stop()
				return op, nil
			}
		case s.owns(record):
			if rungAt != record.Epoch {
				rungAt = record.Epoch
				s.host.Ring(sandboxID)
			}
			sleep(waiting, recheck, changed)
		default:
			if askedAt == record.Epoch {
				pace.wait(waiting, nil) // the host did not answer, or would not wait
			}
			askedAt = record.Epoch
			s.askOwner(waiting, record, credential, operationID)
		}
		stop()
	}
}

func (s *Service) readOperation(ctx context.Context, sandboxID, id string) (op *sandbox.Operation, record *sandbox.Sandbox, err error) {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		op, err = store.Operations.Get(ctx, s.store, store.OperationKey(id), id)
		return err
	})
	group.Go(func() (err error) {
		record, err = store.Sandboxes.Get(ctx, s.store, store.SandboxKey(sandboxID), sandboxID)
		return err
	})
	err = group.Wait()
	return op, record, err
}

// askOwner returns when the owner has answered or cannot. The table has the result either way.
func (s *Service) askOwner(ctx context.Context, record *sandbox.Sandbox, credential, operationID string) {
	owner, err := s.routeTo(ctx, record)
	if err != nil {
		return
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, owner.url.JoinPath("v1/operations", operationID).String(), nil)
	if err != nil {
		return
	}
	deadline, _ := ctx.Deadline()
	request.Header.Set("Authorization", "Bearer "+credential)
	request.Header.Set("Prefer", fmt.Sprintf("wait=%.0f", max(1, math.Ceil(time.Until(deadline).Seconds()))))
	if response, err := s.peers.RoundTrip(request); err == nil {
		_, _ = io.Copy(io.Discard, response.Body)
		_ = response.Body.Close()
	}
}
