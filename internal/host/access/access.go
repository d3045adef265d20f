// Package access is what the data plane may ask of the host that it runs on. It
// is apart from package host so that the Lambdas link no VM code.
package access

import (
	"context"
	"errors"

	"sandbar/internal/guest"
	"sandbar/internal/sandbox"
)

// Why a guest cannot be used, or no longer can.
var (
	// ErrNotHere means that this host has no running VM for the sandbox. The
	// record says what became of it.
	ErrNotHere = errors.New("the sandbox is not running on this host")
	// ErrBusy means that the VM is held still for a moment, as for a checkpoint.
	// Wait for Changed and ask again.
	ErrBusy = errors.New("the sandbox is busy with an operation")
	// ErrFenced means that this host cannot renew its lease, and so serves nothing.
	ErrFenced = errors.New("this host has lost touch with the control plane")
	// ErrCrashed means that the VM or its agent died.
	ErrCrashed = errors.New("the sandbox's VM stopped unexpectedly")
)

// Guest is the use of a running VM. Until Release, the sandbox is not idle.
type Guest struct {
	// Sandbox is the record as the host last read it. Do not change it.
	Sandbox *sandbox.Sandbox
	Client  *guest.Client
	// Context ends when the VM stops running here, with one of the errors above
	// as its cause. Calls on Client, and tunnels, must end with it.
	Context context.Context
	// Drain is the same as Context, but after a pause or snapshot is asked for
	// it ends first: start nothing new, and Release once single calls have
	// returned. The host waits a few seconds for that, so that short calls with
	// effects are not cut off. Streams should end with Drain.
	Drain   context.Context
	Release func()
}

// Host is one machine's worker.
type Host interface {
	ID() string
	// Sandboxes lists the ids of those that the host is in charge of.
	Sandboxes() []string
	// Acquire fails with one of the errors above. An empty source is no activity.
	Acquire(id string, source sandbox.Source) (*Guest, error)
	// Ring makes the host read the sandbox's record and do what is pending.
	Ring(id string)
	// Changed returns a channel that is closed when the host has next written
	// or re-read the record, or the answer of Acquire may have changed. Call it
	// before reading, and call stop when done with it.
	Changed(id string) (changed <-chan struct{}, stop func())
	// Operation returns one that this host has in hand or has lately ended, as
	// it last saw it, or else nil. Do not change it.
	Operation(sandboxID, id string) *sandbox.Operation
	// Console returns the end of the VM's console output, or ErrNotHere.
	Console(id string) ([]byte, error)
	// Egress reports on the VM's outbound connections, or fails with ErrNotHere.
	Egress(id string) (sandbox.EgressReport, error)
}
