package host

import (
	"context"
	"errors"
	"log/slog"

	"sandbar/internal/sandbox"
	"sandbar/internal/snapshot"
	"sandbar/internal/store"
)

// bootOwner says who pays for a new boot snapshot. Built-in objects are never
// collected, so tenants must not be able to add one for every shape.
func (h *Host) bootOwner(s *sandbox.Sandbox) string {
	if s.Shape == h.defaultShape() || s.Requested == (sandbox.Shape{}) {
		return s.Image.Owner
	}
	return s.Org
}

func (h *Host) defaultShape() sandbox.Shape {
	return sandbox.Shape{VCPU: h.Settings.DefaultVCPU, MemoryMiB: h.Settings.DefaultMemoryMiB, DiskMiB: h.Settings.DefaultDiskMiB}
}

// withBootSnapshot calls use with the manifest of image, booted in shape. One
// that turns out damaged is made again, since it holds nothing of a user's.
func (h *Host) withBootSnapshot(ctx context.Context, owner string, image sandbox.Image, shape sandbox.Shape, use func(manifest string) error) error {
	damaged := ""
	for {
		manifest, err := h.bootSnapshot(ctx, owner, image, shape, damaged)
		if err == nil {
			err = use(manifest)
		}
		if _, isDamage := errors.AsType[*snapshot.DamageError](err); !isDamage || damaged != "" || manifest == "" {
			return err
		}
		slog.Warn("a boot snapshot is damaged; making it again", "error", err)
		damaged = manifest
	}
}

func (h *Host) bootSnapshot(ctx context.Context, owner string, image sandbox.Image, shape sandbox.Shape, damaged string) (string, error) {
	key := store.BootSnapshotKey(owner, image.Digest, shape, h.compat)
	if known, ok := h.builtin.Load(key); ok && known != damaged {
		return known.(string), nil
	}
	// The work goes on for the others who wait, if this caller gives up.
	result := h.bakes.DoChan(key.Partition+key.Sort+damaged, func() (any, error) {
		ctx, cancel := context.WithTimeout(h.life, h.Settings.OperationTimeout)
		defer cancel()
		found, err := store.BootSnapshots.Find(ctx, h.Store, key)
		if err == nil && (found == nil || found.Saved.Manifest == damaged) {
			found, err = h.bake(ctx, &sandbox.BootSnapshot{Owner: owner, Digest: image.Digest}, image, shape, damaged)
		}
		if err != nil {
			return "", err
		}
		if owner == sandbox.BuiltinOrg {
			h.builtin.Store(key, found.Saved.Manifest)
		}
		return found.Saved.Manifest, nil
	})
	select {
	case done := <-result:
		return done.Val.(string), done.Err
	case <-ctx.Done():
		return "", failed("prepare the template", ctx.Err())
	}
}

// bake boots the image and publishes the result. If another host was first, it returns that host's.
func (h *Host) bake(ctx context.Context, made *sandbox.BootSnapshot, image sandbox.Image, shape sandbox.Shape, damaged string) (*sandbox.BootSnapshot, error) {
	slog.Info("making a boot snapshot", "image", image.Digest, "shape", shape)
	m, err := h.startMachine(ctx, origin{image: image, shape: shape, cold: true})
	if err != nil {
		return nil, err
	}
	defer m.destroy()
	if err := m.serve(ctx, &sandbox.Sandbox{Image: image}); err != nil {
		return nil, err
	}
	if err := m.startServices(ctx); err != nil {
		return nil, err
	}
	m.rehearseCommand(ctx)
	return m.publishBoot(ctx, made, damaged)
}

func (m *machine) publishBoot(ctx context.Context, made *sandbox.BootSnapshot, damaged string) (*sandbox.BootSnapshot, error) {
	m.flush(ctx)
	saved, err := m.save(ctx, made.Owner, "", nil)
	if err != nil {
		return nil, err
	}
	made.Saved = *saved
	winner := made
	err = m.host.Store.Update(ctx, func(tx *store.Tx) (err error) {
		winner, err = store.BootSnapshots.Find(ctx, tx, store.BootSnapshots.Key(made))
		if err == nil && (winner == nil || winner.Saved.Manifest == damaged) {
			winner = made
			store.BootSnapshots.Put(tx, made)
		}
		return err
	})
	return winner, err
}
