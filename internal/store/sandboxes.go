package store

import (
	"context"
	"encoding/json"
	"reflect"
	"slices"
	"time"

	"sandbar/internal/sandbox"
)

// operationRetention is how long a finished operation can be read, and a
// deleted sandbox's record stays. It outlasts an idempotency key's 24 hours.
const operationRetention = 7 * 24 * time.Hour

// SandboxKey locates a sandbox.
func SandboxKey(id string) Key { return Single("sandbox", id) }

// SandboxesOf selects the links to an organization's sandboxes, oldest first.
func SandboxesOf(org string) Query { return Query{Partition: "org-sandboxes#" + org, Sharded: true} }

// SandboxesOn selects the links to the sandboxes that name a host.
func SandboxesOn(host string) Query { return Query{Partition: "host-sandboxes#" + host} }

// Sandboxes also writes each operation and snapshot that a change touched, its usage and its ticket.
// One with work in line is due from its last change on, so that it is rung again.
var Sandboxes = &Kind[sandbox.Sandbox]{
	Name: "sandbox",
	Key:  func(s *sandbox.Sandbox) Key { return SandboxKey(s.ID) },
	Due: func(s *sandbox.Sandbox) time.Time {
		if s.Head() != nil {
			return s.NextReview()
		}
		if timer, ok := s.NextTimer(s.Seen); ok && !s.Placed() {
			return timer.At
		}
		return time.Time{}
	},
	Expires: func(s *sandbox.Sandbox) time.Time {
		if s.State != sandbox.Deleted {
			return time.Time{}
		}
		return s.UpdatedAt.Add(operationRetention)
	},
	Pins: func(s *sandbox.Sandbox) (string, []string) { return s.Org, s.Pins() },
	Links: func(s *sandbox.Sandbox) (links []Key) {
		if s.State != sandbox.Deleted {
			links = append(links, Sharded(SandboxesOf(s.Org).Partition, s.ID))
		}
		if s.Host != "" {
			links = append(links, Key{SandboxesOn(s.Host).Partition, s.ID})
		}
		if build := s.AwaitedConversion(); build != "" {
			links = append(links, Key{SandboxesAwaiting(build).Partition, s.ID})
		}
		return links
	},
	Derive:  deriveFromLine,
	Emptied: func(s *sandbox.Sandbox) bool { return s.State == sandbox.Deleted },
}

func deriveFromLine(ctx context.Context, tx *Tx, before, after *sandbox.Sandbox) error {
	tx.countSandbox(before, -1)
	tx.countSandbox(after, 1)
	tx.noteDiskChurn(after.Org, before.Holding()[sandbox.QuotaDisk], after.Holding()[sandbox.QuotaDisk])
	tx.replaceTicket(before.Ticket(), after.Ticket())
	if before.Ticket() != nil && after.TurnedAway() {
		tx.noteShortage(Shortage{Sandbox: after.ID, Shape: before.Shape})
	}
	if before != nil {
		if err := noteOrigins(tx, before); err != nil {
			return err
		}
	}
	for _, op := range slices.Concat(after.Finished, after.Line) {
		var old *sandbox.Operation
		if before != nil {
			old = before.Operation(op.ID)
		}
		if old != nil && old.State == op.State && reflect.DeepEqual(old.RefusedBy, op.RefusedBy) {
			continue
		}
		retired := func(s sandbox.Snapshot) bool { return s.ID == op.Snapshot.ID }
		if op.Snapshot != nil && (old == nil || op.Done()) && !slices.ContainsFunc(after.Retired, retired) {
			writeSnapshot(tx, old, op.Snapshot)
		}
		Operations.Overwrite(tx, &op)
	}
	if after.Salvaged != nil {
		Snapshots.Overwrite(tx, after.Salvaged)
	}
	for _, snapshot := range after.Retired {
		key := Snapshots.Key(&snapshot)
		tx.blind[key] = true
		if err := Snapshots.replace(ctx, tx, key, &snapshot, nil); err != nil {
			return err
		}
	}
	return nil
}

// writeSnapshot writes an operation's snapshot without reading it. One that was in line has its links
// already. Writing them again would take a full line that ends at once past the items of a transaction.
func writeSnapshot(tx *Tx, old *sandbox.Operation, snapshot *sandbox.Snapshot) {
	key := Snapshots.Key(snapshot)
	if _, read := tx.seen[key]; read || old == nil {
		Snapshots.Overwrite(tx, snapshot)
		return
	}
	tx.blind[key] = true
	tx.stage(key, func(ctx context.Context) error { return Snapshots.replace(ctx, tx, key, old.Snapshot, snapshot) })
}

