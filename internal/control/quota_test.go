package control_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"sandbar/internal/awstest/faults"
	"sandbar/internal/control"
	"sandbar/internal/control/catalog"
	"sandbar/internal/sandbox"
)

var transactions = faults.Match{Action: "TransactWriteItems"}

func (w *world) limit(quotas sandbox.Amounts) {
	w.t.Helper()
	must(w.Orgs.SetLimits(w.ctx, w.org, sandbox.Limits{Quotas: quotas}))(w.t)
}

func amounts(sandboxes, vcpu, memory int64) sandbox.Amounts {
	return sandbox.Amounts{sandbox.QuotaSandboxes: sandboxes, sandbox.QuotaVCPU: vcpu, sandbox.QuotaMemory: memory}
}

// holds checks the use of the quotas that want names.
func (w *world) holds(want sandbox.Amounts) {
	w.t.Helper()
	got := must(w.Orgs.Usage(w.ctx, w.org))(w.t).Held
	for quota, amount := range want {
		if got[quota] != amount {
			w.t.Fatalf("usage = %v; want %v", got, want)
		}
	}
}

// over returns a check of a use case's results, whose details must be quota, limit, used and requested.
func (w *world) over(details string) func(control.Accepted, error) {
	return func(_ control.Accepted, err error) {
		w.t.Helper()
		w.refused(err, sandbox.CodeQuotaExceeded)
		refusal, _ := errors.AsType[*sandbox.Error](err)
		var got []string
		for _, detail := range refusal.Details {
			got = append(got, detail.Value)
		}
		if fmt.Sprint(got) != "["+details+"]" {
			w.t.Fatalf("%v has the details %v; want %s", err, got, details)
		}
	}
}

func TestQuotasFollowTheLifecycle(t *testing.T) {
	w := newWorld(t)
	host := w.addHost(16)
	w.limit(amounts(3, 2, 8192))
	first := w.running()
	accepted := must(w.Create(w.ctx, w.keyed("last", "f"), base))(t)
	second := w.succeed(accepted).Sandbox
	w.over("vcpu 2 2 1")(w.Create(w.ctx, w.request(), base))
	if again := must(w.Create(w.ctx, w.keyed("last", "f"), base))(t); again.SandboxID != second {
		t.Errorf("a repeat at the limit made %s; want %s", again.SandboxID, second)
	}

	w.succeed(w.act(first, sandbox.Suspend))
	w.holds(amounts(2, 1, 512))
	third := w.running()
	w.over("vcpu 2 2 1")(w.Act(w.ctx, w.request(), first, sandbox.Wake))
	w.succeed(w.act(third, sandbox.Stop))
	w.over("sandboxes 3 3 1")(w.Create(w.ctx, w.request(), base))

	// A resize that is still in line counts for a start behind it.
	stop := w.act(second, sandbox.Stop)
	must(w.Update(w.ctx, w.request(), second, control.Changes{Patch: sandbox.Patch{Shape: &sandbox.Shape{VCPU: 3}}}))(t)
	w.over("vcpu 2 1 2")(w.Act(w.ctx, w.request(), second, sandbox.Start))
	w.succeed(stop)

	w.succeed(w.act(first, sandbox.Wake))
	w.succeed(w.act(third, sandbox.Start))
	w.limit(amounts(1, 1, 8192))
	w.succeed(w.act(first, sandbox.Migrate))
	host.lapse()
	w.reconcile()
	if !w.record(first).HostLost {
		t.Fatal("the host was not declared lost")
	}
	host.rejoin()
	w.succeed(w.act(first, sandbox.Pause))
	w.succeed(w.act(first, sandbox.Resume))
	w.holds(amounts(3, 2, 1024))

	// What is released above a lowered limit is not handed out again.
	w.succeed(w.act(first, sandbox.Suspend))
	w.over("vcpu 1 1 1")(w.Act(w.ctx, w.request(), first, sandbox.Wake))
	w.succeed(w.act(third, sandbox.Delete))
	w.succeed(w.act(first, sandbox.Wake))
	w.limit(nil)
	w.running()
	w.holds(amounts(3, 2, 1024))
}

func TestLargestForkFitsATransaction(t *testing.T) {
	w := newWorld(t)
	w.addHost(1)
	parent, fork := w.running(), control.ForkSpec{Count: sandbox.MaxForks}
	w.limit(sandbox.Amounts{sandbox.QuotaSandboxes: 100})
	w.over("sandboxes 100 1 100")(w.Fork(w.ctx, w.request(), parent, fork))
	w.limit(amounts(101, 101, 101*512))
	must(w.Fork(w.ctx, w.keyed("fork", "f"), parent, fork))(t)
	w.holds(amounts(101, 101, 101*512))
	for _, call := range w.faults.Calls(transactions) {
		var request struct{ TransactItems []json.RawMessage }
		if w.check(json.Unmarshal([]byte(call.Body), &request)); len(request.TransactItems) > 100 {
			t.Errorf("a transaction has %d items", len(request.TransactItems))
		}
	}
}

