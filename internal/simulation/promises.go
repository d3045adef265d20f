package simulation

import (
	"context"
	"errors"
	"strconv"
	"time"

	"sandbar/internal/guest"
	"sandbar/internal/host/access"
	"sandbar/internal/sandbox"
	"sandbar/internal/simulation/fake"
)

// files names the latest acknowledged file of each kind. An empty name is none.
type files struct {
	synced, cached, inMemory string
}

// flushed is what is left after a flush and a boot.
func (f files) flushed() files { return files{synced: f.synced, cached: f.cached} }

// killed is what is surely left after a boot with no flush.
func (f files) killed() files { return files{synced: f.synced} }

// model is what the promises say that one sandbox must have. It is worked out from the
// operations that its owner was told had succeeded, and from nothing that a host did.
// Its fields are guarded by the checker's mutex.
type model struct {
	checker   *checker
	createdAt time.Duration
	record    *sandbox.Sandbox
	// guest is the VM that the record stands for, or nil.
	guest   *fake.Guest
	lastSeq int64
	writes  int

	// now is what its guest must have, and saved what its state in S3 must.
	now, saved files
	// history has each value that now has had with the present guest.
	history []acknowledged
	// newestDisk is what a start must find in place of saved, if the disk was saved in the background since.
	newestDisk *files
	// atHead is now as it was when the head of the line got its turn.
	atHead files
	// labelled holds each label's latest checkpoint.
	labelled map[string]files
	// askedToEnd says that a delete or a rollback has had its turn with this guest.
	askedToEnd bool
	// silentUntil is when a slow connection stops making its agent seem silent.
	silentUntil time.Time
	// rolledBack is the Seq of the latest rollback that has taken effect.
	rolledBack int64
}

func newModel(k *checker, first *sandbox.Sandbox) *model {
	return &model{
		checker: k, createdAt: time.Since(k.began), record: &sandbox.Sandbox{ID: first.ID}, labelled: map[string]files{},
		now: k.inherited[first.ID], saved: k.inherited[first.ID],
	}
}

func (m *model) breach(format string, args ...any) { m.checker.breach(m.record.ID, format, args...) }

func (m *model) follow(after *sandbox.Sandbox, ended []*sandbox.Operation) {
	before := m.record
	if after.Epoch < before.Epoch {
		m.breach("its epoch fell from %d to %d", before.Epoch, after.Epoch)
	}
	crashed := after.State == sandbox.Failed && after.Failure.Code == sandbox.CodeRuntimeFailure && m.guest != nil && after.Epoch != before.Epoch
	if crashed && m.guest.Alive() {
		m.breach("promise 3: it is shown as crashed, and its VM is alive")
	}
	if crashed && !after.DiskLost {
		m.now = m.now.killed()
		m.saved = m.now
	}
	for _, op := range ended {
		if m.lastSeq++; op.Seq != m.lastSeq {
			m.breach("operation %d ended in the place of %d", op.Seq, m.lastSeq)
		}
		if op.State == sandbox.OpSucceeded {
			m.succeeded(op, before, after)
		}
	}
	if head := after.Head(); head != nil && head.Action == sandbox.Rollback && head.Relaunch {
		m.rollBack(head)
	}
	if after.State == sandbox.Suspended || after.State == sandbox.Stopped {
		m.saved = m.now
	}
	if before.Head() == nil || after.Head() == nil || before.Head().ID != after.Head().ID {
		m.atHead = m.now
	}
	if !before.HasVM() && !before.HostLost && after.HasVM() {
		m.history = []acknowledged{{files: m.now}}
	}
	m.followDiskSave(before, after, ended)
	m.checkSaved(before, after)
	m.checkHost(before, after)
	m.record = after
}

// succeeded applies what an operation promises, and what it gives up.
func (m *model) succeeded(op *sandbox.Operation, before, after *sandbox.Sandbox) {
	launched := before.State == sandbox.Failed && !before.HostLost && after.HasVM() && after.Epoch == before.Epoch && op.ID == before.Head().ID
	if launched && op.Action != sandbox.Rollback {
		if op.Action == sandbox.Start && m.newestDisk != nil {
			m.saved = *m.newestDisk
		}
		chosen := op.By == "" || op.By == sandbox.ByRecovery && before.DiskSaves.Restart
		if m.now, m.newestDisk = m.saved, nil; !chosen || op.Action != sandbox.Restore && op.Action != sandbox.Start {
			m.breach("promise 5: a %s by %q took it back to older state", op.Action, op.By)
		}
	}
	switch {
	case op.Action == sandbox.Kill, op.Action == sandbox.Start && op.DiscardMemory:
		m.now, m.saved = m.now.killed(), m.saved.killed()
	case op.Action == sandbox.Stop, op.Action == sandbox.Start && launched:
		m.now, m.saved = m.now.flushed(), m.saved.flushed()
	case op.Action == sandbox.Rollback:
		m.rollBack(op)
	case op.Snapshot != nil:
		m.captured(op, before)
	}
}

func (m *model) captured(op *sandbox.Operation, before *sandbox.Sandbox) {
	taken := m.now
	if before.HasVM() && before.Head() != nil && before.Head().ID == op.ID {
		taken = m.atHead // the guest ran on during the upload
	}
	if op.Snapshot.DiskOnly {
		taken = taken.flushed()
	}
	if m.labelled[op.Snapshot.Label] = taken; op.Outcome == sandbox.Running || op.Outcome == sandbox.Paused {
		m.saved = taken
	}
	for _, child := range op.Children {
		if written := m.checker.sandboxes[child]; written != nil {
			written.now, written.saved = taken, taken
		} else {
			m.checker.inherited[child] = taken
		}
	}
}

