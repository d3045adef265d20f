// Package vmm is the contract between a host and its virtual machine monitor.
//
// A VMM process never ends with hostd, nor with a context: a context bounds
// only the call that it is passed to.
package vmm

import (
	"context"
	"errors"
	"path/filepath"

	"sandbar/internal/sparse"
)

// ErrGone means that the VM's process is not running.
var ErrGone = errors.New("the VM's process is gone")

// Info identifies what a driver's memory snapshots depend on. A snapshot is
// restored only where Name, Version and CPU are all equal.
type Info struct {
	Name     string // "firecracker" or "qemu"
	Version  string
	CPU      string
	Emulated bool // no hardware isolation, and starts compete for the host's cores
	// FormerCPU is the less exact name that earlier releases gave this CPU, if
	// they gave it another. Snapshots that carry it are restored too.
	FormerCPU string
	// Setup is a digest of the devices and boot settings that Boot gives a VM.
	// A restored VM keeps those that it was booted with.
	Setup string
	// RestoresLazily says that Restore reads only as much of the memory as the guest uses. So that file may be a served one.
	RestoresLazily bool
}

// Spec describes one VM. Restore needs the same shape and the same content in
// ReadOnly as the VM that was captured; paths may differ. It ignores Kernel and
// Initramfs, which the guest has in its memory.
type Spec struct {
	// ID is unique on the machine and never reused: letters, digits and "-".
	ID string
	// Dir exists and is the driver's until Destroy. It may be too long a path
	// for a Unix socket.
	Dir       string
	VCPU      int
	MemoryMiB int
	Kernel    string
	Initramfs string
	// Disk is the writable first drive. The caller owns it and may read it
	// while the VM is paused or gone. It is served, or on the same file system as Dir.
	// A flush by the guest returns once this file is synced on the host. Only a
	// VM that Firecracker booted without that setting, and its clones, lack this.
	Disk string
	// ReadOnly are the drives after Disk, shared with other VMs.
	ReadOnly []string
	// NetNS is the path of a network namespace that holds guest.TapName.
	NetNS string
	// Served is optional: a directory whose files are fetched as they are read. A drive may be
	// one of them. They cannot be linked, and a read may wait for long, so only the VMM opens them.
	Served string `json:",omitempty"`
}

// Serves says whether path is that of a served file.
func (s Spec) Serves(path string) bool { return s.Served != "" && filepath.Dir(path) == s.Served }

// Image is a VM's state and its whole memory, as files.
type Image struct {
	State  string
	Memory string
}

// Capture is a finished snapshot.
type Capture struct {
	Image
	// Tracked says that Memory differs only within Changed from the image that
	// this VM was last restored from or captured to.
	Tracked bool
	Changed []sparse.Range
	// Overlay says that Memory has only the ranges Own. The rest is as in the served
	// image that the VM was restored from, and the caller may write that to the file.
	Overlay bool
	Own     []sparse.Range
}

// Finish is the part of a snapshot for which the guest need not stand still. Call it
// once, before the next Snapshot. If ctx has ended, it only frees the snapshot's space.
type Finish func(ctx context.Context) (Capture, error)

// Driver starts VMs and finds them again.
type Driver interface {
	Info() Info
	// Boot starts the kernel and returns once the VM runs, before its agent listens.
	Boot(ctx context.Context, spec Spec) (VM, error)
	// Restore returns a running VM. It never alters the image, which other VMs
	// share, and the caller may unlink the image's files afterwards.
	Restore(ctx context.Context, spec Spec, from Image) (VM, error)
	// Attach finds the VM that an earlier process started with this Spec, and
	// leaves it paused or running as it was. Its error wraps ErrGone if there is none.
	Attach(ctx context.Context, spec Spec) (VM, error)
	// Destroy kills the VM if it runs, waits for its end, and removes all that
	// the driver made for it. It needs only ID and Dir, copes with a start that
	// was cut short at any point, and may be repeated.
	Destroy(ctx context.Context, spec Spec) error
	// Console returns the last 256 KiB at most of the serial console's output.
	// It works until Destroy, also when the VM is gone.
	Console(spec Spec) ([]byte, error)
}

// VM is one running monitor. Calls are not concurrent, except to PID, Done, Kill and Touched.
type VM interface {
	PID() int
	// Pause and Resume succeed if the VM is already so.
	Pause(ctx context.Context) error
	Resume(ctx context.Context) error
	// Snapshot takes a paused VM's state and memory, and flushes Spec.Disk. The VM stays
	// paused, and may be resumed at once. Finish writes new files in dir, which is on the same
	// file system as Spec.Dir. The caller may link, rename or unlink them, but not alter them.
	Snapshot(ctx context.Context, dir string) (Finish, error)
	// Touched returns the ranges of a lazily restored image that the guest has used so far, if it can tell.
	Touched() []sparse.Range
	// Kill ends the process, waits for that, and removes nothing.
	Kill(ctx context.Context) error
	// Done is closed when the process ends, as it does when the guest panics,
	// reboots or powers off.
	Done() <-chan struct{}
	// Ending says, once Done is closed and until Destroy, how the process ended and
	// what the monitor last logged. It holds nothing of the console.
	Ending() string
}
