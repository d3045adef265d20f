package client

import (
	"context"
	"net/http"
	"net/url"

	"sandbar/client/wire"
)

// Action is a lifecycle action that needs no request body.
type Action string

// The actions of [Client.Act].
const (
	Pause   Action = "pause"   // freeze it on its host
	Resume  Action = "resume"  // run a paused sandbox
	Suspend Action = "suspend" // save its memory and disk, and free its host
	Restore Action = "restore" // run a suspended or failed sandbox from its last saved state
	Wake    Action = "wake"    // run a paused or suspended sandbox
	Stop    Action = "stop"    // flush and save its disk, and end its processes
	Kill    Action = "kill"    // stop it without flushing its disk
	Start   Action = "start"   // boot a stopped or failed sandbox, or wake any other
)

const sandboxesPath = "/v1/sandboxes"

// SandboxPath returns the path of a sandbox, to build on for [Client.Do].
func SandboxPath(id string) string { return sandboxesPath + "/" + url.PathEscape(id) }

// Create makes a sandbox, and returns it once it takes commands. The error's code
// is wire.CodeNotFound for an unknown template, wire.CodeQuotaExceeded if the
// organization is at a limit, and wire.CodeCapacityUnavailable if no host had room.
// The first use of an Image takes as long as its conversion; [Client.Watch] shows how far that is.
// If the service accepted the request and it failed later, the result still has
// its ID, so that the caller can delete it.
func (c *Client) Create(ctx context.Context, req wire.CreateSandboxRequest, opts ...Option) (wire.Sandbox, error) {
	accepted, err := c.BeginCreate(ctx, req, waiting(opts)...)
	if err != nil {
		return wire.Sandbox{}, err
	}
	sandbox := wire.Sandbox{ID: accepted.SandboxID}
	if _, err = c.Wait(ctx, accepted); err == nil {
		err = c.Do(ctx, http.MethodGet, SandboxPath(sandbox.ID), nil, &sandbox)
	}
	return sandbox, err
}

// BeginCreate is Create without the wait. Pass its result to [Client.Wait].
func (c *Client) BeginCreate(ctx context.Context, req wire.CreateSandboxRequest, opts ...Option) (wire.AcceptedOperation, error) {
	return call[wire.AcceptedOperation](ctx, c, http.MethodPost, sandboxesPath, req, opts...)
}

// Sandbox returns one sandbox. The error's code is wire.CodeNotFound if the
// sandbox is deleted, or belongs to another organization.
func (c *Client) Sandbox(ctx context.Context, id string) (wire.Sandbox, error) {
	return call[wire.Sandbox](ctx, c, http.MethodGet, SandboxPath(id), nil)
}

// Sandboxes returns all of the organization's sandboxes, newest first.
func (c *Client) Sandboxes(ctx context.Context) ([]wire.Sandbox, error) {
	return List[wire.Sandbox](ctx, c, sandboxesPath)
}

// Delete deletes a sandbox in any state, and returns once it is gone. Its
// snapshots stay. The error's code is wire.CodeNotFound if it was gone already.
func (c *Client) Delete(ctx context.Context, id string, opts ...Option) error {
	_, err := c.perform(ctx, http.MethodDelete, SandboxPath(id), nil, opts...)
	return err
}

// BeginDelete is Delete without the wait.
func (c *Client) BeginDelete(ctx context.Context, id string, opts ...Option) (wire.AcceptedOperation, error) {
	return call[wire.AcceptedOperation](ctx, c, http.MethodDelete, SandboxPath(id), nil, opts...)
}

// Act performs an action, and returns once it has ended. The error's code is
// wire.CodeConflict if the sandbox's state does not allow the action, and
// wire.CodeIncompatibleSnapshot if no host can restore its saved memory.
func (c *Client) Act(ctx context.Context, id string, action Action, opts ...Option) (wire.OperationStatus, error) {
	return c.perform(ctx, http.MethodPost, SandboxPath(id)+":"+string(action), nil, opts...)
}

// StartFromDisk boots a sandbox from its saved disk, and discards any saved memory and processes.
func (c *Client) StartFromDisk(ctx context.Context, id string, opts ...Option) (wire.OperationStatus, error) {
	return c.perform(ctx, http.MethodPost, SandboxPath(id)+":start", wire.StartRequest{DiscardMemory: true}, opts...)
}

// Update changes a sandbox's settings, and returns once the change is in effect.
func (c *Client) Update(ctx context.Context, id string, req wire.UpdateSandboxRequest, opts ...Option) (wire.OperationStatus, error) {
	return c.perform(ctx, http.MethodPatch, SandboxPath(id), req, opts...)
}

// Console returns the end of a sandbox's kernel console, which shows its boot and
// any crash. The guest writes it, so escape it before printing. It is not retried.
func (c *Client) Console(ctx context.Context, id string) (string, error) {
	reply, err := c.Raw(ctx, http.MethodGet, SandboxPath(id)+"/console", nil)
	if err == nil {
		err = reply.err()
	}
	if err != nil {
		return "", err
	}
	return string(reply.Body), nil
}

// EgressRefusals returns the latest connections and DNS queries that a sandbox's
// network policy refused, oldest first.
func (c *Client) EgressRefusals(ctx context.Context, id string) ([]wire.EgressRefusal, error) {
	reply, err := call[wire.EgressRefusalList](ctx, c, http.MethodGet, SandboxPath(id)+"/egress-refusals", nil)
	return reply.Refusals, err
}
