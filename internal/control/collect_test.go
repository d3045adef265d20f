package control_test

import (
	"bytes"
	"io"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"sandbar/internal/backend"
	"sandbar/internal/control"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

// age waits until what was written counts as old: S3's times are whole seconds.
func age() { time.Sleep(2 * time.Second) }

func (w *world) objectCount() int {
	w.t.Helper()
	return len(must(s3.NewFromConfig(w.cloud).ListObjectsV2(w.ctx, &s3.ListObjectsV2Input{Bucket: &w.Settings.Bucket}))(w.t).Contents)
}

func TestDeletingEverythingEmptiesTheBucket(t *testing.T) {
	w := newWorld(t)
	w.Settings.CollectGrace = 0
	w.addHost(4)
	parent := w.succeed(w.create(control.Spec{Template: "base", Shape: sandbox.Shape{VCPU: 3}})).Sandbox
	booted := must(store.BootSnapshots.List(w.ctx, w.Store, store.BootSnapshotsOf(w.org)))(t)[0] // of that unusual shape
	superseded := w.succeed(must(w.Checkpoint(w.ctx, w.request(), parent, "", false))(t)).Snapshot
	origin := w.succeed(must(w.Checkpoint(w.ctx, w.request(), parent, "", false))(t)).Snapshot
	kept := w.succeed(must(w.Checkpoint(w.ctx, w.request(), parent, "", false))(t)).Snapshot
	clone := w.succeed(w.create(control.Spec{Snapshot: origin.ID})).Sandbox
	child := w.succeed(must(w.Fork(w.ctx, w.request(), parent, control.ForkSpec{Count: 1}))(t).Children[0]).Sandbox
	w.succeed(w.act(parent, sandbox.Delete))
	w.check(w.DeleteSnapshot(w.ctx, w.request(), "", superseded.ID))
	w.check(w.DeleteSnapshot(w.ctx, w.request(), "", origin.ID))

	age()
	w.reconcile()
	for _, ref := range []string{booted.Saved.Manifest, origin.Saved.Manifest, kept.Saved.Manifest, w.record(child).Parent} {
		w.check(w.readable(ref))
	}
	if w.readable(superseded.Saved.Manifest) == nil {
		t.Error("a deleted snapshot that nothing needs is still there")
	}

	w.succeed(w.act(clone, sandbox.Delete))
	w.succeed(w.act(child, sandbox.Delete))
	w.check(w.DeleteSnapshot(w.ctx, w.request(), "", kept.ID))
	w.eventually("an empty bucket and no dropped pins", func() bool {
		w.reconcile()
		return w.objectCount() == 0 && len(must(store.Drops.List(w.ctx, w.Store, store.DropsOf(w.org)))(t)) == 0
	})
}

func TestCollectionSparesWhatWasJustDropped(t *testing.T) {
	w := newWorld(t)
	w.addHost(1)
	id := w.running()
	w.succeed(w.act(id, sandbox.Suspend))
	saved := w.record(id).Saved
	age()
	w.Settings.CollectGrace = time.Second
	held := w.collectorHeldAt("org-sandboxes#")
	w.succeed(w.act(id, sandbox.Delete))
	w.check(held())
	w.check(w.readable(saved.Manifest))
}

// The snapshots are read before one has the pin, and the sandbox after it is gone.
func TestCollectionRacingACheckpoint(t *testing.T) {
	w := newWorld(t)
	w.addHost(1)
	id := w.running()
	w.succeed(w.act(id, sandbox.Suspend))
	saved := w.record(id).Saved
	age()
	w.Settings.CollectGrace = 0
	held := w.collectorHeldAt("org-sandboxes#")
	w.succeed(must(w.Checkpoint(w.ctx, w.request(), id, "", false))(t))
	w.succeed(w.act(id, sandbox.Delete))
	w.check(held())
	w.check(w.readable(saved.Manifest))
}

// The fork's snapshot hands its pin to the child, and goes, while a collection is under way.
func TestCollectionRacingAFork(t *testing.T) {
	w := newWorld(t)
	w.addHost(1)
	w.reconcile() // the next collection is not due within the test
	parent := w.running()
	w.succeed(w.act(parent, sandbox.Suspend))
	saved := w.record(parent).Saved
	fork := must(w.Fork(w.ctx, w.request(), parent, control.ForkSpec{Count: 1}))(t)
	w.act(parent, sandbox.Delete)
	age()
	snapshots := func() int { return len(must(store.Snapshots.List(w.ctx, w.Store, store.SnapshotsOf(w.org)))(t)) }
	if w.reconcile(); snapshots() != 1 {
		t.Fatal("the fork's snapshot went while a child waited for it")
	}

	w.Settings.CollectGrace = 0
	held := w.collectorHeldAt("snapshots#")
	w.succeed(fork.Children[0])
	if w.reconcile(); snapshots() != 0 {
		t.Fatal("the fork's snapshot outlived its use")
	}
	w.check(held())
	w.check(w.readable(saved.Manifest))
}

type doer func(*http.Request) (*http.Response, error)

func (d doer) Do(r *http.Request) (*http.Response, error) { return d(r) }

// collectorHeldAt starts a collection and returns when it is about to read
// partitions with this prefix. finish lets it run to its end.
func (w *world) collectorHeldAt(partition string) (finish func() error) {
	arrived, released, done := make(chan struct{}), make(chan struct{}), make(chan error)
	arrive := sync.OnceFunc(func() { close(arrived) })
	cloud := w.cloud.Copy()
	cloud.HTTPClient = doer(func(r *http.Request) (*http.Response, error) {
		if r.Header.Get("X-Amz-Target") != "" {
			body, _ := io.ReadAll(r.Body)
			if r.Body = io.NopCloser(bytes.NewReader(body)); bytes.Contains(body, []byte(`"`+partition)) {
				arrive()
				<-released
			}
		}
		return http.DefaultTransport.RoundTrip(r)
	})
	collector := control.New(w.Settings, backend.AWS(w.Settings, cloud))
	go func() {
		_, err := collector.Collector.Collect(w.ctx, w.org)
		done <- err
	}()
	<-arrived
	return func() error {
		close(released)
		return <-done
	}
}
