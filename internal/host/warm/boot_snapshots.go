// Package warm makes ready ahead of need what a create starts from: boot
// snapshots, warm pools, and the built-in templates that are slow to boot.
package warm

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"sandbar/internal/host/node"
	"sandbar/internal/host/vm"
	"sandbar/internal/sandbox"
	"sandbar/internal/snapshot"
	"sandbar/internal/store"
)

// BootSnapshots finds or makes the state of a template just after it has booted.
// It is safe for concurrent use.
type BootSnapshots struct {
	life context.Context
	node *node.Node
	vms  *vm.Manager

	making singleflight.Group
	// builtin caches the built-in ones, as *sandbox.Saved by store.Key, for builtinKept.
	builtin sync.Map
}

// builtinKept is far shorter than the time for which collection spares a built-in boot snapshot whose record is gone.
const builtinKept = time.Hour

// NewBootSnapshots returns BootSnapshots whose work goes on until ctx ends.
func NewBootSnapshots(ctx context.Context, vms *vm.Manager) *BootSnapshots {
	return &BootSnapshots{life: ctx, node: vms.Node, vms: vms}
}

// OwnerFor says who pays for a new boot snapshot of a sandbox. Built-in objects count
// against no quota, so tenants must not be able to add one for every shape.
func (b *BootSnapshots) OwnerFor(record *sandbox.Sandbox) string {
	if record.Shape == b.node.Settings.DefaultShape() || record.Requested == (sandbox.Shape{}) {
		return record.Image.Owner
	}
	return record.Org
}

// Restore starts a VM from the boot snapshot of from's image and shape, and passes it to first.
// That destroys the VM if it fails. A snapshot that turns out damaged by then is made again,
// since it holds nothing of a user's.
func (b *BootSnapshots) Restore(ctx context.Context, owner string, from vm.Origin, first func(*vm.VM) error) (_ *vm.VM, err error) {
	for damaged := ""; ; {
		if from.Saved, err = b.findOrMake(ctx, owner, from.Image, from.Shape, damaged); err != nil {
			return nil, err
		}
		started, err := b.vms.Start(ctx, from)
		if err == nil {
			err = first(started)
		}
		if _, isDamage := errors.AsType[*snapshot.DamageError](err); !isDamage || damaged != "" {
			return started, err
		}
		slog.Warn("a boot snapshot is damaged; making it again", "error", err)
		damaged = from.Saved.Manifest
	}
}

// findOrMake passes over the manifest that is damaged, if that is set.
func (b *BootSnapshots) findOrMake(ctx context.Context, owner string, image sandbox.Image, shape sandbox.Shape, damaged string) (*sandbox.Saved, error) {
	key := store.BootSnapshotKey(owner, image.Digest, shape, b.vms.Setup)
	if known, ok := b.builtin.Load(key); ok && known.(*sandbox.Saved).Manifest != damaged {
		return known.(*sandbox.Saved), nil
	}
	// The work goes on for the others who wait, if this caller gives up.
	result := b.making.DoChan(key.Partition+key.Sort+damaged, func() (any, error) {
		ctx, cancel := context.WithTimeout(b.life, b.node.Settings.TimeLimit(shape))
		defer cancel()
		found, err := store.BootSnapshots.Find(ctx, b.node.Store, key)
		if err == nil && (found == nil || found.Saved.Manifest == damaged) {
			found, err = b.bootAndSave(ctx, owner, image, shape, damaged)
		}
		if err != nil {
			return nil, err
		}
		if owner == sandbox.BuiltinOrg {
			b.builtin.Store(key, &found.Saved)
			time.AfterFunc(builtinKept, func() { b.builtin.CompareAndDelete(key, &found.Saved) })
		}
		return &found.Saved, nil
	})
	select {
	case done := <-result:
		booted, _ := done.Val.(*sandbox.Saved)
		return booted, done.Err
	case <-ctx.Done():
		return nil, vm.Failed("prepare the template", ctx.Err())
	}
}

