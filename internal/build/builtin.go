// Package build makes templates and publishes their releases.
package build

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"sandbar/internal/image"
	"sandbar/internal/sandbox"
	"sandbar/internal/snapshot"
	"sandbar/internal/store"
)

// baseTemplate is always published.
const baseTemplate = "base"

// SelectedBuiltins returns "base", and then the other built-in templates that
// SANDBAR_TEMPLATES lists. Unset, it lists them all.
func SelectedBuiltins() ([]string, error) {
	all := image.Builtins()
	names := []string{baseTemplate}
	for name := range strings.SplitSeq(cmp.Or(os.Getenv("SANDBAR_TEMPLATES"), strings.Join(all, ",")), ",") {
		if name = strings.TrimSpace(name); !slices.Contains(all, name) {
			return nil, fmt.Errorf("SANDBAR_TEMPLATES names %q, but the built-in templates are %s", name, strings.Join(all, ", "))
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names, nil
}

// Builtins publishes built-in templates. Concurrent calls are safe.
type Builtins struct {
	Table *store.Store
	Blobs *snapshot.Store
	// Guestd is the path of the agent that they boot.
	Guestd   string
	Progress io.Writer

	turn *Turn // set while publishing for a fleet
}

// Announce makes a template exist with no release, so that a create is told to try again.
func (p Builtins) Announce(ctx context.Context, name string) error {
	return p.Table.Update(ctx, func(tx *store.Tx) error {
		template, err := store.Templates.Find(ctx, tx, store.TemplateKey(sandbox.BuiltinOrg, name))
		if err == nil && template == nil {
			store.Templates.Put(tx, &sandbox.Template{Org: sandbox.BuiltinOrg, Name: name, CreatedAt: tx.Now, UpdatedAt: tx.Now})
		}
		return err
	})
}

// Publish makes a release of this program's recipe the template's "latest",
// building and uploading only what is missing. A release with a start command
// is tagged "next" instead, until a host has made its boot snapshot.
func (p Builtins) Publish(ctx context.Context, name string) error {
	if err := p.publish(ctx, name); err != nil {
		return fmt.Errorf("publish the template %s: %w", name, errors.Join(err, p.withdraw(ctx, name)))
	}
	return nil
}

// withdraw undoes Announce, so that nobody waits for what will not come.
func (p Builtins) withdraw(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	key := store.TemplateKey(sandbox.BuiltinOrg, name)
	return p.Table.Update(ctx, func(tx *store.Tx) error {
		template, err := store.Templates.Find(ctx, tx, key)
		if template != nil && len(template.Tags) == 0 {
			store.Templates.Delete(tx, key)
		}
		return err
	})
}

// Await returns once what Publish published is the template's "latest".
func (p Builtins) Await(ctx context.Context, name string) error {
	for waited := false; ; waited = true {
		template, err := store.Templates.Get(ctx, p.Table, store.TemplateKey(sandbox.BuiltinOrg, name), name)
		switch {
		case err != nil:
			return fmt.Errorf("wait for the template %s: %w", name, err)
		case template.Tags[sandbox.NextTag] == "":
			if waited {
				_, _ = fmt.Fprintf(p.Progress, "%s: ready\n", name)
			}
			return nil
		case !waited:
			_, _ = fmt.Fprintf(p.Progress, "%s: a host is making its boot snapshot\n", name)
		}
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (p Builtins) publish(ctx context.Context, name string) error {
	source, err := image.SourceDigest(name, p.Guestd)
	if err != nil {
		return err
	}
	// Comparing sources, not results, spares a new host the build, and keeps
	// hosts whose builds differ from moving the tag back and forth.
	if done, err := p.published(ctx, name, source); done || err != nil {
		return err
	}
	cache, err := image.Open(p.Progress)
	if err != nil {
		return err
	}
	built, err := cache.Bootable(ctx, name, p.Guestd)
	if err != nil {
		return err
	}
	_, _ = fmt.Fprintf(p.Progress, "%s: publishing\n", name)
	release, err := p.upload(ctx, built)
	if err != nil {
		return err
	}
	release.SourceDigest = source
	return p.record(ctx, release)
}

// published reports whether the newest release is built from source and has all its blobs.
func (p Builtins) published(ctx context.Context, name, source string) (bool, error) {
	template, err := store.Templates.Find(ctx, p.Table, store.TemplateKey(sandbox.BuiltinOrg, name))
	if err != nil || template == nil || len(template.Tags) == 0 {
		return false, err
	}
	digest := cmp.Or(template.Tags[sandbox.NextTag], template.Tags[sandbox.DefaultTag])
	release, err := store.Releases.Find(ctx, p.Table, store.ReleaseKey(sandbox.BuiltinOrg, name, digest))
	if err != nil || release == nil || release.SourceDigest != source {
		return false, err
	}
	for _, ref := range release.Image.Blobs() {
		if present, err := p.Blobs.ClaimBlob(ctx, ref); err != nil || !present {
			return false, err
		}
	}
	return true, nil
}

func (p Builtins) upload(ctx context.Context, built image.Bootable) (sandbox.Release, error) {
	template := built.Template
	release := sandbox.Release{
		Template: template.Name, KernelVersion: built.Kernel.Release, Packages: template.Packages, BuiltAt: time.Now().UTC(),
	}
	var refs []string
	for _, file := range append([]image.File{built.Kernel.Image, built.Initramfs, built.Kernel.Modules}, template.Layers...) {
		ref, err := p.Blobs.PutBlobDigest(ctx, sandbox.BuiltinOrg, file.Path, strings.TrimPrefix(file.Digest, "sha256:"))
		if err != nil {
			return sandbox.Release{}, err
		}
		refs = append(refs, ref)
		release.Bytes += file.Size
	}
	release.Image = sandbox.Image{
		Owner: sandbox.BuiltinOrg, Kernel: refs[0], Initramfs: refs[1], Modules: refs[2], Layers: refs[3:],
		Env: template.Env, User: template.User, Workdir: template.Workdir, Start: template.Start, Ready: template.Ready,
		HomeOf: template.User, // every built-in template's directory is its user's home
	}.Seal()
	return release, nil
}

func (p Builtins) record(ctx context.Context, release sandbox.Release) error {
	name, digest := release.Template, release.Image.Digest
	return p.Table.Update(ctx, func(tx *store.Tx) error {
		if p.turn != nil {
			if err := p.turn.hold(ctx, tx, false); err != nil {
				return err
			}
		}
		key := store.ReleaseKey(sandbox.BuiltinOrg, name, digest)
		tx.Hold(key) // until it is tagged, the collector may retire it
		existing, err := store.Releases.Find(ctx, tx, key)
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
		if template.Tags == nil {
			template.Tags = map[string]string{}
		}
		tag := sandbox.DefaultTag
		if len(release.Image.Start) > 0 && template.Tags[tag] != digest {
			tag = sandbox.NextTag
		}
		delete(template.Tags, sandbox.NextTag)
		template.Tags[tag], template.UpdatedAt = digest, release.BuiltAt
		store.Templates.Put(tx, template)
		return nil
	})
}
