package catalog

import (
	"cmp"
	"context"
	_ "crypto/sha256" // the parser checks a digest only for an algorithm that is linked
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"golang.org/x/sync/errgroup"

	"sandbar/internal/auth"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

const maxImageReferenceBytes = 512

// FullImageReference returns the one spelling of an OCI reference: with its registry,
// and with either its digest or its tag.
func FullImageReference(text string) (string, error) {
	// A host's name has no case, but the parser knows Docker Hub's only in lower case.
	if host, path, found := strings.Cut(text, "/"); found && strings.ContainsAny(host, ".:") {
		text = strings.ToLower(host) + "/" + path
	}
	ref, err := name.ParseReference(text)
	if err != nil || len(text) > maxImageReferenceBytes || slices.ContainsFunc(strings.Split(ref.Context().RepositoryStr(), "/"), isNoName) {
		// The text is not quoted, since a mistaken one may hold a password.
		return "", sandbox.Invalid("image", "must be [REGISTRY/]NAME[:TAG] or [REGISTRY/]NAME@sha256:HEX with 64 digits, such as python:3.12; "+
			"it has no scheme, a name in lower case, and at most %d bytes", maxImageReferenceBytes)
	}
	registry, separator := ref.Context().RegistryStr(), ":"
	if registry == name.DefaultRegistry {
		registry = "docker.io"
	}
	if _, pinned := ref.(name.Digest); pinned {
		separator = "@"
	}
	return registry + "/" + ref.Context().RepositoryStr() + separator + ref.Identifier(), nil
}

func isNoName(part string) bool { return part == "" || part == "." || part == ".." }

// Image is an OCI image that an organization has converted. Its template's
// Description is its reference, and the tag DefaultTag has the latest conversion.
type Image struct {
	Template *sandbox.Template
	// Release must not be changed.
	Release *sandbox.Release
}

// Image reads a converted image by any spelling of its reference.
func (s *Service) Image(ctx context.Context, org, reference string) (*Image, error) {
	reference, err := FullImageReference(reference)
	if err != nil {
		return nil, err
	}
	// A refresh can remove the release between the two reads. The template then names another.
	for missing := ""; ; {
		template, err := store.Templates.Find(ctx, s.store, store.TemplateKey(org, sandbox.ImageTemplate(reference)))
		if err != nil {
			return nil, err
		}
		digest := cmp.Or(template, &sandbox.Template{}).Tags[sandbox.DefaultTag]
		if digest == "" || digest == missing {
			return nil, sandbox.NotFound("image", reference)
		}
		switch release, err := s.cachedRelease(ctx, template, digest); {
		case err == nil:
			return &Image{template, release}, nil
		case sandbox.CodeOf(err) != sandbox.CodeNotFound:
			return nil, err
		}
		missing = digest
	}
}

// Images lists an organization's converted images, by their templates' names. One whose
// deletion was cut short has no Release.
func (s *Service) Images(ctx context.Context, org string, window store.Window) ([]*Image, error) {
	query := store.ImagesOf(org)
	query.After, query.Limit = window.After, window.Limit
	templates, err := store.Templates.List(ctx, s.store, query)
	if err != nil {
		return nil, err
	}
	images := make([]*Image, len(templates))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelTemplates)
	for i, template := range templates {
		images[i] = &Image{Template: template}
		if digest := template.Tags[sandbox.DefaultTag]; digest != "" {
			group.Go(func() (err error) {
				images[i].Release, err = store.Releases.Find(ctx, s.store, store.ReleaseKey(org, template.Name, digest))
				return err
			})
		}
	}
	return images, group.Wait()
}

// DeleteImage forgets a converted image. Sandboxes and snapshots that were made from it keep what they need.
func (s *Service) DeleteImage(ctx context.Context, org, reference string) error {
	reference, err := FullImageReference(reference)
	if err != nil {
		return err
	}
	auth.NoteTargets(ctx, reference)
	err = s.removeTemplate(ctx, org, sandbox.ImageTemplate(reference))
	if sandbox.CodeOf(err) == sandbox.CodeNotFound {
		return sandbox.NotFound("image", reference)
	}
	return err
}

// dropSuperseded removes the releases that an image had before its latest conversion.
func (s *Service) dropSuperseded(ctx context.Context, build *sandbox.Build) error {
	releases, err := store.Releases.List(ctx, s.store, store.ReleasesOf(build.Org, build.Template))
	if err != nil || len(releases) < 2 {
		return err
	}
	for _, release := range releases {
		_, err := s.editTemplate(ctx, build.Org, build.Template, func(tx *store.Tx, template *sandbox.Template) error {
			if template.Tags[sandbox.DefaultTag] == release.Image.Digest {
				return nil
			}
			return deleteRelease(ctx, tx, release)
		})
		if err != nil && sandbox.CodeOf(err) != sandbox.CodeNotFound {
			return err
		}
	}
	return nil
}
