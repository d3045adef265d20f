//go:build !parts || core

package integration

import (
	"fmt"
	"net/http"
	"testing"

	"sandbar/integration/harness"
	"sandbar/internal/snapshot"
	"sandbar/internal/store"
)

func TestDiskOnlyStateKeepsNoMemory(t *testing.T) {
	stack := harness.Shared(t)
	box := stack.NewOrg(t).Create(t, withoutDiskSaves)
	org := recordOf(t, stack, box.ID).Org
	const inMemory, onDisk = 20_000_000, 1_000_000
	sum := box.Sh(t, fmt.Sprintf(`head -c %d /dev/urandom > /dev/shm/secret; head -c %d /dev/urandom > file; sha256sum file`, inMemory, onDisk))

	// Collection keeps every pack that a manifest names, whole.
	wantDiskAlone := func(what, ref string) {
		t.Helper()
		manifest, err := snapshot.New(stack.AWS(), stack.Name).Manifest(harness.Context(t), ref)
		if err != nil {
			t.Fatal(err)
		}
		objects, kept := objectsOf(t, stack, org), int64(0)
		for _, pack := range manifest.Packs {
			kept += objects[snapshot.Prefix+pack]
		}
		if len(manifest.Files) != 1 || kept < onDisk || kept > 2*onDisk {
			t.Errorf("%s has %d parts, and keeps %d bytes for a file of %d", what, len(manifest.Files), kept, onDisk)
		}
	}
	checkpointWhile := func(state string) {
		t.Helper()
		id := checkpointOf(t, box, harness.Object{"disk_only": true})
		checkpoint, err := store.Snapshots.Get(harness.Context(t), store.New(stack.AWS(), stack.Name), store.SnapshotKey(org, id), id)
		if err != nil {
			t.Fatal(err)
		}
		wantDiskAlone("a checkpoint of the "+state+" sandbox", checkpoint.Saved.Manifest)
		if got := box.State(t); got != state {
			t.Errorf("the checkpoint left the %s sandbox %s", state, got)
		}
	}

	checkpointWhile("running")
	box.Act(t, "suspend")
	checkpointWhile("suspended")
	box.Act(t, "wake")
	forked := box.Do(t, http.MethodPost, box.Path(":fork"), harness.Object{"disk_only": true})
	child := box.Own(t, forked.Text("children.0.sandbox_id"))
	awaitState(t, child, "running")
	wantDiskAlone("a fork of the woken sandbox", recordOf(t, stack, child.ID).Saved.Manifest)
	if got := child.Sh(t, `sha256sum file; ls /dev/shm`); got != sum {
		t.Errorf("the fork has %q, want only %q", got, sum)
	}
	if got := box.Sh(t, `wc -c < /dev/shm/secret`); got != fmt.Sprint(inMemory) {
		t.Errorf("the sandbox itself has %s bytes in memory", got)
	}

	box.Act(t, "suspend")
	box.Act(t, "stop")
	wantDiskAlone("the sandbox, suspended and then stopped,", recordOf(t, stack, box.ID).Saved.Manifest)
	uncache(t, stack, box)
	box.Act(t, "start")
	if got := box.Sh(t, `sha256sum file`); got != sum {
		t.Errorf("the file's sum is %s, was %s", got, sum)
	}
}
