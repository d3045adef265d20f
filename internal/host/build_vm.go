package host

import (
	"cmp"
	"context"

	"sandbar/internal/build"
	"sandbar/internal/guest"
	"sandbar/internal/host/vm"
	"sandbar/internal/host/warm"
	"sandbar/internal/sandbox"
)

// buildVM implements build.VM. It has no state file, so a restart destroys it.
type buildVM struct {
	*vm.VM
	boots *warm.BootSnapshots
	// settings stands in for a sandbox's record.
	settings *sandbox.Sandbox
}

func (b *builds) bootFor(record *sandbox.Build) build.Boot {
	policy := cmp.Or(record.Recipe.Network, &sandbox.NetworkPolicy{Default: sandbox.NetworkAllow})
	return func(ctx context.Context, image sandbox.Image, disk string) (build.VM, error) {
		from := vm.Origin{Image: image, Shape: record.Shape, Cold: true, Whole: true}
		if disk != "" {
			from.Saved = &sandbox.Saved{Manifest: disk}
		}
		started, err := b.VMs.Start(ctx, from)
		if err != nil {
			return nil, err
		}
		settings := &sandbox.Sandbox{Org: record.Org, Image: image, Network: policy}
		if err := started.Serve(ctx, settings); err != nil {
			started.Destroy()
			return nil, err
		}
		return buildVM{started, b.Boots, settings}, nil
	}
}

func (b buildVM) Guest() *guest.Client { return b.Agent }

func (b buildVM) WhileAlive(ctx context.Context) (context.Context, context.CancelFunc) {
	return b.VM.WhileAlive(ctx, sandbox.MaxBuildTimeout)
}

func (b buildVM) SaveDisk(ctx context.Context) (*sandbox.Saved, error) {
	if err := b.Agent.Sync(ctx); err != nil {
		return nil, vm.Failed("flush the disk", err)
	}
	saved, err := b.SaveFinal(ctx, vm.SaveOptions{Owner: b.settings.Org, Parent: b.Parent, DiskOnly: true})
	if err != nil {
		return nil, err
	}
	b.Parent = saved.Manifest
	return saved, b.Serve(ctx, b.settings)
}

func (b buildVM) SaveBootSnapshot(ctx context.Context) error {
	// Sandboxes must inherit neither the build's connections nor its certificate authority.
	if err := b.Serve(ctx, &sandbox.Sandbox{Image: b.Image}); err != nil {
		return err
	}
	return b.boots.SaveFromBuild(ctx, b.settings.Org, b.VM)
}
