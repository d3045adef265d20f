package warm

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"time"

	"sandbar/internal/sandbox"
	"sandbar/internal/snapshot"
	"sandbar/internal/snapshot/cache"
	"sandbar/internal/store"
	"sandbar/internal/syncutil"
)

const (
	builtinInterval = 5 * time.Second
	builtinBackOff  = 30 * time.Second
)

// preparer is the state of PrepareBuiltins.
type preparer struct {
	*BootSnapshots
	fleet *store.Fleet
	done  map[string]bool // by digest
}

// PrepareBuiltins gets the built-in templates that run a start command ready, until
// ctx ends or the host closes. Their first boot takes longer than a caller may wait for a create.
func (b *BootSnapshots) PrepareBuiltins(ctx context.Context) {
	ctx, cancel := b.node.UntilClosing(ctx)
	defer cancel()
	p := preparer{b, store.NewFleet(b.node.Store), map[string]bool{}}
	for syncutil.Sleep(ctx, builtinInterval) {
		if err := p.pass(ctx); err != nil && ctx.Err() == nil {
			slog.Warn("cannot prepare a built-in template", "error", err)
			syncutil.Sleep(ctx, builtinBackOff)
		}
	}
}

func (p preparer) pass(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, p.node.Settings.OperationTimeout)
	defer cancel()
	templates, err := store.Templates.List(ctx, p.node.Store, store.TemplatesOf(sandbox.BuiltinOrg))
	if err != nil {
		return err
	}
	for _, template := range templates {
		next := template.Tags[sandbox.NextTag]
		digest := cmp.Or(next, template.Tags[sandbox.DefaultTag])
		if digest != "" && !p.done[digest] {
			if p.done[digest], err = p.prepare(ctx, template.Name, digest); err != nil {
				return err
			}
		}
		if p.done[next] {
			if err := p.promote(ctx, template.Name, next); err != nil {
				return err
			}
		}
	}
	return nil
}

// prepare reports whether this host now has all that a create of the release needs.
func (p preparer) prepare(ctx context.Context, name, digest string) (bool, error) {
	release, err := store.Releases.Get(ctx, p.node.Store, store.ReleaseKey(sandbox.BuiltinOrg, name, digest), name)
	if err != nil || len(release.Image.Start) == 0 {
		return err == nil, err
	}
	var blobs []cache.Want
	for _, ref := range release.Image.Blobs() {
		blobs = append(blobs, cache.Want{File: cache.Blob(ref)})
	}
	if err := p.fetch(ctx, blobs); err != nil {
		return false, err
	}
	shape := release.Shape.Or(p.node.Settings.DefaultShape())
	booted, err := store.BootSnapshots.Find(ctx, p.node.Store, store.BootSnapshotKey(sandbox.BuiltinOrg, digest, shape, p.vms.Setup))
	if err == nil && booted == nil {
		booted, err = p.makeIfFirst(ctx, release.Image, shape)
	}
	if err != nil || booted == nil {
		return false, err
	}
	var parts []cache.Want
	for _, part := range []snapshot.Part{snapshot.State, snapshot.Memory, snapshot.Disk} {
		parts = append(parts, cache.Want{File: cache.File{Ref: booted.Saved.Manifest, Part: part}})
	}
	if err := p.fetch(ctx, parts); err != nil {
		return false, err
	}
	p.vms.NoteImage(digest)
	return true, nil
}

func (p preparer) fetch(ctx context.Context, wants []cache.Want) error {
	entries, err := p.vms.Cache.Load(ctx, "", wants...)
	for _, entry := range entries {
		entry.Release()
	}
	return err
}

// makeIfFirst returns nil if the work is another host's, or there is no room for it now.
func (p preparer) makeIfFirst(ctx context.Context, image sandbox.Image, shape sandbox.Shape) (*sandbox.BootSnapshot, error) {
	hosts, err := p.fleet.Hosts(ctx, builtinInterval)
	if err != nil || slices.ContainsFunc(hosts, func(other *sandbox.Host) bool {
		return other.ID < p.node.ID && other.Open(time.Now()) && other.Setup == p.vms.Setup &&
			other.Reserved.Plus(shape).Within(other.Capacity)
	}) {
		return nil, err
	}
	// The reservation also makes a closing host wait until the VM is gone.
	reservation := p.node.Capacity.ReserveSpare(shape)
	if reservation == nil {
		return nil, nil
	}
	defer reservation.Release()
	if p.node.Closing() {
		return nil, nil
	}
	return p.bootAndSave(ctx, sandbox.BuiltinOrg, image, shape, "")
}

func (p preparer) promote(ctx context.Context, name, digest string) error {
	return p.node.Store.Update(ctx, func(tx *store.Tx) error {
		template, err := store.Templates.Find(ctx, tx, store.TemplateKey(sandbox.BuiltinOrg, name))
		if template != nil && template.Tags[sandbox.NextTag] == digest {
			delete(template.Tags, sandbox.NextTag)
			template.Tags[sandbox.DefaultTag], template.UpdatedAt = digest, tx.Now
			store.Templates.Put(tx, template)
		}
		return err
	})
}
