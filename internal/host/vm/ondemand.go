package vm

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"time"

	"sandbar/internal/blockserver"
	"sandbar/internal/blockserver/overlay"
	"sandbar/internal/sandbox"
	"sandbar/internal/snapshot"
	"sandbar/internal/snapshot/cache"
	"sandbar/internal/syncutil"
)

// blocksCheck is how often a call that waits for the guest's reads looks again.
const blocksCheck = 100 * time.Millisecond

// OnDemand is in the state of a VM that reads files through the block server.
type OnDemand struct {
	// Mount is as in blockserver.User.
	Mount string       `json:"mount"`
	Files []cache.File `json:"files"`
}

// Origin is the snapshot that the guest still reads from, if there is one. It must not be collected while the VM lasts.
func (v *VM) Origin() string {
	if v.readsOnDemand(snapshot.Memory) || v.readsOnDemand(snapshot.Disk) {
		return v.Parent
	}
	return ""
}

func (v *VM) readsOnDemand(part snapshot.Part) bool {
	return v.OnDemand != nil && slices.Contains(v.OnDemand.Files, cache.File{Ref: v.Parent, Part: part})
}

// useBlockServer has the partial ones among entries served, for as long as the VM lasts.
// mount is empty for a new VM. Its error is blockserver.ErrLost.
func (v *VM) useBlockServer(mount string, entries []*cache.Entry) (err error) {
	var files []cache.File
	for _, entry := range entries {
		if entry.Reader != nil {
			files = append(files, entry.File)
		}
	}
	if len(files) == 0 {
		return nil
	}
	if v.manager.Blocks == nil {
		return blockserver.ErrLost
	}
	if v.blocks, err = v.manager.Blocks.Use(mount, files, v.doomFor); err != nil {
		return err
	}
	v.OnRemoved(v.blocks.Close)
	v.OnDemand, v.Spec.Served = &OnDemand{Mount: v.blocks.Mount, Files: files}, v.blocks.Dir()
	return nil
}

// pathOf returns where the VMM opens an entry.
func (v *VM) pathOf(entry *cache.Entry) string {
	if entry.Reader != nil {
		return v.blocks.Path(entry.File)
	}
	return entry.Path
}

// holdEntry keeps an entry for as long as the VM lasts, and its reader for the VM's saves.
func (v *VM) holdEntry(entry *cache.Entry) {
	if v.OnRemoved(entry.Release); entry.Reader != nil && entry.Part != snapshot.Content {
		v.under[entry.Part] = entry.Reader
	}
}

// overlayDisk gives the VM a disk that starts empty, and lies over a partial entry.
func (v *VM) overlayDisk(ctx context.Context, under *cache.Entry) error {
	if v.manager.Node.Volume.ShortFor(v.memoryBytes(), 0) {
		return ErrShortOfDisk
	}
	size, err := under.Reader.Size(ctx)
	if err != nil {
		return fromStorage(err)
	}
	if err := overlay.Create(v.diskFile(), size); err != nil {
		return err
	}
	v.Spec.Disk, err = v.blocks.ServeDisk(v.diskFile(), under.File)
	return err
}

// diskOverlay is nil for a whole disk. It is exact only if the guest writes nothing meanwhile.
func (v *VM) diskOverlay() (*snapshot.Overlay, error) {
	if !v.readsOnDemand(snapshot.Disk) {
		return nil, nil
	}
	own, err := overlay.Own(v.diskFile(), v.HostRestarted())
	return &snapshot.Overlay{Own: own, Under: v.under[snapshot.Disk]}, err
}

// resumeOnDemand holds again what a VM of an earlier process reads from. A dead one's disk still needs that to be saved.
func (v *VM) resumeOnDemand(ctx context.Context) error {
	if v.OnDemand == nil {
		return nil
	}
	var entries []*cache.Entry
	for _, file := range v.OnDemand.Files {
		entry, err := v.manager.Cache.Partial(ctx, file)
		if err != nil {
			return err
		}
		v.holdEntry(entry)
		entries = append(entries, entry)
	}
	if !v.Alive() {
		return nil
	}
	err := v.useBlockServer(v.OnDemand.Mount, entries)
	if errors.Is(err, blockserver.ErrLost) {
		v.doomFor(err)
		return v.monitor.Kill(ctx)
	}
	if v.watchBlocks(); v.readsOnDemand(snapshot.Disk) {
		_, err = v.blocks.ServeDisk(v.diskFile(), cache.File{Ref: v.Parent, Part: snapshot.Disk})
	}
	return err
}

// doomFor has the VM killed, because a block that it needs cannot be had. The file tells a later process why.
func (v *VM) doomFor(cause error) {
	public := sandbox.Errorf(sandbox.CodeRuntimeFailure, "the sandbox's host stopped serving its files")
	if damage, found := errors.AsType[*snapshot.DamageError](cause); found {
		public = sandbox.Errorf(sandbox.CodeDamagedSnapshot, "the guest needed a block that cannot be read: %v", damage)
	}
	slog.Error("ending a VM whose files cannot be read", "vm", v.Spec.ID, "error", cause)
	encoded, _ := json.Marshal(public)                        // strings cannot fail
	_ = v.manager.Disk.WriteFile(v.path(doomedFile), encoded) // without it, the owner is told less
	v.doom(errors.Join(public, cause))
}

// DoomedFor is why the VM was killed for a block that it needed, or nil.
func (v *VM) DoomedFor() (cause *sandbox.Error) {
	if v.OnDemand == nil {
		return nil
	}
	if cause, known := errors.AsType[*sandbox.Error](context.Cause(v.doomed)); known {
		return cause
	}
	if encoded, err := v.manager.Disk.ReadFile(v.path(doomedFile)); err != nil || json.Unmarshal(encoded, &cause) != nil {
		return nil
	}
	return cause
}

// watchBlocks must follow the setting of v.monitor.
func (v *VM) watchBlocks() {
	if v.blocks != nil {
		v.blocks.SetProcess(v.monitor.PID())
		context.AfterFunc(v.doomed, func() { _ = v.monitor.Kill(v.manager.life) }) // it fails only as hostd exits
	}
}

// withPatience is context.WithTimeoutCause for a wait on the guest. The time
// starts again whenever the guest stands still for a block, which is not its fault.
func (v *VM) withPatience(ctx context.Context, limit time.Duration, cause error) (context.Context, context.CancelFunc) {
	if v.blocks == nil {
		return context.WithTimeoutCause(ctx, limit, cause)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for left := limit; left > 0 && syncutil.Sleep(ctx, left); {
			left = limit - time.Since(v.blocks.WaitedAt())
		}
		cancel(cause)
	}()
	return ctx, func() { cancel(nil) }
}

// awaitBlocks returns once none of the guest's reads is held up. A monitor cannot pause a processor
// that waits for one, and Firecracker does not recover from a pause that has timed out.
func (v *VM) awaitBlocks(ctx context.Context) error {
	for v.blocks != nil && v.blocks.Waiting() && v.Alive() {
		if !syncutil.Sleep(ctx, blocksCheck) {
			return fromStorage(ctx.Err())
		}
	}
	return nil
}

// waitedAt is when the guest last stood still for a block, in nanoseconds, or zero.
func (v *VM) waitedAt() int64 {
	if v.blocks == nil {
		return 0
	}
	return v.blocks.WaitedAt().UnixNano()
}