// bootAndSave boots the image with no network and publishes the result. If another
// host was first, it returns that host's.
//
// A build's start command had the build's network. If it turns out to want one,
// or fails, the build's boot snapshot stays in use: an older agent is better than
// a server that no longer comes up.
func (b *BootSnapshots) bootAndSave(ctx context.Context, owner string, image sandbox.Image, shape sandbox.Shape, damaged string) (*sandbox.BootSnapshot, error) {
	slog.Info("making a boot snapshot", "image", image.Digest, "shape", shape)
	fromBuild, err := b.findFromBuild(ctx, owner, image, shape, damaged)
	if err != nil {
		return nil, err
	}
	booted, err := b.vms.Start(ctx, vm.Origin{Image: image, Shape: shape, Cold: true})
	if err != nil {
		return nil, err
	}
	defer booted.Destroy()
	if err := booted.Serve(ctx, &sandbox.Sandbox{Image: image}); err != nil {
		return nil, err
	}
	if fromBuild == nil {
		if err := booted.StartServices(ctx); err != nil {
			return nil, err
		}
	} else if err := booted.StartServicesOffline(ctx); err != nil {
		if !booted.Alive() {
			return nil, err // that says nothing about the start command
		}
		slog.Warn("a template keeps the boot snapshot of its build", "image", image.Digest, "error", err)
		return b.publish(ctx, fromBuild, damaged)
	}
	booted.RehearseCommand(ctx)
	return b.saveAndPublish(ctx, booted, &sandbox.BootSnapshot{Owner: owner, Digest: image.Digest, Offline: true}, damaged)
}

// findFromBuild returns one that this host can restore and whose start command may have used the network, or nil.
func (b *BootSnapshots) findFromBuild(ctx context.Context, owner string, image sandbox.Image, shape sandbox.Shape, damaged string) (*sandbox.BootSnapshot, error) {
	if image.Owner == sandbox.BuiltinOrg || !image.BootsServices() {
		return nil, nil
	}
	all, err := store.BootSnapshots.List(ctx, b.node.Store, store.BootSnapshotsOfImage(owner, image.Digest))
	for _, each := range all {
		usable := each.Saved.Manifest != damaged && b.vms.CanRestore(*each.Saved.Memory)
		// A host of the first release names no setup, and boots every image as if it had no Startup.
		usable = usable && (each.Setup != "" || image.Startup == sandbox.Startup{})
		if usable && !each.Offline && each.Variant() == sandbox.Variant(image.Digest, shape) {
			return each, nil
		}
	}
	return nil, err
}

// SaveFromBuild makes a build's VM the boot snapshot of its image.
func (b *BootSnapshots) SaveFromBuild(ctx context.Context, owner string, built *vm.VM) error {
	_, err := b.saveAndPublish(ctx, built, &sandbox.BootSnapshot{Owner: owner, Digest: built.Image.Digest}, "")
	return err
}

func (b *BootSnapshots) saveAndPublish(ctx context.Context, booted *vm.VM, made *sandbox.BootSnapshot, damaged string) (*sandbox.BootSnapshot, error) {
	saved, err := booted.SaveFinal(ctx, vm.SaveOptions{Owner: made.Owner})
	if err != nil {
		return nil, err
	}
	made.Saved = *saved
	return b.publish(ctx, made, damaged)
}

// publish records made for hosts with this one's setup, and returns the boot snapshot that they will use.
func (b *BootSnapshots) publish(ctx context.Context, made *sandbox.BootSnapshot, damaged string) (winner *sandbox.BootSnapshot, err error) {
	made.Setup = b.vms.Setup
	err = b.node.Store.Update(ctx, func(tx *store.Tx) (err error) {
		winner, err = store.BootSnapshots.Find(ctx, tx, store.BootSnapshots.Key(made))
		if err == nil && (winner == nil || winner.Saved.Manifest == damaged) {
			winner = made
			store.BootSnapshots.Put(tx, made)
		}
		return err
	})
	return winner, err
}