// CheckpointLabel is the label that rollbacks must name for the checker to follow them.
const CheckpointLabel = "good"

func (m *model) rollBack(op *sandbox.Operation) {
	if m.rolledBack != op.Seq {
		m.rolledBack, m.now, m.saved = op.Seq, m.labelled[CheckpointLabel], m.labelled[CheckpointLabel]
	}
}

// checkSaved holds promise 2: "suspended" means "in S3", and the guest does not run on.
func (m *model) checkSaved(before, after *sandbox.Sandbox) {
	asleep := after.State == sandbox.Suspended || after.State == sandbox.Stopped
	if asleep && after.Saved == nil {
		m.breach("promise 2: it is %s with no saved state", after.State)
	}
	// A VM that could not be destroyed for a rollback runs on for a while, with no way in or out.
	if asleep && m.guest != nil && m.guest.Alive() && !m.guest.Paused() && before.Placed() && !m.askedToEnd {
		m.breach("promise 2: it is %s, and its guest runs", after.State)
	}
	if after.Saved == nil || before.Saved != nil && before.Saved.Manifest == after.Saved.Manifest {
		return
	}
	switch stored, err := m.checker.cluster.Bucket.Get(context.Background(), after.Saved.Manifest); {
	case err != nil:
		m.breach("promise 2: %v", err)
	case after.State == sandbox.Suspended && stored.Memory == nil:
		m.breach("promise 2: it is suspended with no memory in S3")
	}
}

// checkHost holds promise 1 for a lost host, and notes which VM the record stands for.
func (m *model) checkHost(before, after *sandbox.Sandbox) {
	on := m.checker.cluster.hostByID(after.Host)
	if after.HostLost && !before.HostLost && before.GoneHost == "" {
		// A host that shuts down gives up its lease, and ends before it would fence itself.
		if running := on.current(); running.host != nil && !running.network.Fenced() && !running.host.Node.Closing() {
			m.breach("promise 1: it is shown as lost, and its host still lets traffic out")
		}
	}
	if after.Epoch != before.Epoch {
		m.guest, m.askedToEnd = nil, false
	}
	if head := after.Head(); head != nil && !head.Relaunch && (head.Action == sandbox.Delete || head.Action == sandbox.Rollback) {
		m.askedToEnd = true
	}
	if after.HasVM() && m.guest == nil {
		if m.guest = on.Machine.GuestOf(after.ID); m.guest == nil {
			m.guest = fake.DeadGuest() // it died while the write was on its way
		}
	}
}

// seemsSilent notes a connection to an agent that takes longer than its host will wait.
// The host cannot tell that from an agent that has hung.
func (k *checker) seemsSilent(id string, delay time.Duration) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if m := k.sandboxes[id]; m != nil {
		k.noteLocked(id, "its agent cannot be reached for %s", delay)
		m.silentUntil = time.Now().Add(delay + time.Second) // the host takes a moment to end the VM
	}
}

// guestKilled holds promise 3: a host ends a sandbox's VM only when asked to, or when its agent is silent.
func (k *checker) guestKilled(killed *fake.Guest) {
	k.mu.Lock()
	defer k.mu.Unlock()
	m := k.sandboxes[killed.Sandbox()]
	if m == nil || m.guest != killed || killed.Hung() {
		return
	}
	k.noteLocked(m.record.ID, "its VM is destroyed")
	if !m.askedToEnd && time.Now().After(m.silentUntil) {
		m.breach("promise 3: its host ended its VM")
	}
}

// useFiles is Cluster.Use for one host that offers the guest. Its error is the agent's.
func (k *checker) useFiles(ctx context.Context, on *Host, local *access.Guest) error {
	id := local.Sandbox.ID
	k.mu.Lock()
	m := k.sandboxes[id]
	m.writes++
	// A fork's names must differ from those that it inherits.
	want, name := m.now, strconv.FormatUint(k.ordinals[id], 10)+"."+strconv.Itoa(m.writes)
	k.mu.Unlock()
	for _, path := range []string{want.synced, want.cached, want.inMemory} {
		if path == "" {
			continue
		}
		if _, err := local.Client.Stat(ctx, guest.As{}, path); errors.Is(err, guest.ErrNotFound) {
			k.report(id, "promise 5: the acknowledged file %s is gone", path)
		} else if err != nil {
			return err
		}
	}
	for _, write := range []struct {
		ctx  context.Context
		path string
		into *string
	}{
		{ctx, "/synced/" + name, &m.now.synced},
		{guest.WithoutSync(ctx), "/cached/" + name, &m.now.cached},
		{ctx, fake.InMemory + name, &m.now.inMemory},
	} {
		if _, _, err := local.Client.Mkdir(write.ctx, guest.As{}, write.path, false); err != nil {
			return err
		}
		k.mu.Lock()
		*write.into = write.path
		m.history = append(m.history, acknowledged{time.Now(), m.now})
		k.noteLocked(id, "%s acknowledges %s", on.Name, write.path)
		if m.record.State != sandbox.Running || m.record.Host != on.ID || m.record.Epoch != local.Sandbox.Epoch {
			m.breach("%s serves it in epoch %d, and its record says otherwise", on.Name, local.Sandbox.Epoch)
		}
		k.mu.Unlock()
	}
	return nil
}
