package vm

import (
	"context"

	"golang.org/x/sync/errgroup"

	"sandbar/internal/snapshot"
	"sandbar/internal/snapshot/cache"
	"sandbar/internal/vmm"
)

// prepare makes the VM's files and namespace. Call release once the VMM has opened memory.
func (v *VM) prepare(ctx context.Context, from Origin, driver vmm.Info) (memory vmm.Image, release func(), err error) {
	m := v.manager
	if err := m.Disk.MkdirAll(v.Spec.Dir); err != nil {
		return memory, nil, err
	}
	release = func() {}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		ns, err := m.Network.Create(v.Spec.NetNS)
		if err == nil {
			v.connect(ns)
		}
		return Failed("set up the network", m.Node.Health.StartFailed(ctx, err))
	})
	if from.Saved == nil {
		group.Go(func() error { return Failed("make the disk", m.Disk.FormatDisk(ctx, v.diskFile(), from.Shape.DiskMiB)) })
	}
	group.Go(func() error {
		entries, err := m.Cache.Load(ctx, v.Parent, from.wants(driver, m.Blocks != nil)...)
		if err != nil {
			return Failed("fetch the template and the snapshot", fromStorage(err))
		}
		release = v.holdEntries(entries)
		memory, err = v.furnish(ctx, from, entries)
		return err
	})
	if err := group.Wait(); err != nil {
		release()
		return memory, nil, err
	}
	return memory, release, nil
}

// wants lists the files that a start needs. The layers are in order.
func (from Origin) wants(driver vmm.Info, hasBlockServer bool) (wants []cache.Want) {
	onDemand := hasBlockServer && !from.Whole
	if from.Cold {
		wants = append(wants, cache.Want{File: cache.Blob(from.Image.Kernel)}, cache.Want{File: cache.Blob(from.Image.Initramfs)})
	}
	for _, layer := range from.Image.Blobs()[2:] {
		wants = append(wants, cache.Want{File: cache.Blob(layer), OnDemand: onDemand})
	}
	saved := func(part snapshot.Part, onDemand bool) cache.Want {
		return cache.Want{File: cache.File{Ref: from.Saved.Manifest, Part: part}, OnDemand: onDemand}
	}
	if from.Saved != nil {
		wants = append(wants, saved(snapshot.Disk, onDemand))
	}
	if !from.Cold {
		wants = append(wants, saved(snapshot.State, false), saved(snapshot.Memory, onDemand && driver.RestoresLazily))
	}
	return wants
}

// holdEntries keeps those that the guest goes on reading for as long as it lasts. It returns what lets go of the others.
func (v *VM) holdEntries(entries []*cache.Entry) (release func()) {
	var copied []*cache.Entry
	for _, entry := range entries {
		if entry.Part == snapshot.Content || entry.Reader != nil {
			v.holdEntry(entry)
		} else {
			copied = append(copied, entry)
		}
	}
	v.holdDiskParent(v.Parent)
	return func() {
		for _, entry := range copied {
			entry.Release()
		}
	}
}

// furnish fills in the VM's Spec from its entries, and gives it the saved disk if there is one.
func (v *VM) furnish(ctx context.Context, from Origin, entries []*cache.Entry) (memory vmm.Image, err error) {
	if err := v.useBlockServer("", entries); err != nil {
		return memory, Failed("serve the guest's files", v.manager.Node.Health.StartFailed(ctx, err))
	}
	paths := map[cache.File]string{}
	for _, entry := range entries {
		// The block server would wait for a manifest that is not here yet, and our call into it could not be given up.
		if entry.Reader != nil {
			if _, err := entry.Reader.Size(ctx); err != nil {
				return memory, Failed("fetch the template and the snapshot", fromStorage(err))
			}
		}
		if paths[entry.File] = v.pathOf(entry); entry.Part != snapshot.Disk {
			continue
		}
		if entry.Reader != nil {
			err = v.overlayDisk(ctx, entry)
		} else {
			err = v.cloneDisk(entry.Path)
		}
		if err != nil {
			return memory, Failed("copy the disk", err)
		}
	}
	v.Spec.Kernel, v.Spec.Initramfs = paths[cache.Blob(from.Image.Kernel)], paths[cache.Blob(from.Image.Initramfs)]
	for _, layer := range from.Image.Blobs()[2:] {
		v.Spec.ReadOnly = append(v.Spec.ReadOnly, paths[cache.Blob(layer)])
	}
	if from.Cold {
		// A boot takes this host's agent in place of the one that the template was built with.
		v.Spec.Initramfs, err = v.manager.Disk.WithAgent(v.Spec.Initramfs, v.manager.Agent, v.path("initramfs"))
	}
	memory = vmm.Image{State: paths[cache.File{Ref: v.Parent, Part: snapshot.State}], Memory: paths[cache.File{Ref: v.Parent, Part: snapshot.Memory}]}
	return memory, Failed("prepare the guest's agent", err)
}
