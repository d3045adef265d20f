package control

import (
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"
	"slices"
	"sync"
	"time"

	"sandbar/internal/control/placement"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

// ForkSpec asks for copies of a sandbox.
type ForkSpec struct {
	Names []string // one for each child, or none for the parent's
	Count int
	// DiskOnly boots the copies from the disk, with no running process.
	DiskOnly bool
	// Timeout, if set, replaces the length of the copies' deadline.
	Timeout *time.Duration
	// KeepTraffic gives the copies the parent's traffic policy. That may make ports
	// public by default, so the ports that are closed or private come along.
	KeepTraffic bool
}

// Fork accepts one snapshot of a sandbox, and new sandboxes that wait for it.
// They have its settings, but no open port and no periodic snapshots. If its
// state forbids a fork, the operation fails at once and there are no children.
func (s *Service) Fork(ctx context.Context, req Request, id string, spec ForkSpec) (Accepted, error) {
	if spec.Count < 1 || spec.Count > sandbox.MaxForks {
		return Accepted{}, sandbox.Invalid("count", "must be from 1 to %d", sandbox.MaxForks)
	}
	if len(spec.Names) > 0 && len(spec.Names) != spec.Count {
		return Accepted{}, sandbox.Invalid("names", "has %d names for a count of %d", len(spec.Names), spec.Count)
	}
	for _, name := range spec.Names {
		if err := sandbox.CheckName("names", name); err != nil {
			return Accepted{}, err
		}
	}
	var unwritten int
	accepted, err := s.accept(ctx, req, func(tx *store.Tx) (Accepted, *sandbox.Sandbox, error) {
		parent, err := store.GetSandbox(ctx, tx, req.Org, id)
		if err != nil {
			return Accepted{}, nil, err
		}
		op := sandbox.Operation{Action: sandbox.Fork, Snapshot: parent.NewSnapshot(sandbox.SnapshotFork, tx.Now)}
		op.Snapshot.DiskOnly = spec.DiskOnly
		var children []Accepted
		if _, refusal := parent.Plan(op); refusal == nil || parent.Head() != nil {
			hosts, _ := s.placer.Fleet.Some(ctx, placement.AcceptFleetAge) // without the list, only the count of tickets decides
			if err := s.placer.CheckBacklog(ctx, &sandbox.RoomTicket{Org: parent.Org, Shape: parent.LargestShape()}, hosts); err != nil {
				return Accepted{}, nil, err
			}
			copies, err := planCopies(ctx, req, parent, op.Snapshot, spec)
			if err != nil {
				return Accepted{}, nil, err
			}
			for _, each := range copies.Left {
				children, op.Children = append(children, Accepted{OperationID: each.Operation, SandboxID: each.ID}), append(op.Children, each.ID)
			}
			if _, err := store.WriteCopies(tx, copies); err != nil {
				return Accepted{}, nil, err
			}
			unwritten = len(copies.Left)
		}
		op.Snapshot.Children = op.Children
		accepted, err := enqueue(req, parent, op, tx.Now)
		accepted.Children = children
		return accepted, parent, err
	})
	// The answer names the copies, so they must exist by then. That holds for a replay too.
	if err == nil && len(accepted.Children) > 0 && (unwritten > 0 || accepted.Written == nil) {
		err = s.finishCopies(ctx, store.UnwrittenCopiesKey(req.Org, accepted.Children[0].SandboxID))
	}
	return accepted, err
}

func planCopies(ctx context.Context, req Request, parent *sandbox.Sandbox, source *sandbox.Snapshot, spec ForkSpec) (*sandbox.Copies, error) {
	model, now := newChild(parent, source), source.CreatedAt
	if _, err := enqueue(req, model, sandbox.Operation{Action: sandbox.Create}, now); err != nil {
		return nil, err
	}
	if spec.KeepTraffic {
		model.Traffic, model.Ingress = parent.Traffic, parent.Ingress.WithoutPublic()
	}
	if spec.Timeout != nil {
		model.SetTimeout(*spec.Timeout, now)
	}
	traceNew(ctx, model, now)
	left := make([]sandbox.Copy, spec.Count)
	for i := range left {
		left[i] = sandbox.Copy{
			ID: sandbox.NewID(sandbox.SandboxPrefix), Operation: sandbox.NewID(sandbox.OperationPrefix), Name: parent.Name, TokenSeed: rand.Text(),
		}
		if len(spec.Names) > 0 {
			left[i].Name = spec.Names[i]
		}
	}
	return &sandbox.Copies{First: left[0].ID, Model: model, Left: left}, nil
}

// finishCopies writes the copies of a fork that did not fit in the transaction that
// accepted it. Their quota was taken then. Any number of callers may do this at once.
func (s *Service) finishCopies(ctx context.Context, key store.Key) error {
	for {
		var copies *sandbox.Copies
		var written []*sandbox.Sandbox
		if err := s.Store.Update(ctx, func(tx *store.Tx) (err error) {
			if copies, err = store.UnwrittenCopies.Find(ctx, tx, key); copies != nil {
				written, err = store.WriteCopies(tx, copies)
			}
			return err
		}); err != nil || copies == nil {
			return err
		}
		// The end of a fork rings for its copies, and these may have come too late for that.
		source, _ := store.Snapshots.Find(ctx, s.Store, store.SnapshotKey(copies.Model.Org, copies.Model.Source)) // if this fails, they are rung for
		if source == nil || source.State != sandbox.SnapshotCreating {
			for _, each := range written {
				s.announce(ctx, each)
			}
		}
		if len(copies.Left) == 0 {
			return nil
		}
	}
}

// PlaceForks is for a caller who waits for the children of a fork that has ended. It finds
// hosts for them at once, and returns them as Create would for a Request that Waits.
// The dispatcher is being rung for them too, so a failure is left to that.
func (s *Service) PlaceForks(ctx context.Context, children []Accepted) []Accepted {
	placed := slices.Clone(children)
	var group sync.WaitGroup
	for i, child := range children {
		group.Go(func() {
			record, err := s.advance(ctx, child.SandboxID, nil)
			if err != nil {
				slog.WarnContext(ctx, "cannot place a fork", "sandbox_id", child.SandboxID, "error", err)
			} else if record != nil && record.Placed() {
				placed[i] = s.announceAccepted(ctx, child, record, true)
			}
		})
	}
	group.Wait()
	return placed
}

// newChild returns what a fork's copies have in common.
func newChild(parent *sandbox.Sandbox, source *sandbox.Snapshot) *sandbox.Sandbox {
	// Changes that are ahead of the fork in line hold for its children too.
	then := parent.AfterLine()
	child := &sandbox.Sandbox{
		Org: parent.Org, State: sandbox.Creating, CreatedAt: source.CreatedAt,
		Metadata: then.Metadata, Env: parent.Env, Template: parent.Template, Image: parent.Image,
		Requested: then.Requested, Shape: parent.LargestShape(), Network: then.Network, DiskSaves: then.DiskSaves,
		Timers: sandbox.Timers{Idle: then.Idle, MaxLifetime: parent.MaxLifetime},
		Source: source.ID, LastHost: cmp.Or(parent.Host, parent.LastHost),
	}
	if deadline := parent.Deadline; deadline != nil {
		child.Deadline = &sandbox.Deadline{Length: deadline.Length, Action: deadline.OnTimeout()}
	}
	return child
}

// takeSource gives a child its snapshot once that is ready, or fails it. It says
// whether the child changed.
func takeSource(ctx context.Context, tx *store.Tx, child *sandbox.Sandbox) (bool, error) {
	source, err := store.Snapshots.Find(ctx, tx, store.SnapshotKey(child.Org, child.Source))
	switch {
	case err != nil || source != nil && source.State == sandbox.SnapshotCreating:
		return false, err
	case source == nil:
		child.Fail(sandbox.Errorf(sandbox.CodeOperationFailed, "the snapshot to fork from is gone"), tx.Now)
	case source.State == sandbox.SnapshotFailed:
		child.Fail(sandbox.Errorf(sandbox.CodeOperationFailed, "the snapshot to fork from failed: %s", source.Failure), tx.Now)
	default:
		// No hold is needed: the snapshot stays for as long as a child names it.
		child.Saved, child.Shape = source.Saved, source.Saved.Shape
		child.EndWait(source.Image, tx.Now)
	}
	return true, nil
}
