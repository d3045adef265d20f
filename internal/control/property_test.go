package control_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"sandbar/internal/control"
	"sandbar/internal/local/faults"
	"sandbar/internal/queue"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

// The seed fixes each actor's choices; how they interleave is left to the scheduler.
func TestRandomActionsWithUnreliableMessages(t *testing.T) {
	for seed := range uint64(2) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { runStorm(t, seed, false) })
	}
}

type storm struct {
	*world
	limited  bool
	mu       sync.Mutex
	ids      []string
	accepted []control.Accepted
}

func runStorm(t *testing.T, seed uint64, limited bool) {
	s := &storm{world: newWorld(t), limited: limited}
	s.Settings.RingAgain = 200 * time.Millisecond
	for range 3 {
		s.addHost(8)
	}
	for range 3 {
		s.ids = append(s.ids, s.running())
	}
	s.faults.Add(faults.Rule{Match: faults.Match{Action: "TransactWriteItems"}, Fault: faults.Conflict(), Probability: 0.1})
	s.faults.Add(faults.Rule{Match: faults.Match{Action: "TransactWriteItems"}, Fault: faults.LoseReply(), Probability: 0.05})
	stop := s.startMachinery(seed)
	defer stop()

	var users sync.WaitGroup
	if limited {
		s.startQuotas(seed, &users)
	}
	for user := range uint64(3) {
		users.Go(func() {
			random := rand.New(rand.NewPCG(seed, user))
			for step := range 20 {
				s.use(random, fmt.Sprint(user, "/", step))
			}
		})
	}
	s.hosts[1].full.Store(true)
	s.hosts[0].lapse()
	s.eventually("the host's loss", func() bool { return must(s.Host(s.ctx, s.hosts[0].id))(t).Lost })
	users.Wait()
	s.hosts[0].rejoin()

	for _, accepted := range s.accepted {
		s.eventually("operation "+accepted.OperationID, func() bool { return s.operation(accepted).Done() })
	}
	stop()
	s.checkOutcome()
	s.checkUsage()
	if limited {
		s.checkAllowance()
	}
}

// startMachinery runs the hosts, the dispatcher and the reconciler until stop.
func (s *storm) startMachinery(seed uint64) (stop func()) {
	ctx, cancel := context.WithCancel(s.ctx)
	var group sync.WaitGroup
	repeat := func(pause time.Duration, step func() error) {
		group.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(pause) {
				if err := step(); err != nil {
					s.t.Error(err)
					return
				}
			}
		})
	}
	repeat(200*time.Millisecond, func() error { return s.Reconcile(s.ctx) })
	repeat(20*time.Millisecond, s.courier(rand.New(rand.NewPCG(seed, 100)), s.Settings.DispatchQueueURL,
		func(bell queue.Doorbell) error { return s.Dispatch(s.ctx, bell) }))
	for i, host := range s.hosts {
		repeat(20*time.Millisecond, s.courier(rand.New(rand.NewPCG(seed, 101+uint64(i))), host.queueURL, func(bell queue.Doorbell) error {
			if host.deaf.Load() {
				return nil
			}
			return host.answer(bell.Sandbox)
		}))
	}
	return func() {
		cancel()
		group.Wait()
	}
}

// courier returns a step that loses, delays and repeats a queue's messages.
func (s *storm) courier(random *rand.Rand, url string, deliver func(queue.Doorbell) error) func() error {
	var late []queue.Doorbell
	return func() error {
		bells, err := s.bells(url)
		if len(late) > 0 && random.IntN(5) == 0 {
			bells, late = append(bells, late[0]), late[1:]
		}
		for _, bell := range bells {
			fate := random.IntN(5) // 0: lost; 1: late; 2: now and again later
			if fate == 1 || fate == 2 {
				late = append(late, bell)
			}
			if fate >= 2 && err == nil {
				err = deliver(bell)
			}
		}
		return err
	}
}

var stormActions = []sandbox.Action{
	sandbox.Create, sandbox.Pause, sandbox.Resume, sandbox.Suspend, sandbox.Suspend, sandbox.Wake, sandbox.Wake, sandbox.Restore,
	sandbox.Stop, sandbox.Start, sandbox.Migrate, sandbox.Checkpoint, sandbox.Checkpoint, sandbox.Rollback, sandbox.Fork, sandbox.Delete,
}

// use sends one random request, twice.
func (s *storm) use(random *rand.Rand, key string) {
	s.mu.Lock()
	id := s.ids[random.IntN(len(s.ids))]
	s.mu.Unlock()
	action, req := stormActions[random.IntN(len(stormActions))], s.keyed(key, "f")
	send := func() (control.Accepted, error) {
		switch action {
		case sandbox.Create:
			return s.Create(s.ctx, req, base)
		case sandbox.Checkpoint:
			return s.Checkpoint(s.ctx, req, id, "label", false)
		case sandbox.Rollback:
			return s.Rollback(s.ctx, req, id, "label", true)
		case sandbox.Fork:
			return s.Fork(s.ctx, req, id, control.ForkSpec{Count: 2})
		}
		return s.Act(s.ctx, req, id, action)
	}
	accepted, err := send()
	if err != nil {
		if code := sandbox.CodeOf(err); code != sandbox.CodeNotFound && code != sandbox.CodeRateLimited && (!s.limited || code != sandbox.CodeQuotaExceeded) {
			s.t.Errorf("%s: %v", action, err)
		}
		return
	}
	if again, err := send(); err != nil || again.OperationID != accepted.OperationID {
		s.t.Errorf("%s again = %s, %v; want %s", action, again.OperationID, err, accepted.OperationID)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, each := range append(accepted.Children, accepted) {
		if s.accepted = append(s.accepted, each); !slices.Contains(s.ids, each.SandboxID) {
			s.ids = append(s.ids, each.SandboxID)
		}
	}
}

func (s *storm) checkOutcome() {
	live := 0
	for _, id := range s.ids {
		record := s.record(id)
		var on, want []string
		for _, host := range s.hosts {
			if slices.Contains(host.running(), id) {
				on = append(on, host.id)
			}
		}
		if record.HasVM() {
			want = []string{record.Host}
		}
		if !slices.Equal(on, want) || record.Head() != nil {
			s.t.Errorf("%s is %s with %d in line, and has VMs on %v; want %v", id, record.State, len(record.Line), on, want)
		}
		if record.Saved != nil {
			s.check(s.readable(record.Saved.Manifest))
		}
		if record.State != sandbox.Deleted {
			live++
		}
		ops, _, err := s.OperationsAfter(s.ctx, s.org, id, 0)
		s.check(err)
		for i, op := range ops {
			if op.Seq != int64(i+1) || !op.Done() || i > 0 && op.CompletedAt.Before(ops[i-1].CompletedAt) {
				s.t.Errorf("%s: operation %d is number %d, %s at %v: out of order", id, i+1, op.Seq, op.State, op.CompletedAt)
			}
		}
	}
	if listed := must(s.Store.Links(s.ctx, store.SandboxesOf(s.org)))(s.t); len(listed) != live {
		s.t.Errorf("%d sandboxes are listed; callers know of %d", len(listed), live)
	}
}
