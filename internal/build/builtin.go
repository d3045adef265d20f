// Package build makes templates and publishes their releases.
package build

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"sandbar/internal/image"
	"sandbar/internal/sandbox"
	"sandbar/internal/snapshot"
	"sandbar/internal/store"
)

// PublishBuiltins makes each built-in template's "latest" a release of this
// program's recipe that boots the agent at the path guestd. It builds and
// uploads only what is missing, and reports that to progress. Concurrent calls
// are safe.
func PublishBuiltins(ctx context.Context, table *store.Store, blobs *snapshot.Store, guestd string, progress io.Writer) error {
	p := builtinPublisher{table: table, blobs: blobs, guestd: guestd, progress: progress}
	for _, name := range image.Builtins() {
		if err := p.publish(ctx, name); err != nil {
			return fmt.Errorf("publish the template %s: %w", name, err)
		}
	}
	return nil
}

type builtinPublisher struct {
	table    *store.Store
	blobs    *snapshot.Store
	guestd   string
	progress io.Writer
}

func (p builtinPublisher) publish(ctx context.Context, name string) error {
	source, err := image.SourceDigest(name, p.guestd)
	if err != nil {
		return err
	}
	// Comparing sources, not results, spares a new host the build, and keeps
	// hosts whose builds differ from moving the tag back and forth.
	if done, err := p.published(ctx, name, source); done || err != nil {
		return err
	}
	cache, err := image.Open(p.progress)
	if err != nil {
		return err
	}
	built, err := cache.Bootable(ctx, name, p.guestd)
	if err != nil {
		return err
	}
	_, _ = fmt.Fprintf(p.progress, "%s: publishing to S3\n", name)
	release, err := p.upload(ctx, built)
	if err != nil {
		return err
	}
	release.SourceDigest = source
	return p.record(ctx, release)
}

// published reports whether "latest" is built from source and has all its blobs.
func (p builtinPublisher) published(ctx context.Context, name, source string) (bool, error) {
	template, err := store.Templates.Find(ctx, p.table, store.TemplateKey(sandbox.BuiltinOrg, name))
	if err != nil || template == nil || template.Tags[sandbox.DefaultTag] == "" {
		return false, err
	}
	release, err := store.Releases.Find(ctx, p.table, store.ReleaseKey(sandbox.BuiltinOrg, name, template.Tags[sandbox.DefaultTag]))
	if err != nil || release == nil || release.SourceDigest != source {
		return false, err
	}
	for _, ref := range release.Image.Blobs() {
		if present, err := p.blobs.ClaimBlob(ctx, ref); err != nil || !present {
			return false, err
		}
	}
	return true, nil
}

func (p builtinPublisher) upload(ctx context.Context, built image.Bootable) (sandbox.Release, error) {
	template := built.Template
	release := sandbox.Release{
		Template: template.Name, KernelVersion: built.Kernel.Release, Packages: template.Packages, BuiltAt: time.Now().UTC(),
	}
	var refs []string
	for _, file := range append([]image.File{built.Kernel.Image, built.Initramfs, built.Kernel.Modules}, template.Layers...) {
		ref, err := p.blobs.PutBlobDigest(ctx, sandbox.BuiltinOrg, file.Path, strings.TrimPrefix(file.Digest, "sha256:"))
		if err != nil {
			return sandbox.Release{}, err
		}
		refs = append(refs, ref)
		release.Bytes += file.Size
	}
	release.Image = sandbox.Image{
		Owner: sandbox.BuiltinOrg, Kernel: refs[0], Initramfs: refs[1], Modules: refs[2], Layers: refs[3:],
		Env: template.Env, User: template.User, Workdir: template.Workdir,
	}.Seal()
	return release, nil
}

func (p builtinPublisher) record(ctx context.Context, release sandbox.Release) error {
	name, digest := release.Template, release.Image.Digest
	return p.table.Update(ctx, func(tx *store.Tx) error {
		existing, err := store.Releases.Find(ctx, tx, store.ReleaseKey(sandbox.BuiltinOrg, name, digest))
		if err != nil {
			return err
		}
		if existing == nil {
			store.Releases.Put(tx, &release)
		}
		template, err := store.Templates.Find(ctx, tx, store.TemplateKey(sandbox.BuiltinOrg, name))
		if err != nil {
			return err
		}
		if template == nil {
			template = &sandbox.Template{Org: sandbox.BuiltinOrg, Name: name, CreatedAt: release.BuiltAt}
		}
		if template.Tags[sandbox.DefaultTag] == digest {
			return nil
		}
		if template.Tags == nil {
			template.Tags = map[string]string{}
		}
		template.Tags[sandbox.DefaultTag], template.UpdatedAt = digest, release.BuiltAt
		store.Templates.Put(tx, template)
		return nil
	})
}
