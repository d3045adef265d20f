package worker

import (
	"errors"
	"slices"
	"time"

	"sandbar/internal/host/node"
	"sandbar/internal/host/vm"
	"sandbar/internal/sandbox"
)

// facts are all that a worker's decisions depend on.
type facts struct {
	hostID string
	leased bool
	// record is nil if the table has none.
	record *sandbox.Sandbox
	// hasVM is true also for a VM that has died.
	hasVM, alive, held bool
	vmEpoch            int64
	// backingOff says that an operation has just failed, so the worker asks for none of its own yet.
	backingOff bool
}

// step is what a worker does next.
type step string

const (
	stepDestroyVM   step = "destroy the VM"      // it is not the sandbox's any more
	stepLeave       step = "leave"               // the sandbox is not this host's
	stepAwaitLease  step = "wait for the lease"  // a fenced host changes nothing
	stepExpectHost  step = "expect the host"     // it was given up for gone, and is back
	stepReadopt     step = "readopt"             // it was shown as lost, and its VM still runs
	stepGiveUpHost  step = "give up the host"    // it was shown as lost, and nothing of its VM is left
	stepRecordCrash step = "record a crash"      // the record stands for a VM that does not run
	stepMoveForDisk step = "move the held guest" // the host's volume is filling
	stepPerform     step = "perform"             // the operation at the head of the line
	stepSettle      step = "settle"              // nothing is pending; run or pause the VM as the record says
)

// nextStep lists the cases in order of precedence.
func nextStep(f facts) step {
	record := f.record
	mine := record != nil && (record.Host == f.hostID || record.GoneHost == f.hostID && f.hasVM)
	switch {
	case f.hasVM && (!mine || record.Epoch != f.vmEpoch):
		return stepDestroyVM
	case !mine:
		return stepLeave
	case !f.leased:
		return stepAwaitLease
	case record.GoneHost != "":
		return stepExpectHost
	case record.HostLost && f.alive:
		return stepReadopt
	case record.HostLost && !f.hasVM:
		return stepGiveUpHost
	case !f.alive && (record.HasVM() || record.HostLost):
		return stepRecordCrash
	case f.alive && f.held && record.CanMoveForDisk() && !f.backingOff:
		return stepMoveForDisk
	case record.Head() != nil:
		return stepPerform
	}
	return stepSettle
}

// outcome is how one attempt at an operation ended. Its values are a metric's labels.
type outcome string

const (
	succeeded   outcome = "succeeded"
	handedBack  outcome = "handed_back" // another host may do it
	crashed     outcome = "crashed"     // recording the crash will end it
	stalled     outcome = "stalled"     // it will be tried again here
	failed      outcome = "failed"
	refused     outcome = "refused"     // the sandbox's state forbade it
	interrupted outcome = "interrupted" // the daemon is exiting, and the next one takes it up
)

// outcomeOf judges the error of the work on the operation at the head of the line.
// mayWait says that it has not yet spent all the time that storage may take to come back.
func outcomeOf(f facts, err error, mayWait bool) outcome {
	switch {
	case err == nil:
		return succeeded
	case errors.Is(err, vm.ErrNoRoom) && !f.record.HasVM():
		return handedBack
	case f.record.HasVM() && !f.alive:
		return crashed
	case transient(err) && mayWait:
		return stalled
	case errors.Is(err, node.ErrHostFault) && !f.record.HasVM() && !slices.Contains(f.record.Head().RefusedBy, f.hostID):
		return handedBack
	}
	return failed
}

// transient says whether err is an outage of S3 or of the table.
func transient(err error) bool {
	return errors.Is(err, vm.ErrStorage) || sandbox.CodeOf(err) == sandbox.CodeUnavailable
}

// crashFacts are what is known of a VM that has ended.
type crashFacts struct {
	// killedFor is why the host itself ended it, if it did.
	killedFor     *sandbox.Error
	hostRestarted bool
	// disk is nil if it could not be saved.
	disk      *sandbox.Saved
	mayBeTorn bool
}

// judgeCrash says what the owner is told, and what becomes of the disk.
func judgeCrash(f crashFacts) (*sandbox.Error, sandbox.Remains) {
	cause := sandbox.Errorf(sandbox.CodeRuntimeFailure, "the sandbox's VM stopped unexpectedly")
	if f.hostRestarted {
		cause = sandbox.Errorf(sandbox.CodeRuntimeFailure, "the sandbox's host restarted")
	} else if f.killedFor != nil {
		cause = f.killedFor
	}
	switch {
	case f.disk == nil:
		return sandbox.Errorf(cause.Code, "%s, and its disk is lost; only its last snapshot is left", cause.Message), sandbox.Remains{}
	case f.mayBeTorn:
		return sandbox.Errorf(cause.Code, "%s, and its disk may be torn; its last snapshot is unchanged, and the disk is kept as the checkpoint %q",
			cause.Message, sandbox.TornDiskLabel), sandbox.Remains{TornDisk: f.disk}
	}
	return cause, sandbox.Remains{Disk: f.disk}
}

// chore is what a worker with nothing pending wakes up for.
type chore int

const (
	choreNone   chore = iota
	choreCheck        // report the guest's use, and probe its agent
	choreTimer        // one of the sandbox's timers is due
	choreDisk         // save the disk, if it has changed
	choreReread       // read the record, in case a doorbell was lost
)

// schedule says when each chore is due. A zero time is never.
type schedule struct {
	check, timer, disk, reread time.Time
}

// next returns the first chore that is due or, if none is, how long to wait for one.
func (s schedule) next(now time.Time) (_ chore, wait time.Duration) {
	wait = s.check.Sub(now)
	for due, at := range []time.Time{choreCheck: s.check, choreTimer: s.timer, choreDisk: s.disk, choreReread: s.reread} {
		if at.IsZero() {
			continue
		}
		if !at.After(now) {
			return chore(due), 0
		}
		wait = min(wait, at.Sub(now))
	}
	return choreNone, wait
}