// noteOrigins remembers the stored form of each operation and snapshot in a
// sandbox's line, since their own records are written from it without being read.
func noteOrigins(tx *Tx, stored *sandbox.Sandbox) error {
	document := tx.origins[SandboxKey(stored.ID)]
	if document == nil {
		return nil // it has no unknown member
	}
	var whole struct{ Line []json.RawMessage }
	err := json.Unmarshal(document, &whole)
	for i := 0; i < len(whole.Line) && err == nil; i++ {
		op := stored.Line[i]
		tx.origins[OperationKey(op.ID)] = whole.Line[i]
		if op.Snapshot != nil {
			var parts struct{ Snapshot json.RawMessage }
			err = json.Unmarshal(whole.Line[i], &parts)
			tx.origins[Snapshots.Key(op.Snapshot)] = parts.Snapshot
		}
	}
	return err
}

// GetSandbox reads a sandbox that belongs to org and is not deleted.
func GetSandbox(ctx context.Context, from Reader, org, id string) (*sandbox.Sandbox, error) {
	found, err := Sandboxes.Get(ctx, from, SandboxKey(id), id)
	if err == nil && (found.Org != org || found.State == sandbox.Deleted) {
		return nil, sandbox.NotFound("sandbox", id)
	}
	return found, err
}

// ListSandboxes returns those in a window of links that are not deleted, and that keep accepts. A nil keep accepts all.
func ListSandboxes(ctx context.Context, from *Store, links Query, window Window, keep func(*sandbox.Sandbox) bool) ([]*sandbox.Sandbox, error) {
	return Sandboxes.ListLinked(ctx, from, links, SandboxKey, window, func(each *sandbox.Sandbox) bool {
		return each.State != sandbox.Deleted && (keep == nil || keep(each))
	})
}

// OperationKey locates an operation.
func OperationKey(id string) Key { return Single("operation", id) }

// Operations are written only by way of their sandbox.
var Operations = &Kind[sandbox.Operation]{
	Name: "operation",
	Key:  func(o *sandbox.Operation) Key { return OperationKey(o.ID) },
	Expires: func(o *sandbox.Operation) time.Time {
		if !o.Done() {
			return time.Time{}
		}
		return o.CompletedAt.Add(operationRetention)
	},
}

// SnapshotsOf selects an organization's snapshots, oldest first.
func SnapshotsOf(org string) Query { return Query{Partition: "snapshots#" + org, Sharded: true} }

// SnapshotKey locates a snapshot.
func SnapshotKey(org, id string) Key { return Sharded(SnapshotsOf(org).Partition, id) }

// SnapshotsFrom selects the links to a sandbox's listed snapshots, oldest first.
func SnapshotsFrom(sandboxID string) Query { return Query{Partition: "sandbox-snapshots#" + sandboxID} }

// Snapshots are created and completed by way of their sandbox. A fork's is due
// at once, so that it is deleted when its children no longer need it.
var Snapshots = &Kind[sandbox.Snapshot]{
	Name: "snapshot",
	Key:  func(s *sandbox.Snapshot) Key { return SnapshotKey(s.Org, s.ID) },
	Due: func(s *sandbox.Snapshot) time.Time {
		if s.Kind != sandbox.SnapshotFork || s.State == sandbox.SnapshotCreating {
			return time.Time{}
		}
		return s.CreatedAt
	},
	Pins: func(s *sandbox.Snapshot) (string, []string) { return s.Org, s.Pins() },
	Links: func(s *sandbox.Snapshot) []Key {
		if s.Kind == sandbox.SnapshotFork {
			return nil
		}
		return append(nameLinks(s), Key{SnapshotsFrom(s.Sandbox).Partition, s.ID})
	},
	// An earlier release may have put a rollback to the snapshot in its sandbox's line, and left no note of that pin.
	Derive: func(_ context.Context, tx *Tx, before, after *sandbox.Snapshot) error {
		if after == nil && before != nil && before.Saved != nil {
			tx.noteChange(before.Org, SandboxKey(before.Sandbox))
		}
		return nil
	},
}

// SeenActivity is a host's latest report of a sandbox's activity. It is kept
// apart from the sandbox so that use does not conflict with changes.
type SeenActivity struct {
	Sandbox string           `json:"sandbox"`
	Seen    sandbox.Activity `json:"seen"`
}

// ActivityKey locates a sandbox's SeenActivity.
func ActivityKey(id string) Key { return Single("activity", id) }

// Activities are hints for showing when a sandbox will go idle.
var Activities = &Kind[SeenActivity]{
	Name:    "activity",
	Key:     func(a *SeenActivity) Key { return ActivityKey(a.Sandbox) },
	Expires: func(*SeenActivity) time.Time { return time.Now().Add(operationRetention) },
}
