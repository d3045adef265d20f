package sandbox

// Work is what an action comes down to in one state.
type Work string

// The kinds of work.
const (
	WorkNone     Work = ""        // the state asked for already holds
	WorkRestore  Work = "restore" // start a VM from Saved, or from the template's booted snapshot
	WorkBoot     Work = "boot"    // start a VM from Saved's disk alone
	WorkPause    Work = "pause"
	WorkResume   Work = "resume"
	WorkSuspend  Work = "suspend"
	WorkStop     Work = "stop"
	WorkCapture  Work = "capture" // save a snapshot and go on
	WorkUpdate   Work = "update"
	WorkRollback Work = "rollback"
	WorkDelete   Work = "delete"
)

// transitions lists what each action does in each state that allows it.
//
// Wake never leaves Failed, because timers and traffic ask for it: going back
// to an older snapshot takes the owner's own restore, start or rollback.
var transitions = map[Action]map[State]Work{
	Create:     {Creating: WorkRestore},
	Pause:      {Running: WorkPause, Paused: WorkNone},
	Resume:     {Paused: WorkResume, Suspended: WorkRestore, Running: WorkNone}, // a drain suspends the paused
	Suspend:    {Running: WorkSuspend, Paused: WorkSuspend, Suspended: WorkNone},
	Restore:    {Suspended: WorkRestore, Failed: WorkRestore, Running: WorkNone},
	Wake:       {Suspended: WorkRestore, Paused: WorkResume, Running: WorkNone},
	Stop:       {Running: WorkStop, Paused: WorkStop, Suspended: WorkStop, Stopped: WorkNone},
	Kill:       {Running: WorkStop, Paused: WorkStop, Suspended: WorkStop, Stopped: WorkNone},
	Start:      {Stopped: WorkBoot, Failed: WorkBoot, Suspended: WorkRestore, Paused: WorkResume, Running: WorkNone},
	Checkpoint: {Running: WorkCapture, Paused: WorkCapture, Suspended: WorkCapture, Stopped: WorkCapture},
	Fork:       {Running: WorkCapture, Paused: WorkCapture, Suspended: WorkCapture, Stopped: WorkCapture},
	Migrate:    {Running: WorkSuspend, Paused: WorkSuspend, Suspended: WorkNone, Stopped: WorkNone},
	Update:     inEveryState(WorkUpdate),
	Rollback:   inEveryState(WorkRollback),
	Delete:     inEveryState(WorkDelete),
}

func inEveryState(work Work) map[State]Work {
	return map[State]Work{Creating: work, Running: work, Paused: work, Suspended: work, Stopped: work, Failed: work}
}

// Plan says what op would do to the sandbox as it is now, or why it cannot.
func (s *Sandbox) Plan(op Operation) (Work, *Error) {
	if s.State == Deleted {
		return WorkNone, NotFound("sandbox", s.ID)
	}
	work, allowed := transitions[op.Action][s.State]
	switch {
	case op.Relaunch:
		work = WorkRestore
	case op.Action == PendingRollback:
		// An older checkpoint with the same label would give up more than was asked.
		return WorkNone, Errorf(CodeOperationFailed, "snapshot %s failed, so nothing was rolled back", op.Awaits)
	case !allowed:
		return WorkNone, s.conflict("cannot %s a %s sandbox", op.Action, s.State)
	case op.Action == Suspend && s.Evicted:
		work = WorkSuspend
	}
	if from := s.StartsFrom(op); work == WorkRestore && (op.DiscardMemory || from != nil && from.DiskOnly()) {
		work = WorkBoot
	}
	if refusal := s.refuse(op, work); refusal != nil {
		return WorkNone, refusal
	}
	return work, nil
}

// refuse says why work that the state allows cannot be done all the same, or is nil.
func (s *Sandbox) refuse(op Operation, work Work) *Error {
	launches := work == WorkRestore || work == WorkBoot
	switch {
	case work == WorkUpdate && op.Patch.Shape != nil && op.Patch.Shape.Or(s.Shape) != s.Shape && s.State != Stopped && s.State != Failed:
		return s.conflict("cannot resize a %s sandbox: stop it first", s.State)
	case work == WorkUpdate && op.Patch.Shape != nil && s.CutsDisk(op.Patch.Shape.DiskMiB):
		return s.conflict("the sandbox's disk is %d MiB, and cannot shrink", s.Saved.DiskMiB())
	case work == WorkResume && op.DiscardMemory:
		return s.conflict("cannot discard the memory of a paused sandbox: stop it first")
	case s.dropsMemory(op, work) && s.Saved.Unflushed && op.Action != Kill:
		return s.conflict("the guest had not flushed its disk when it was suspended, so some files are only in its memory: " +
			"wake it first, or kill it to give them up")
	case launches && s.State == Failed && s.Saved == nil && op.By != ByRecovery:
		return Errorf(CodeConflict, "the sandbox failed before any of its state was saved; delete it")
	case work == WorkBoot && s.Saved != nil && s.Saved.Unflushed && !op.DiscardMemory:
		return s.conflict("the guest had not flushed its disk when it was last saved, so some files are only in its memory: " +
			"restore it, or start it with discard_memory to give them up")
	case work == WorkRestore && s.State == Failed && s.StartsFrom(op).Shape != s.Shape:
		return s.conflict("the saved memory needs %s: resize the sandbox back, or start it from its disk", s.StartsFrom(op).Shape.Describe())
	}
	return nil
}

// CutsDisk says whether a resize would leave too little for the saved disk. Zero keeps the size.
// Until the disk has booted and grown, a resize may take the growth back.
func (s *Sandbox) CutsDisk(diskMiB int) bool {
	return diskMiB != 0 && s.Saved != nil && diskMiB < s.Saved.DiskMiB()
}

func (s *Sandbox) conflict(format string, args ...any) *Error {
	return Errorf(CodeConflict, format, args...).With("state", string(s.State))
}

// dropsMemory says whether work needs the disk alone of a sandbox that is in S3 with its memory.
func (s *Sandbox) dropsMemory(op Operation, work Work) bool {
	return s.State == Suspended && (work == WorkStop || work == WorkCapture && op.diskOnly())
}
