package vm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"syscall"

	"sandbar/internal/host/volume"
	"sandbar/internal/sandbox"
	"sandbar/internal/snapshot"
)

var (
	// ErrNoRoom means that this host cannot start the VM, and another may.
	ErrNoRoom = errors.New("this host cannot take the sandbox")
	// ErrShortOfDisk is an ErrNoRoom for a start, and fails any other work.
	ErrShortOfDisk = fmt.Errorf("%w: %w", sandbox.Errorf(sandbox.CodeCapacityUnavailable, "%s", volume.ErrShort), ErrNoRoom)
	// ErrHeld means that the guest was paused because the host's disk is nearly full; see VM.Held.
	ErrHeld = sandbox.Errorf(sandbox.CodeCapacityUnavailable, "%s", sandbox.DiskFullMessage)
	// ErrSilent means that the agent gave no valid answer within the AgentTimeout.
	ErrSilent = errors.New("the agent is silent")
	// ErrUnflushed means that the guest's disk lacks some of its files.
	ErrUnflushed = errors.New("the guest did not flush its disk")
	// ErrStorage marks a failure of S3 that may pass.
	ErrStorage = errors.New("storage failed")
)

// Failed gives err the message that the sandbox's owner is shown, unless it has
// one. step completes "could not".
func Failed(step string, err error) error {
	if err == nil {
		return nil
	}
	public := sandbox.Errorf(sandbox.CodeOperationFailed, "could not %s", step)
	if damage, ok := errors.AsType[*snapshot.DamageError](err); ok {
		public = sandbox.Errorf(sandbox.CodeDamagedSnapshot, "could not %s: %v", step, damage)
	} else if _, ok := errors.AsType[*sandbox.Error](err); ok {
		return err
	} else if errors.Is(err, context.DeadlineExceeded) {
		public.Message += " in time"
	} else if errors.Is(err, syscall.ENOSPC) {
		public.Message += ": the disk is full"
	}
	return fmt.Errorf("%w: %w", public, err)
}

// fromStorage wraps an error of the cache in ErrStorage, unless waiting would not help.
func fromStorage(err error) error {
	_, damaged := errors.AsType[*snapshot.DamageError](err)
	full := errors.Is(err, syscall.ENOSPC) || errors.Is(err, ErrShortOfDisk)
	if err == nil || damaged || full || errors.Is(err, snapshot.ErrInvalid) || errors.Is(err, snapshot.ErrNewerVersion) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrStorage, err)
}

// deadBootConsoleBytes is enough for a panic's cause, which comes before its trace.
const deadBootConsoleBytes = 1000

// DeadStartError is a start whose VM ended by itself. It carries the console
// apart from the message, because messages are logged and the console is the owner's.
type DeadStartError struct {
	error
	Console []byte
}

func (e DeadStartError) Unwrap() error { return e.error }

// explainDeadStart adds what is known of the VM's end to the error of its start,
// if it has ended. Call it before Destroy, which removes the evidence.
func (v *VM) explainDeadStart(err error, booting bool) error {
	if doom := context.Cause(v.doomed); err != nil && doom != nil {
		return doom
	}
	if err == nil || v.monitor == nil || v.Alive() || errors.As(err, new(DeadStartError)) {
		return err
	}
	slog.Warn("a VM ended as it started", "vm", v.Spec.ID, "monitor", v.Ending())
	console, _ := v.Console() // it only adds to the error
	if booting {
		// None of the owner's code has run yet, so the console may be quoted.
		begins := bytes.TrimSpace(console[:min(len(console), deadBootConsoleBytes)])
		return DeadStartError{sandbox.Errorf(sandbox.CodeRuntimeFailure, "the VM stopped as it booted; its console begins %q", begins), console}
	}
	return DeadStartError{sandbox.Errorf(sandbox.CodeRuntimeFailure, "the VM stopped as it started; its console may say why"), console}
}
