package control_test

import (
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"sandbar/internal/awstest/faults"
	"sandbar/internal/control"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

func TestDuplicatesConvergeThroughConflictsAndLostReplies(t *testing.T) {
	w := newWorld(t)
	w.addHost(4)
	writes := faults.Match{Action: "TransactWriteItems"}
	w.faults.Add(faults.Rule{Match: writes, Fault: faults.LoseReply(), Times: 5})
	w.faults.Add(faults.Rule{Match: writes, Fault: faults.Conflict(), Times: 5})
	results, errs := make([]control.Accepted, 20), make([]error, 20)
	var group sync.WaitGroup
	for i := range results {
		group.Go(func() { results[i], errs[i] = w.Create(w.ctx, w.keyed("k", "f"), base) })
	}
	group.Wait()
	for i, result := range results {
		if errs[i] != nil || result.OperationID != results[0].OperationID || result.SandboxID != results[0].SandboxID {
			t.Fatalf("create %d = %+v, %v; want %+v", i, result, errs[i], results[0])
		}
	}
	if all := must(w.Sandboxes(w.ctx, w.org, store.Window{}, nil))(t); len(all) != 1 {
		t.Fatalf("%d sandboxes; want 1", len(all))
	}
	w.succeed(results[0]) // the one call that wrote it rang, though its reply was lost
	_, err := w.Create(w.ctx, w.keyed("k", "other"), base)
	w.refused(err, sandbox.CodeIdempotencyConflict)
}

func TestReplayOutlivesTheSandbox(t *testing.T) {
	w := newWorld(t)
	w.addHost(1)
	id := w.running()
	first := must(w.Act(w.ctx, w.keyed("k", "f"), id, sandbox.Delete))(t)
	w.succeed(first)
	if again := must(w.Act(w.ctx, w.keyed("k", "f"), id, sandbox.Delete))(t); again.OperationID != first.OperationID {
		t.Errorf("replay = %s; want %s", again.OperationID, first.OperationID)
	}
	_, err := w.Act(w.ctx, w.keyed("new", "f"), id, sandbox.Delete)
	w.refused(err, sandbox.CodeNotFound)
}

func TestTemplateResolution(t *testing.T) {
	w := newWorld(t)
	w.publish(sandbox.BuiltinOrg, "tools", "latest")
	own, old := w.publish(w.org, "tools", "latest"), w.publish(w.org, "tools", "v1")
	w.publish("org_other", "private", "latest")
	for reference, want := range map[string]string{
		"base": w.image.Digest, "tools": own.Digest, "tools:v1": old.Digest, "tools@" + old.Digest[:len("sha256:")+12]: old.Digest,
	} {
		if got := w.record(w.create(control.Spec{Template: reference}).SandboxID).Image.Digest; got != want {
			t.Errorf("%s gives %s; want %s", reference, got, want)
		}
	}
	for reference, want := range map[string]sandbox.Code{
		"private": sandbox.CodeNotFound, "base:v1": sandbox.CodeFailedPrecondition, "base@blake3:0123456789ab": sandbox.CodeFailedPrecondition,
	} {
		accepted := w.create(control.Spec{Template: reference})
		w.fail(accepted, want)
		_, err := w.Sandbox(w.ctx, w.org, accepted.SandboxID)
		w.refused(err, sandbox.CodeNotFound)
	}
	moved := w.publish(w.org, "tools", "latest")
	if got := w.record(w.create(control.Spec{Template: "tools"}).SandboxID).Image.Digest; got != moved.Digest {
		t.Errorf("a moved tag gives %s; want %s", got, moved.Digest)
	}
	listed := must(w.Catalog.Templates(w.ctx, w.org, "", store.Window{}))(t)
	if len(listed) != 2 || listed[0].Name != "base" || listed[1].Org != w.org {
		t.Errorf("templates = %+v; want base, and the organization's tools alone", listed)
	}
}

func TestFilteredListReadsOnUntilItIsFull(t *testing.T) {
	w := newWorld(t)
	var want []string
	for _, name := range []string{"x", "x", "", "", "", "x", "", ""} {
		if id := w.create(control.Spec{Template: "base", Name: name}).SandboxID; name != "" {
			want = append([]string{id}, want...)
		}
	}
	var got []string
	for window := (store.Window{Limit: 2}); ; window.After = got[len(got)-1] {
		page := must(w.Sandboxes(w.ctx, w.org, window, func(s *sandbox.Sandbox) bool { return s.Name == "x" }))(t)
		for _, each := range page {
			got = append(got, each.ID)
		}
		if len(page) < window.Limit {
			break
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("listed %v; want %v", got, want)
	}
}

func TestSetIdleTimeoutHasNoSecondEffect(t *testing.T) {
	w := newWorld(t)
	w.addHost(1)
	id := w.running()
	first := must(w.SetIdleTimeout(w.ctx, w.keyed("k", "f"), id, time.Minute))(t)
	again := must(w.SetIdleTimeout(w.ctx, w.keyed("k", "f"), id, time.Minute))(t)
	if due := control.ExpiresAt(w.record(id), sandbox.Activity{}); !first.Equal(again) || !due.Equal(first) || time.Until(due) > time.Minute {
		t.Errorf("expiry = %v, then %v, and on the record %v", first, again, due)
	}
	w.succeed(w.act(id, sandbox.Stop))
	_, err := w.SetIdleTimeout(w.ctx, w.request(), id, time.Minute)
	w.refused(err, sandbox.CodeFailedPrecondition)
}

func TestForksOutliveTheirParent(t *testing.T) {
	w := newWorld(t)
	w.addHost(1)
	parent := w.running()
	fork := must(w.Fork(w.ctx, w.request(), parent, control.ForkSpec{Count: 21}))(t)
	deleted := w.act(parent, sandbox.Delete)
	saved := w.succeed(fork).Snapshot
	w.succeed(deleted)
	for _, child := range fork.Children {
		if got := w.record(w.succeed(child).Sandbox); got.Saved.Manifest != saved.Saved.Manifest {
			t.Errorf("child began from %s; want %s", got.Saved.Manifest, saved.Saved.Manifest)
		}
	}
	_, err := w.Create(w.ctx, w.request(), control.Spec{Snapshot: saved.ID})
	w.refused(err, sandbox.CodeNotFound)
}

func TestFailedForkFailsItsChildren(t *testing.T) {
	w := newWorld(t)
	parent := w.create(base).SandboxID
	fork := must(w.Fork(w.ctx, w.request(), parent, control.ForkSpec{Count: 2}))(t)
	w.deliver()
	w.succeed(w.act(parent, sandbox.Delete))
	for _, child := range fork.Children {
		w.fail(child, sandbox.CodeOperationFailed)
	}
	failed := must(w.Fork(w.ctx, w.request(), fork.Children[0].SandboxID, control.ForkSpec{Count: 2}))(t)
	if failed.Ended() == nil || failed.Ended().State != sandbox.OpFailed || len(failed.Children) != 0 {
		t.Errorf("fork of a failed sandbox = %+v; want a failure and no children", failed)
	}
}

func TestCheckpoints(t *testing.T) {
	w := newWorld(t)
	w.addHost(1)
	id, other := w.running(), w.running()
	older := must(w.Checkpoint(w.ctx, w.request(), id, "good", false))(t)
	w.refused(w.DeleteSnapshot(w.ctx, w.request(), "", older.SnapshotID), sandbox.CodeConflict)
	newer := w.succeed(must(w.Checkpoint(w.ctx, w.request(), id, "good", false))(t)).Snapshot

	w.succeed(must(w.Rollback(w.ctx, w.request(), id, "good", true))(t))
	if got := w.record(id); got.State != sandbox.Running || got.Parent != newer.Saved.Manifest {
		t.Errorf("after rollback: %s from %s; want running from %s", got.State, got.Parent, newer.Saved.Manifest)
	}
	_, err := w.Rollback(w.ctx, w.request(), other, newer.ID, false)
	w.refused(err, sandbox.CodeNotFound)
	_, err = w.Create(w.ctx, control.Request{Org: "org_other"}, control.Spec{Snapshot: newer.ID})
	w.refused(err, sandbox.CodeNotFound)
	_, err = w.Create(w.ctx, w.request(), control.Spec{Snapshot: newer.ID, Shape: sandbox.Shape{MemoryMiB: 1024}})
	w.refused(err, sandbox.CodeInvalid)

	w.succeed(w.act(id, sandbox.Delete))
	clone := w.succeed(w.create(control.Spec{Snapshot: newer.ID})).Sandbox
	if got := w.record(clone).Parent; got != newer.Saved.Manifest {
		t.Errorf("clone began from %s; want %s", got, newer.Saved.Manifest)
	}
	w.check(w.DeleteSnapshot(w.ctx, w.request(), "", newer.ID))
	if left := must(w.Snapshots(w.ctx, w.org, "", store.Window{}))(t); len(left) != 1 || left[0].ID != older.SnapshotID {
		t.Errorf("snapshots = %+v; want only %s", left, older.SnapshotID)
	}
}

func TestCreateLosesARaceWithItsSnapshotsDeletion(t *testing.T) {
	w := newWorld(t)
	w.addHost(1)
	snapshot := w.succeed(must(w.Checkpoint(w.ctx, w.request(), w.running(), "", false))(t)).Snapshot
	held := w.faults.Hold(faults.Match{Action: "TransactWriteItems"})
	created := make(chan error)
	go func() {
		_, err := w.Create(w.ctx, w.request(), control.Spec{Snapshot: snapshot.ID})
		created <- err
	}()
	<-held.Arrived
	w.check(w.DeleteSnapshot(w.ctx, w.request(), "", snapshot.ID))
	held.Release()
	w.refused(<-created, sandbox.CodeNotFound)
}

func TestPoolPolicyFollowsReleases(t *testing.T) {
	w := newWorld(t)
	policy := must(w.Catalog.PutPoolPolicy(w.ctx, store.PoolPolicy{Template: "base", MinReady: 2, MaxReady: 3, RetainReleases: 2}))(t)
	second, third := w.publish(sandbox.BuiltinOrg, "base", "latest"), w.publish(sandbox.BuiltinOrg, "base", "latest")
	w.reconcile()
	got := map[string]int{}
	for _, pool := range must(w.Catalog.WarmPools(w.ctx))(t) {
		got[pool.Image.Digest] = pool.Target
		w.refused(w.Catalog.DeleteWarmPool(w.ctx, pool.ID), sandbox.CodeConflict)
	}
	if want := map[string]int{third.Digest: 2, second.Digest: 1}; !maps.Equal(got, want) {
		t.Errorf("pools = %v; want %v", got, want)
	}
	w.check(w.Catalog.DeletePoolPolicy(w.ctx, policy.ID))
	if left := must(w.Catalog.WarmPools(w.ctx))(t); len(left) != 0 {
		t.Errorf("%d pools outlived their policy", len(left))
	}
}
