package vm

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/VictoriaMetrics/metrics"

	"sandbar/internal/host/volume"
	"sandbar/internal/sandbox"
	"sandbar/internal/snapshot"
	"sandbar/internal/snapshot/cache"
	"sandbar/internal/syncutil"
)

// Held says that the host paused the guest because its volume was filling. A held
// guest never runs again on this host. Any goroutine may call it.
func (v *VM) Held() bool { return syncutil.Closed(v.held) }

// watchDisk must follow the setting of v.monitor, which hold reads.
func (v *VM) watchDisk() {
	v.OnRemoved(v.manager.Node.Volume.Watch(v.diskFile(), v.memoryBytes(), v.hold).Forget)
}

func (v *VM) memoryBytes() int64 { return int64(v.Shape.MemoryMiB) << 20 }

// hold pauses the guest itself, because the VM's owner may be busy for long, as with
// an upload or a table that does not answer.
func (v *VM) hold() {
	life := v.manager.life
	slog.Warn("the volume is filling; holding a VM", "vm", v.Spec.ID, "disk_bytes", v.manager.Disk.Stat(v.diskFile()).Allocated)
	metrics.GetOrCreateCounter("sandbar_guests_held_total").Inc()
	close(v.held)
	v.manager.OnHold(v)
	// The worker may pause the VM at this very instant too. Going just after it
	// fixes their order, so that a simulation repeats from its seed.
	time.AfterFunc(time.Nanosecond, func() {
		for v.Alive() && v.callMonitor(life, v.monitor.Pause) != nil && syncutil.Sleep(life, time.Second) {
		}
	})
}

// ReserveDownload is for cache.Cache.Reserve. The disk's data is to be cloned
// afterwards, so a download is refused if there would be no room for that.
func (m *Manager) ReserveDownload(bytes, diskBytes int64) (release func(), err error) {
	if space := m.Node.Volume; space.Short(bytes + space.CopyBytes(diskBytes)) {
		return nil, ErrShortOfDisk
	}
	return m.claimSpace(bytes)
}

func (m *Manager) claimSpace(bytes int64) (release func(), err error) {
	if release, err = m.Node.Volume.Claim(bytes); errors.Is(err, volume.ErrShort) {
		return nil, ErrShortOfDisk
	}
	return release, err
}

// cloneDisk gives the VM a disk of its own, with the content of a cached one. It
// refuses a guest that would be held again at once. That is first known here, because
// the snapshot is now on the volume and in use, and so no longer counts as space to be freed.
func (v *VM) cloneDisk(cached string) error {
	m := v.manager
	data := m.Disk.Stat(cached).Allocated
	if m.Node.Volume.ShortFor(v.memoryBytes(), data) {
		return ErrShortOfDisk
	}
	release, err := m.claimSpace(m.Node.Volume.CopyBytes(data))
	if err != nil {
		return err
	}
	defer release()
	return m.Disk.Clone(v.diskFile(), cached)
}

// holdDiskParent keeps in the cache the disk that the VM's next save builds on. With
// reflinks, that save then reads only what has changed, and the two files share the rest.
func (v *VM) holdDiskParent(ref string) {
	if ref == v.diskParent || !v.manager.Node.Volume.Reflinks() {
		return
	}
	former := v.releaseDiskParent
	v.diskParent, v.releaseDiskParent = ref, v.manager.Cache.Hold(cache.File{Ref: ref, Part: snapshot.Disk})
	if former != nil {
		former()
	} else {
		v.OnRemoved(func() { v.releaseDiskParent() })
	}
}

// Queued is how long the VM's saves have waited for their turn and their space, in all. v may be nil.
func (v *VM) Queued() time.Duration {
	if v == nil {
		return 0
	}
	return v.queued
}

// admitSave waits for the save's turn, and then for its space. In that order, saves that
// only wait claim no space, and the claim goes by the disk as it is just before the copy.
func (v *VM) admitSave(ctx context.Context, options SaveOptions) (release func(), err error) {
	defer func(began time.Time) { v.queued += time.Since(began) }(time.Now())
	turns := v.manager.suspendTurns
	if !options.EndsVM {
		turns = v.manager.checkpointTurns
		// Stop waiting if this guest is held: its move is queued behind this checkpoint, which would wait for itself.
		var cancel context.CancelFunc
		ctx, cancel = v.WhileAlive(ctx, v.manager.Node.Settings.TimeLimit(v.Shape))
		defer cancel()
	}
	save := volume.Save{Disk: v.diskFile(), EndsVM: options.EndsVM}
	if !options.DiskOnly {
		save.Memory = v.memoryBytes()
	}
	endTurn, err := turns.take(ctx, save.Memory+v.manager.Disk.Stat(save.Disk).Allocated)
	if err != nil {
		return nil, Failed("get a turn among the host's other snapshots", err)
	}
	releaseSpace, err := v.manager.Node.Volume.ClaimSave(ctx, save)
	if err == nil {
		return func() { releaseSpace(); endTurn() }, nil
	}
	endTurn()
	if errors.Is(err, volume.ErrShort) {
		return nil, sandbox.Errorf(sandbox.CodeCapacityUnavailable, "%s, and keeps the rest for suspends; try again, or suspend the sandbox first", err)
	}
	return nil, Failed("find disk space for the snapshot", err)
}
