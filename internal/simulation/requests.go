package simulation

import (
	"context"
	"time"

	"sandbar/internal/control"
	"sandbar/internal/host/access"
	"sandbar/internal/sandbox"
	"sandbar/internal/simulation/fake"
	"sandbar/internal/store"
)

// Request is one by the Cluster's organization, with no idempotency key.
func (c *Cluster) Request() control.Request { return control.Request{Org: c.Org} }

// Await takes the results of a request, and returns its operation once that has ended.
func (c *Cluster) Await(accepted control.Accepted, err error) *sandbox.Operation {
	c.T.Helper()
	return Must(c.checker.await(Must(accepted, err)(c.T)))(c.T)
}

// Succeed is Await for an operation that must succeed.
func (c *Cluster) Succeed(accepted control.Accepted, err error) *sandbox.Operation {
	c.T.Helper()
	op := c.Await(accepted, err)
	if op.State != sandbox.OpSucceeded {
		c.T.Fatalf("the %s is %s: %v", op.Action, op.State, op.Error)
	}
	return op
}

// Create returns the id of a new sandbox that runs. With no template, snapshot or image, it is of "base".
func (c *Cluster) Create(spec control.Spec) string {
	c.T.Helper()
	if spec.Template == "" && spec.Snapshot == "" && spec.Image == nil {
		spec.Template = "base"
	}
	return c.Succeed(c.Control.Create(c.ctx, c.Request(), spec)).Sandbox
}

// Ask requests an action that takes no argument.
func (c *Cluster) Ask(id string, action sandbox.Action) (control.Accepted, error) {
	return c.Control.Act(c.ctx, c.Request(), id, action)
}

// Do has each action succeed in turn.
func (c *Cluster) Do(id string, actions ...sandbox.Action) {
	c.T.Helper()
	for _, action := range actions {
		c.Succeed(c.Ask(id, action))
	}
}

// Record reads a sandbox, deleted or not.
func (c *Cluster) Record(id string) *sandbox.Sandbox {
	c.T.Helper()
	return Must(store.Sandboxes.Get(c.ctx, c.Store, store.SandboxKey(id), id))(c.T)
}

// AwaitState returns a sandbox once it is in a state with nothing pending.
func (c *Cluster) AwaitState(id string, state sandbox.State) *sandbox.Sandbox {
	c.T.Helper()
	c.Eventually("the state "+string(state), func() bool {
		record := c.checker.record(id)
		return record.State == state && record.Head() == nil
	})
	return c.Record(id)
}

// HostOf returns the host that a sandbox's record names, or nil.
func (c *Cluster) HostOf(id string) *Host { return c.hostByID(c.checker.record(id).Host) }

func (c *Cluster) hostByID(id string) *Host {
	for _, each := range c.Hosts {
		if each.ID == id {
			return each
		}
	}
	return nil
}

// Guest returns the VM that a sandbox's record stands for, or nil.
func (c *Cluster) Guest(id string) *fake.Guest { return c.checker.guest(id) }

// Use checks that a sandbox has every file that it should, and writes more: one that is
// synced, one that stays in the page cache, and one in memory. Later calls look for those.
func (c *Cluster) Use(id string) {
	c.T.Helper()
	c.Eventually("the use of a guest", func() bool { return c.tryUse(id) })
}

// tryUse offers every host the chance to serve the sandbox, so that one which must not is caught.
func (c *Cluster) tryUse(id string) (used bool) {
	for _, each := range c.Hosts {
		daemon := each.reachable()
		if daemon == nil {
			continue
		}
		if local, err := daemon.Acquire(id, sandbox.SourceCommand); err == nil {
			used = c.useGuest(each, local) || used
		}
	}
	return used
}

func (c *Cluster) useGuest(on *Host, local *access.Guest) bool {
	defer time.Sleep(time.Nanosecond) // a use can end because a gate closes, and the worker must go on first
	defer local.Release()
	// Its length is odd so that it never ends at the very instant of another timer.
	ctx, cancel := context.WithTimeout(local.Context, 3*time.Second+1)
	defer cancel()
	return c.checker.useFiles(ctx, on, local) == nil
}
