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
	Start:      {Stopped: WorkBoot, Suspended: WorkBoot, Failed: WorkBoot, Running: WorkNone},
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
	if op.Relaunch {
		work, allowed = WorkRestore, true
	}
	switch {
	case !allowed:
		return WorkNone, Errorf(CodeConflict, "cannot %s a %s sandbox", op.Action, s.State).With("state", string(s.State))
	case work == WorkUpdate && op.Patch.Shape != nil && s.State != Stopped && op.Patch.Shape.Or(s.Shape) != s.Shape:
		return WorkNone, Errorf(CodeConflict, "cannot resize a %s sandbox: stop it first", s.State).With("state", string(s.State))
	case work != WorkRestore && work != WorkBoot:
		return work, nil
	case s.State == Failed && s.Saved == nil:
		return WorkNone, Errorf(CodeConflict, "the sandbox failed before any of its state was saved; delete it")
	case s.Saved != nil && s.Saved.DiskOnly():
		return WorkBoot, nil
	}
	return work, nil
}