// createAtOnce returns how many creates passed. Like a client, it repeats one that ran out of time.
func (w *world) createAtOnce(count int) int64 {
	var passed atomic.Int64
	var group sync.WaitGroup
	for range count {
		group.Go(func() {
			req := w.keyed(sandbox.NewID(""), "f")
			_, err := w.Create(w.ctx, req, base)
			for try := 0; try < 5 && sandbox.CodeOf(err) == sandbox.CodeUnavailable; try++ {
				_, err = w.Create(w.ctx, req, base)
			}
			if err == nil {
				passed.Add(1)
			} else if sandbox.CodeOf(err) != sandbox.CodeQuotaExceeded {
				w.t.Error(err)
			}
		})
	}
	group.Wait()
	return passed.Load()
}

func TestConcurrentCreatesShareNoKey(t *testing.T) {
	w := newWorld(t)
	w.limit(amounts(501, 501, 501*512))
	w.create(base)
	w.faults.Add(faults.Rule{Match: transactions, Fault: faults.Conflict(), Probability: 0.1})
	if passed := w.createAtOnce(500); passed != 500 {
		t.Errorf("%d of 500 creates passed", passed)
	}
	w.holds(amounts(501, 501, 501*512))

	calls, byShard, shard := w.faults.Calls(transactions), map[string]int{}, regexp.MustCompile(`usage#[^"]+`)
	for _, call := range calls {
		for _, key := range shard.FindAllString(call.Body, -1) {
			byShard[key]++
		}
	}
	t.Logf("%d transactions; by shard: %v", len(calls), slices.Sorted(maps.Values(byShard)))
	for key, count := range byShard {
		if count > len(calls)/2 {
			t.Errorf("%d of %d transactions met at %s", count, len(calls), key)
		}
	}
}

func TestRacingCreatesStopAtTheQuota(t *testing.T) {
	w := newWorld(t)
	w.limit(sandbox.Amounts{sandbox.QuotaMemory: 37*512 + 100})
	w.faults.Add(faults.Rule{Match: transactions, Fault: faults.Conflict(), Probability: 0.1})
	w.faults.Add(faults.Rule{Match: transactions, Fault: faults.LoseReply(), Probability: 0.1})
	if passed := w.createAtOnce(60); passed != 37 {
		t.Errorf("%d creates passed; want 37", passed)
	}
	w.holds(amounts(37, 37, 37*512))
}

func TestStoredBytesRefuseOnlyWhatStoresMore(t *testing.T) {
	w := newWorld(t)
	w.addHost(4)
	id := w.running()
	w.limit(sandbox.Amounts{sandbox.QuotaStoredBytes: 1})
	w.succeed(must(w.Checkpoint(w.ctx, w.request(), id, "kept", false))(t))
	over := w.over(fmt.Sprintf("stored_bytes 1 %d 0", must(w.Collector.Collect(w.ctx, w.org))(t).KeptBytes))
	over(w.Checkpoint(w.ctx, w.request(), id, "", false))
	over(w.Fork(w.ctx, w.request(), id, control.ForkSpec{Count: 1}))
	over(w.Create(w.ctx, w.request(), base))
	_, err := w.Catalog.CreateBuild(w.ctx, catalog.Request{Org: w.org}, catalog.BuildSpec{Template: "more"})
	over(control.Accepted{}, err)
	for _, action := range []sandbox.Action{sandbox.Suspend, sandbox.Wake, sandbox.Stop, sandbox.Start} {
		w.succeed(w.act(id, action))
	}
	w.succeed(must(w.Rollback(w.ctx, w.request(), id, "kept", true))(t))
}

func TestSecondsAccumulateOnlyWhileAVMExists(t *testing.T) {
	w := newWorld(t)
	w.addHost(4)
	began := time.Now()
	id := w.succeed(w.create(control.Spec{Template: "base", Shape: sandbox.Shape{VCPU: 2, MemoryMiB: 1024}})).Sandbox
	inAnHour := func() (vcpu, memory, elapsed int64) {
		now := time.Now()
		seconds := must(w.Store.Usage(w.ctx, w.org, now.Add(time.Hour)))(t).Seconds
		return seconds[sandbox.QuotaVCPU], seconds[sandbox.QuotaMemory], now.Unix() - began.Unix()
	}
	if vcpu, memory, elapsed := inAnHour(); vcpu < 2*3600 || vcpu > 2*(3600+elapsed) || memory != vcpu*512 {
		t.Errorf("running for an hour more: %d vCPU-seconds and %d MiB-seconds", vcpu, memory)
	}
	time.Sleep(time.Second)
	w.succeed(w.act(id, sandbox.Suspend))
	if vcpu, memory, elapsed := inAnHour(); vcpu < 2 || vcpu > 2*elapsed || memory != vcpu*512 {
		t.Errorf("suspended within %d s: %d vCPU-seconds and %d MiB-seconds", elapsed, vcpu, memory)
	}
}
