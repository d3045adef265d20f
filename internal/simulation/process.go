package simulation

import (
	"context"
	"errors"
	"fmt"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"time"

	"sandbar/internal/queue"
	"sandbar/internal/simulation/fake"
	"sandbar/internal/store"
	"sandbar/internal/syncutil"
)

// The odds of each random fault, as one call in so many.
const (
	oddsOfError     = 150
	oddsOfSlowCall  = 2000
	oddsOfKill      = 8000
	oddsOfPowerCut  = 40000
	oddsOfLateWrite = 200
	oddsOfBadBell   = 20
)

var (
	errInjected = errors.New("injected fault")
	errKilled   = errors.New("the process has ended")
)

// process is a hostd, or the Lambdas. Every call that it makes on the outside passes its hook.
type process struct {
	cluster *Cluster
	name    string
	life    context.Context
	// on is nil for the Lambdas.
	on          *Host
	frozenUntil atomic.Int64 // in Unix nanoseconds
}

func (c *Cluster) newProcess(ctx context.Context, name string) *process {
	return &process{cluster: c, name: name, life: ctx}
}

func (p *process) frozenFor() time.Duration { return time.Until(time.Unix(0, p.frozenUntil.Load())) }

// hook is a fake.Hook. Once the process has been killed, its goroutines have no more effect.
func (p *process) hook(ctx context.Context, call fake.Call) error {
	if id, byWorker := pprof.Label(ctx, "sandbox_id"); byWorker {
		call.Subject = id
	}
	faults := p.cluster.faults
	roll, random := faults.diceFor(p.name, call), faults.random.Load()
	if faults.simulated && p.life.Err() == nil {
		delay := roll.upTo(usualDelay(call.Name))
		if random && roll.oneIn(oddsOfSlowCall) {
			delay += roll.upTo(30 * time.Second)
			if call.Name == "network.Dial" && delay >= p.cluster.Settings.AgentTimeout {
				p.cluster.checker.seemsSilent(call.Subject, delay)
			}
		}
		if !syncutil.Sleep(ctx, max(p.frozenFor(), 0)+delay) {
			return ctx.Err()
		}
	}
	if p.life.Err() != nil {
		return errKilled
	}
	if err := faults.intercept(ctx, call); err != nil {
		return err
	}
	local := strings.HasPrefix(call.Name, "disk.") || strings.HasPrefix(call.Name, "vmm.") || strings.HasPrefix(call.Name, "network.")
	switch {
	case p.life.Err() != nil:
		return errKilled
	case p.on != nil && !local && p.on.cutOff():
		return errInjected
	case !random:
		return nil
	case roll.oneIn(oddsOfError):
		p.cluster.checker.note(call.Subject, "%s: %s fails", p.name, call.Name)
		return errInjected
	case p.on != nil && roll.oneIn(oddsOfKill):
		p.on.Kill()
	case p.on != nil && roll.oneIn(oddsOfPowerCut):
		p.on.CutPower()
	default:
		return nil
	}
	time.AfterFunc(roll.upTo(5*time.Second), p.on.Start)
	return errKilled
}

func (p *process) store() *store.Store {
	return store.On(processTable{checkedTable{p.cluster.table, p.cluster.checker}, p})
}

// processTable is the table as one process reaches it.
type processTable struct {
	checkedTable
	process *process
}

// subjectOf is the id in a key. It is a number for a shard, which has no ordinal.
func subjectOf(key store.Key) string {
	if key.Sort != "-" {
		return key.Sort
	}
	_, id, _ := strings.Cut(key.Partition, "#")
	return id
}

func (t processTable) Get(ctx context.Context, key store.Key) (*store.Item, error) {
	if err := t.process.hook(ctx, fake.Call{Name: "table.Get", Subject: subjectOf(key)}); err != nil {
		return nil, err
	}
	return t.Memory.Get(ctx, key)
}

func (t processTable) Query(ctx context.Context, q store.Query) ([]*store.Item, bool, error) {
	if err := t.process.hook(ctx, fake.Call{Name: "table.Query"}); err != nil {
		return nil, false, err
	}
	return t.Memory.Query(ctx, q)
}

func (t processTable) Due(ctx context.Context, shard, before string, limit int32) ([]*store.Item, error) {
	if err := t.process.hook(ctx, fake.Call{Name: "table.Query"}); err != nil {
		return nil, err
	}
	return t.Memory.Due(ctx, shard, before, limit)
}

// Commit can fail before its effect or after it. It can also take effect seconds after
// it has failed, as a request does that was stuck on its way.
func (t processTable) Commit(ctx context.Context, change store.Commit) error {
	p, call := t.process, fake.Call{Name: "table.Commit", Subject: subjectIn(change)}
	err := p.hook(ctx, call)
	if roll := p.cluster.faults.diceFor(p.name, call); err == nil && p.cluster.faults.random.Load() && roll.oneIn(oddsOfLateWrite) {
		p.cluster.checker.note(call.Subject, "%s: a commit will land late", p.name)
		late := cloneItems(change)
		time.AfterFunc(roll.upTo(5*time.Second), func() { _ = t.checkedTable.Commit(ctx, late) }) // nobody hears how it went
		err = errInjected
	}
	if err == nil {
		if err := t.checkedTable.Commit(ctx, change); err != nil {
			return err
		}
		call.Name += ".reply"
		err = p.hook(ctx, call)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", store.ErrOutcomeUnknown, err)
	}
	return nil
}

func cloneItems(change store.Commit) store.Commit {
	writes := change.Writes
	change.Writes = nil
	for _, write := range writes {
		if write.Item != nil {
			write.Item = new(*write.Item)
		}
		change.Writes = append(change.Writes, write)
	}
	return change
}

// processQueues is SQS as one process reaches it.
type processQueues struct {
	*fake.Queues
	process *process
}

func (p *process) queues() processQueues { return processQueues{p.cluster.Queues, p} }

// Ring can lose a doorbell, or deliver it a second time much later.
func (q processQueues) Ring(ctx context.Context, url string, bell queue.Doorbell, delay time.Duration) error {
	faults, call := q.process.cluster.faults, fake.Call{Name: "queue.Ring", Subject: bell.Sandbox + bell.Build}
	if err := q.process.hook(ctx, call); err != nil {
		return err
	}
	if roll := faults.diceFor(q.process.name, call); faults.random.Load() && roll.oneIn(oddsOfBadBell) {
		if roll.oneIn(2) {
			return nil
		}
		_ = q.Queues.Ring(ctx, url, bell, delay+roll.upTo(time.Minute)) // the one below fails alike
	}
	return q.Queues.Ring(ctx, url, bell, delay)
}

// Receive passes on one doorbell at a time. One that meets a fault is lost.
func (q processQueues) Receive(ctx context.Context, url string, wait time.Duration, deliver func(queue.Doorbell)) error {
	return q.Queues.Receive(ctx, url, wait, func(bell queue.Doorbell) {
		if q.process.hook(ctx, fake.Call{Name: "queue.Receive", Subject: bell.Sandbox + bell.Build}) == nil {
			deliver(bell)
		}
	})
}
