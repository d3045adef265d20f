package simulation

import (
	"math/rand/v2"
	"strconv"
	"time"

	"sandbar/internal/control"
	"sandbar/internal/control/catalog"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

// user takes one sandbox at a time through a random life.
type user struct {
	*Cluster
	// Control is the user's alone, since a Lambda serves one request at a time.
	Control  *control.Service
	name     string
	random   *rand.Rand
	accepted *acceptedOperations
	requests int
}

// request is something that a user asks of a sandbox.
type request func(control.Request) (control.Accepted, error)

func (u *user) oneIn(n int) bool { return u.random.IntN(n) == 0 }

func (u *user) upTo(most time.Duration) time.Duration {
	return 1 + time.Duration(u.random.Int64N(int64(most)))
}

func (u *user) think() { time.Sleep(u.upTo(time.Second)) }

// send repeats a keyed request until it has an answer, and sometimes once more. It
// returns false if the request was refused.
func (u *user) send(ask request) (control.Accepted, bool) {
	u.requests++
	req := control.Request{Org: u.Org, Key: store.Idempotency{Scope: u.name, Key: strconv.Itoa(u.requests)}}
	// A commit can land seconds after its failure, so a refusal that follows one is not final yet.
	var doubtUntil time.Time
	answer := func() (control.Accepted, error) {
		for ; ; u.think() {
			accepted, err := ask(req)
			if sandbox.CodeOf(err) == sandbox.CodeUnavailable && u.ctx.Err() == nil {
				doubtUntil = time.Now().Add(10 * time.Second)
			} else if err == nil || time.Now().After(doubtUntil) {
				return accepted, err
			}
		}
	}
	accepted, err := answer()
	if err != nil {
		if code := sandbox.CodeOf(err); code != sandbox.CodeNotFound && code != sandbox.CodeConflict && code != sandbox.CodeQuotaExceeded {
			u.checker.report("", "%s's request failed: %v", u.name, err)
		}
		return accepted, false
	}
	if u.oneIn(10) {
		if again, err := answer(); err != nil || again.OperationID != accepted.OperationID {
			u.checker.report(accepted.SandboxID, "promise 4: a repeat was answered with another operation, or with %v", err)
		}
	}
	for _, each := range append(accepted.Children, accepted) {
		u.accepted.add(each.OperationID)
	}
	return accepted, true
}

// do sends the requests without waiting between them, and then waits for them all.
func (u *user) do(asks ...request) (all []control.Accepted) {
	for _, ask := range asks {
		if accepted, ok := u.send(ask); ok {
			all = append(all, accepted)
		}
	}
	for _, accepted := range all {
		_, _ = u.checker.await(accepted) // it reports an operation that never ends
	}
	return all
}

func (u *user) act(id string, action sandbox.Action) request {
	return func(req control.Request) (control.Accepted, error) { return u.Control.Act(u.ctx, req, id, action) }
}

// lifecycle returns false if the sandbox was refused.
func (u *user) lifecycle() (created bool) {
	spec := control.Spec{Template: "base"}
	if u.oneIn(10) {
		spec = control.Spec{Image: &catalog.ImageSpec{Reference: "image" + strconv.Itoa(u.random.IntN(8)), Refresh: u.oneIn(4)}}
	}
	spec.DiskSaves.Restart = u.oneIn(3)
	if u.oneIn(8) {
		action := []sandbox.Action{sandbox.Pause, sandbox.Suspend, sandbox.Stop}[u.random.IntN(3)]
		spec.Idle = &sandbox.IdlePolicy{Stages: []sandbox.Stage{{Source: sandbox.SourceAccess, After: u.upTo(3 * time.Second), Action: action}}}
	}
	for _, accepted := range u.do(func(req control.Request) (control.Accepted, error) { return u.Control.Create(u.ctx, req, spec) }) {
		id := accepted.SandboxID
		for range 1 + u.random.IntN(2) {
			u.tryUse(id)
			u.think()
			u.work(id)
			u.step(id)
			u.bringBack(id)
		}
		u.finish(id)
		created = true
	}
	return created
}

// finish looks at a sandbox's files one last time, and deletes it.
func (u *user) finish(id string) {
	u.tryUse(id)
	for u.checker.record(id).State != sandbox.Deleted && !u.T.Failed() {
		u.do(u.act(id, sandbox.Delete))
	}
}

// work sometimes goes on writing for long enough that the disk is saved in the background.
func (u *user) work(id string) {
	if running := u.Guest(id); running != nil && u.oneIn(6) {
		if u.oneIn(3) {
			running.RefuseFreezes()
		}
		if u.oneIn(2) {
			u.do(u.act(id, sandbox.Suspend), u.act(id, sandbox.Wake)) // it then has memory to return to
		}
		for range 1 + u.random.IntN(5) {
			u.tryUse(id)
			time.Sleep(u.upTo(StormSaveInterval))
		}
	}
}

// step puts a sandbox through one thing that could lose its files.
func (u *user) step(id string) {
	checkpoint := func(req control.Request) (control.Accepted, error) {
		return u.Control.Checkpoint(u.ctx, req, id, CheckpointLabel, u.requests%3 == 0)
	}
	if running := u.Guest(id); running != nil && u.oneIn(20) && !u.gentle.Load() {
		u.checker.note(id, "its flushes become slow")
		running.SlowFlushes(u.upTo(2 * time.Minute))
	}
	switch u.random.IntN(16) {
	case 0, 1, 2, 3:
		u.do(u.act(id, sandbox.Suspend))
	case 4, 5:
		u.do(u.act(id, sandbox.Stop))
	case 6:
		u.do(u.act(id, sandbox.Kill))
	case 7:
		u.do(u.act(id, sandbox.Pause))
	case 8:
		u.do(u.act(id, sandbox.Migrate))
	case 9:
		actions := []sandbox.Action{sandbox.Pause, sandbox.Suspend, sandbox.Stop, sandbox.Wake, sandbox.Start, sandbox.Resume}
		u.do(u.act(id, actions[u.random.IntN(3)]), u.act(id, actions[u.random.IntN(len(actions))]))
	case 10:
		u.do(checkpoint)
	case 11:
		u.do(checkpoint)
		u.tryUse(id)
		u.do(checkpoint, func(req control.Request) (control.Accepted, error) {
			return u.Control.Rollback(u.ctx, req, id, CheckpointLabel, u.requests%2 == 0)
		})
	case 12:
		u.fork(id)
	default:
		u.harmGuest(id)
	}
}

func (u *user) fork(id string) {
	spec := control.ForkSpec{Count: 1 + u.random.IntN(2), DiskOnly: u.oneIn(3)}
	if u.oneIn(24) {
		spec.Count = 21 // more than one transaction writes
	}
	for _, forked := range u.do(func(req control.Request) (control.Accepted, error) { return u.Control.Fork(u.ctx, req, id, spec) }) {
		for _, child := range forked.Children {
			_, _ = u.checker.await(child) // as in do
			u.think()
			u.finish(child.SandboxID)
		}
	}
}

// harmGuest does what a user's own programs can, and gives the host time to notice.
func (u *user) harmGuest(id string) {
	running := u.Guest(id)
	if running == nil {
		return
	}
	harm := u.random.IntN(6)
	if u.gentle.Load() {
		harm = max(harm, 2)
	}
	switch harm {
	case 0:
		u.checker.note(id, "its agent hangs")
		running.Hang()
		u.tryUse(id)
		time.Sleep(u.upTo(40 * time.Second))
	case 1:
		u.checker.note(id, "it fills its disk")
		for i := 0; i < 16 && running.GrowDisk(512<<20); i++ {
			u.think()
		}
	case 2:
		time.Sleep(u.upTo(20 * time.Second))
	default:
		u.checker.note(id, "its guest crashes")
		running.Crash()
		time.Sleep(u.upTo(3 * time.Second))
	}
}

// bringBack asks for a sandbox to run again, in one of the ways that its state allows.
func (u *user) bringBack(id string) {
	u.think()
	switch record := u.checker.record(id); {
	case record.State == sandbox.Running:
	case record.State == sandbox.Failed && u.oneIn(3):
		u.do(u.act(id, sandbox.Wake)) // as traffic does; it must be refused
	case record.State == sandbox.Failed && u.oneIn(2):
		u.do(u.act(id, sandbox.Restore))
	case record.State == sandbox.Suspended && u.oneIn(8):
		u.do(func(req control.Request) (control.Accepted, error) { return u.Control.Start(u.ctx, req, id, true) })
	case record.State == sandbox.Suspended && u.oneIn(2):
		u.do(u.act(id, sandbox.Wake))
	default:
		u.do(u.act(id, sandbox.Start))
	}
	u.think()
}
