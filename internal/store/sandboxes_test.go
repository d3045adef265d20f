package store_test

import (
	"fmt"
	"testing"

	"sandbar/internal/sandbox"
	"sandbar/internal/store"
	"sandbar/internal/store/storetest"
)

// The table in memory refuses a commit of more than 100 items, as DynamoDB does.
func TestTheFullestSandboxLosesItsHostInOneTransaction(t *testing.T) {
	for name, want := range map[string]struct {
		deleted bool
		line    int
	}{"then deleted": {true, 0}, "then restarted": {false, 1}} {
		t.Run(name, func(t *testing.T) {
			s, ctx := store.On(storetest.NewMemory()), t.Context()
			change := func(edit func(*store.Tx, *sandbox.Sandbox) error) (record *sandbox.Sandbox) {
				t.Helper()
				if err := s.Update(ctx, func(tx *store.Tx) (err error) {
					if record, err = store.Sandboxes.Find(ctx, tx, store.SandboxKey("box")); err != nil {
						return err
					} else if record == nil {
						record = &sandbox.Sandbox{ID: "box", Org: "org", State: sandbox.Running, Host: "host", Parent: "org/manifests/parent"}
						record.Shape, record.DiskSaves.Restart = sandbox.Shape{VCPU: 1, MemoryMiB: 512, DiskMiB: 1024}, true
					}
					store.Sandboxes.Put(tx, record)
					return edit(tx, record)
				}); err != nil {
					t.Fatal(err)
				}
				return record
			}
			for i := range sandbox.MaxPeriodicKept {
				change(func(tx *store.Tx, record *sandbox.Sandbox) error {
					kept := record.NewSnapshot(sandbox.SnapshotPeriodic, tx.Now)
					kept.State, kept.Saved = sandbox.SnapshotReady, &sandbox.Saved{Manifest: fmt.Sprint("org/manifests/", i)}
					record.Retained = append(record.Retained, *kept)
					store.Snapshots.Put(tx, kept)
					return nil
				})
			}
			for i := range sandbox.MaxLine {
				change(func(tx *store.Tx, record *sandbox.Sandbox) error {
					named := record.NewSnapshot(sandbox.SnapshotCheckpoint, tx.Now)
					named.Label = fmt.Sprint("name:", i)
					_, err := record.Enqueue(sandbox.Operation{Action: sandbox.Checkpoint, Snapshot: named}, tx.Now)
					return err
				})
			}
			if want.deleted {
				change(func(tx *store.Tx, record *sandbox.Sandbox) error {
					_, err := record.Enqueue(sandbox.Operation{Action: sandbox.Delete}, tx.Now)
					return err
				})
			}
			lost := change(func(tx *store.Tx, record *sandbox.Sandbox) error {
				tx.Hold(store.HostKey("host"))
				record.LoseHost(tx.Now)
				record.Advance(tx.Now)
				return nil
			})
			if len(lost.Line) != want.line || (lost.State == sandbox.Deleted) != want.deleted {
				t.Errorf("it is %s, with %d in line", lost.State, len(lost.Line))
			}
			failed, err := s.SnapshotsNamed(ctx, "org", "name", 0, func(each *sandbox.Snapshot) bool { return each.State == sandbox.SnapshotFailed })
			if err != nil || len(failed) != sandbox.MaxLine {
				t.Errorf("%d checkpoints have failed: %v", len(failed), err)
			}
			if links, err := s.Links(ctx, store.SnapshotsFrom("box")); err != nil || len(links) < sandbox.MaxLine {
				t.Errorf("%d snapshots have their link: %v", len(links), err)
			}
		})
	}
}
