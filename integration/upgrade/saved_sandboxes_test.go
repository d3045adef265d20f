//go:build slow

package upgrade

import (
	"slices"
	"testing"

	"sandbar/integration/harness"
	"sandbar/internal/backend"
	"sandbar/internal/snapshot"
	"sandbar/internal/store"
)

func testSuspendedAndWoken(t *testing.T, o *tenant) {
	box := o.Create(t, harness.Object{"env": harness.Object{"GIVEN": "at create"}})
	held := fill(t, box)
	box.Act(t, "suspend")

	o.awaitUpgrade(t)

	box.Act(t, "wake")
	wantContents(t, box, held)
	wantReleasedAgent(t, box)

	held = fill(t, box)
	box.Act(t, "stop")
	box.Act(t, "start")
	wantContents(t, box, held.withoutMemory())
	wantTodaysAgent(t, box)
	if got := box.Sh(t, "echo $GIVEN"); got != "at create" {
		t.Errorf("the variable that it was created with is %q", got)
	}
}

// The released code packed a snapshot's memory and disk together, and S3 keeps a
// pack whole while any block of it is named. So a stop has to copy the disk out.
func testSuspendedAndStopped(t *testing.T, o *tenant) {
	box := o.Create(t, nil)
	held := fill(t, box)
	box.Act(t, "suspend")
	oldPacks := o.packs(t)
	isOld := func(pack string) bool { return slices.Contains(oldPacks, pack) }
	if suspended := manifestOf(t, releasedBackend(t, o.stack), box); suspended.File(snapshot.Memory) == nil || !slices.ContainsFunc(suspended.Packs, isOld) {
		t.Fatalf("want the suspended sandbox's memory in the packs %q; its manifest names %q", oldPacks, suspended.Packs)
	}

	o.awaitUpgrade(t)

	box.Act(t, "stop")
	stopped := manifestOf(t, o.stack.Backend(t), box)
	if len(stopped.Files) != 1 || stopped.File(snapshot.Disk) == nil {
		t.Errorf("the stopped sandbox's manifest has %d files, want only a disk", len(stopped.Files))
	}
	if slices.ContainsFunc(stopped.Packs, isOld) {
		t.Errorf("the stopped sandbox's manifest names %q, want none of %q", stopped.Packs, oldPacks)
	}
	box.Act(t, "start")
	wantContents(t, box, held.withoutMemory())
}

// packs lists the organization's packs, as a manifest names them.
func (o *tenant) packs(t *testing.T) (refs []string) {
	t.Helper()
	objects, err := snapshot.List(harness.Context(t), releasedBackend(t, o.stack).Bucket, o.org+"/packs/")
	if err != nil {
		t.Fatal(err)
	}
	for _, object := range objects {
		refs = append(refs, object.Name)
	}
	return refs
}

// manifestOf returns the manifest of the state that the sandbox would start from.
func manifestOf(t *testing.T, in backend.Backend, box *harness.Sandbox) *snapshot.Manifest {
	t.Helper()
	record, err := store.Sandboxes.Get(harness.Context(t), store.On(in.Table), store.SandboxKey(box.ID), box.ID)
	if err != nil {
		t.Fatal(err)
	}
	manifest, err := snapshot.On(in.Bucket).Manifest(harness.Context(t), record.Saved.Manifest)
	if err != nil {
		t.Fatal(err)
	}
	return manifest
}

func testStopped(t *testing.T, o *tenant) {
	box := o.Create(t, nil)
	held := fill(t, box)
	box.Act(t, "stop")

	o.awaitUpgrade(t)

	box.Act(t, "start")
	wantContents(t, box, held.withoutMemory())
	wantTodaysAgent(t, box)
}

func testFailed(t *testing.T, o *tenant) {
	box := o.Create(t, nil)
	held := fill(t, box)
	box.Sh(t, "sync")
	o.crash(t, box)

	o.awaitUpgrade(t)

	if shown := box.Get(t, box.Path("")); shown.Value("unsaved_work_lost") != false {
		t.Errorf("want its disk shown as kept; %s", shown)
	}
	box.Act(t, "start")
	wantContents(t, box, held.withoutMemory())
}
