package store

import (
	"cmp"
	"context"

	"sandbar/internal/sandbox"
)

// TemplatesOf selects an organization's templates, by name.
func TemplatesOf(org string) Query { return Query{Partition: "templates#" + org} }

// TemplateKey locates a template.
func TemplateKey(org, name string) Key { return Key{TemplatesOf(org).Partition, name} }

// Templates holds names, tags and defaults.
var Templates = &Kind[sandbox.Template]{
	Name: "template",
	Key:  func(t *sandbox.Template) Key { return TemplateKey(t.Org, t.Name) },
	// The link is written with every change, since a template of an earlier release lacks it.
	Derive: func(_ context.Context, tx *Tx, before, after *sandbox.Template) error {
		switch {
		case after != nil && len(after.Network.CredentialReferences()) > 0:
			tx.link(Key{TemplatesWithCredentials(after.Org).Partition, after.Name})
		case before != nil && len(before.Network.CredentialReferences()) > 0:
			tx.Unlink(Key{TemplatesWithCredentials(before.Org).Partition, before.Name})
		}
		return nil
	},
}

// TemplatesWithCredentials selects the links to the templates whose network policy names a credential reference.
func TemplatesWithCredentials(org string) Query {
	return Query{Partition: "templates-with-credentials#" + org}
}

// ReleasesOf selects a template's releases, by digest.
func ReleasesOf(org, name string) Query { return Query{Partition: "releases#" + org + "#" + name} }

// ReleaseKey locates a release.
func ReleaseKey(org, name, digest string) Key { return Key{ReleasesOf(org, name).Partition, digest} }

// Releases holds the builds of templates.
var Releases = &Kind[sandbox.Release]{
	Name: "release",
	Key:  func(r *sandbox.Release) Key { return ReleaseKey(r.Image.Owner, r.Template, r.Image.Digest) },
	Pins: func(r *sandbox.Release) (string, []string) { return r.Image.Owner, r.Image.Blobs() },
	// One with no layer of its own still keeps its boot snapshots from collection.
	Derive: func(_ context.Context, tx *Tx, before, after *sandbox.Release) error {
		if either := cmp.Or(before, after); either != nil && (before == nil || after == nil) {
			tx.noteChange(either.Image.Owner, ReleaseKey(either.Image.Owner, either.Template, either.Image.Digest))
		}
		return nil
	},
}

// BootSnapshotsOf selects the boot snapshots that an organization owns, by image digest.
func BootSnapshotsOf(owner string) Query { return Query{Partition: "boot-snapshots#" + owner} }

// BootSnapshotsOfImage selects those of one image, in any shape.
func BootSnapshotsOfImage(owner, digest string) Query {
	return Query{Partition: BootSnapshotsOf(owner).Partition, Prefix: digest + "/"}
}

// BootSnapshotKey locates the boot snapshot that hosts with this setup use.
func BootSnapshotKey(owner, digest string, shape sandbox.Shape, setup string) Key {
	return Key{BootSnapshotsOf(owner).Partition, sandbox.Variant(digest, shape) + "/" + setup}
}

// BootSnapshots holds what hosts restore to create sandboxes. Those of the first
// release have no setup, and are stored under the kind of their memory.
var BootSnapshots = &Kind[sandbox.BootSnapshot]{
	Name: "boot snapshot",
	Key: func(b *sandbox.BootSnapshot) Key {
		return BootSnapshotKey(b.Owner, b.Digest, b.Saved.Shape, cmp.Or(b.Setup, b.Saved.Memory.String()))
	},
	Pins: func(b *sandbox.BootSnapshot) (string, []string) { return b.Owner, []string{b.Saved.Manifest} },
}

// AllWarmPools selects the warm pools.
var AllWarmPools = Query{Partition: "warm-pools"}

// WarmPoolKey locates a warm pool.
func WarmPoolKey(id string) Key { return Key{AllWarmPools.Partition, id} }

// WarmPools holds what the operator wants kept warm.
var WarmPools = &Kind[sandbox.WarmPool]{
	Name: "warm pool",
	Key:  func(p *sandbox.WarmPool) Key { return WarmPoolKey(p.ID) },
	Pins: func(p *sandbox.WarmPool) (string, []string) { return p.Image.Owner, p.Image.Blobs() },
}
