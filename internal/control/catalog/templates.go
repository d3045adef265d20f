package catalog

import (
	"cmp"
	"context"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"sandbar/internal/sandbox"
	"sandbar/internal/store"
	"sandbar/templates"
)

const (
	maxNameBytes = 255
	// So many templates of a page, and releases of each, have their details read at a time.
	parallelTemplates = 16
	parallelReleases  = 8
)

type reference struct {
	name, tag string
	// digest may be a prefix.
	digest string
}

var referencePattern = regexp.MustCompile(
	`^([A-Za-z0-9._-]{1,255})(?::([A-Za-z0-9._-]{1,128})|@((?:sha256|blake3):[0-9a-fA-F]{12,64}))?$`)

func parseReference(text string) (reference, error) {
	parts := referencePattern.FindStringSubmatch(text)
	if parts == nil || parts[1] == "." || parts[1] == ".." {
		return reference{}, sandbox.Invalid("template",
			"must be NAME, NAME:TAG, NAME:BUILD_ID or NAME@sha256:HEX (12 to 64 digits); a name is up to 255 of A-Z, a-z, 0-9, '.', '_' and '-'")
	}
	return reference{parts[1], cmp.Or(parts[2], sandbox.DefaultTag), strings.ToLower(parts[3])}, nil
}

// Template reads the organization's template of that name, or else the built-in one.
func (s *Service) Template(ctx context.Context, org, name string) (*sandbox.Template, error) {
	if parsed, err := parseReference(name); err != nil || parsed.name != name {
		return nil, sandbox.Invalid("name", "must be up to 255 of A-Z, a-z, 0-9, '.', '_' and '-'")
	}
	found, err := store.Templates.FindAll(ctx, s.store, slices.Compact([]string{org, sandbox.BuiltinOrg}),
		func(owner string) store.Key { return store.TemplateKey(owner, name) })
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, sandbox.NotFound("template", name)
	}
	return found[0], nil
}

// Templates lists by name what an organization can use, of the names that begin with prefix.
// Its own hide built-in ones.
func (s *Service) Templates(ctx context.Context, org, prefix string, window store.Window) ([]*sandbox.Template, error) {
	if _, err := parseReference(prefix + "x"); err != nil || strings.ContainsAny(prefix, ":@") {
		return nil, sandbox.Invalid("prefix", "must be the start of a name, which is made of A-Z, a-z, 0-9, '.', '_' and '-'")
	}
	var all []*sandbox.Template
	for _, owner := range []string{org, sandbox.BuiltinOrg} {
		found, err := s.ownTemplates(ctx, owner, prefix, window)
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	slices.SortStableFunc(all, func(a, b *sandbox.Template) int { return strings.Compare(a.Name, b.Name) })
	all = slices.CompactFunc(all, func(a, b *sandbox.Template) bool { return a.Name == b.Name })
	return all[:min(len(all), cmp.Or(window.Limit, len(all)))], nil
}

func (s *Service) ownTemplates(ctx context.Context, owner, prefix string, window store.Window) ([]*sandbox.Template, error) {
	query := store.TemplatesOf(owner)
	query.Prefix, query.After, query.Limit = prefix, window.After, window.Limit
	found, err := store.Templates.List(ctx, s.store, query)
	// Images come after all the others, so a page that reaches them is the last.
	return slices.DeleteFunc(found, func(each *sandbox.Template) bool { return sandbox.IsImageTemplate(each.Name) }), err
}

// ShippedTemplates reads those of the built-in templates that hosts publish themselves.
func (s *Service) ShippedTemplates(ctx context.Context) ([]*sandbox.Template, error) {
	recipes, err := fs.Glob(templates.Recipes, "*")
	if err != nil {
		return nil, err
	}
	return store.Templates.FindAll(ctx, s.store, recipes, func(name string) store.Key { return store.TemplateKey(sandbox.BuiltinOrg, name) })
}

// Releases lists a template's releases, newest first.
func (s *Service) Releases(ctx context.Context, template *sandbox.Template) ([]*sandbox.Release, error) {
	releases, err := store.Releases.List(ctx, s.store, store.ReleasesOf(template.Org, template.Name))
	slices.SortFunc(releases, func(a, b *sandbox.Release) int { return b.BuiltAt.Compare(a.BuiltAt) })
	return releases, err
}

// Contents is a template with its releases, newest first.
type Contents struct {
	*sandbox.Template
	Releases []*sandbox.Release
	// Booted are those of the releases' boot snapshots that the organization's creates can use.
	Booted []*sandbox.BootSnapshot
}

// Contents reads what each of the templates holds, as org sees it.
func (s *Service) Contents(ctx context.Context, org string, templates ...*sandbox.Template) ([]*Contents, error) {
	all := make([]*Contents, len(templates))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelTemplates)
	for i, template := range templates {
		group.Go(func() (err error) {
			all[i], err = s.contentsOf(ctx, org, template)
			return err
		})
	}
	return all, group.Wait()
}

func (s *Service) contentsOf(ctx context.Context, org string, template *sandbox.Template) (*Contents, error) {
	releases, err := s.Releases(ctx, template)
	if err != nil {
		return nil, err
	}
	var queries []store.Query
	for _, release := range releases {
		for _, owner := range slices.Compact([]string{org, template.Org}) {
			queries = append(queries, store.BootSnapshotsOfImage(owner, release.Image.Digest))
		}
	}
	booted := make([][]*sandbox.BootSnapshot, len(queries))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelReleases)
	for i, query := range queries {
		group.Go(func() (err error) {
			booted[i], err = store.BootSnapshots.List(ctx, s.store, query)
			return err
		})
	}
	err = group.Wait()
	return &Contents{Template: template, Releases: releases, Booted: slices.Concat(booted...)}, err
}

// releaseVersion keys the cache of releases: publishing one changes its template.
type releaseVersion struct {
	key       store.Key
	updatedAt int64
}

// Resolve finds what a reference names. An unknown template is a CodeNotFound,
// and an unknown tag, build or digest a CodeFailedPrecondition. Do not change the release.
func (s *Service) Resolve(ctx context.Context, org, text string) (*sandbox.Template, *sandbox.Release, error) {
	ref, err := parseReference(text)
	if err != nil {
		return nil, nil, err
	}
	template, err := s.Template(ctx, org, ref.name)
	if sandbox.CodeOf(err) == sandbox.CodeNotFound {
		err = cmp.Or(s.awaitsFirstHost(ctx, ref.name), err)
	}
	if err != nil {
		return nil, nil, err
	}
	var release *sandbox.Release
	if ref.digest != "" {
		release, err = s.releaseByDigest(ctx, template, ref.digest)
	} else {
		release, err = s.releaseByTag(ctx, template, ref.tag)
	}
	return template, release, err
}

// awaitsFirstHost returns an error if name is a built-in template that no host
// has yet had the chance to announce.
func (s *Service) awaitsFirstHost(ctx context.Context, name string) error {
	if _, err := templates.Recipes.ReadDir(name); err != nil {
		return nil
	}
	base, err := store.Templates.Find(ctx, s.store, store.TemplateKey(sandbox.BuiltinOrg, sandbox.BaseTemplate))
	if err == nil && base == nil {
		return beingPrepared(name)
	}
	return err
}

func beingPrepared(name string) error {
	return sandbox.Errorf(sandbox.CodeUnavailable,
		"the built-in template %s is still being prepared, which takes a few minutes after the first start; try again", name)
}

func (s *Service) releaseByTag(ctx context.Context, template *sandbox.Template, tag string) (*sandbox.Release, error) {
	digest, ok := template.Tags[tag]
	if !ok && tag == sandbox.DefaultTag && template.Org == sandbox.BuiltinOrg {
		return nil, beingPrepared(template.Name)
	}
	if ok {
		return s.cachedRelease(ctx, template, digest)
	}
	if id, isBuild := BuildID(tag); isBuild {
		return s.releaseByBuild(ctx, template, id)
	}
	return nil, sandbox.Errorf(sandbox.CodeFailedPrecondition, "template %s has no tag %q", template.Name, tag)
}

func (s *Service) cachedRelease(ctx context.Context, template *sandbox.Template, digest string) (*sandbox.Release, error) {
	version := releaseVersion{store.ReleaseKey(template.Org, template.Name, digest), template.UpdatedAt.UnixNano()}
	if release, ok := s.releases.Get(version); ok {
		return release, nil
	}
	release, err := store.Releases.Get(ctx, s.store, version.key, template.Name+"@"+digest)
	if err == nil {
		s.releases.Add(version, release)
	}
	return release, err
}

func (s *Service) releaseByDigest(ctx context.Context, template *sandbox.Template, prefix string) (*sandbox.Release, error) {
	query := store.ReleasesOf(template.Org, template.Name)
	query.Prefix = prefix
	releases, err := store.Releases.List(ctx, s.store, query)
	if err != nil {
		return nil, err
	}
	if len(releases) != 1 {
		return nil, sandbox.Errorf(sandbox.CodeFailedPrecondition, "template %s has %d releases that begin with %s", template.Name, len(releases), prefix)
	}
	return releases[0], nil
}

// DefaultsOf returns the template that a sandbox came from, or an empty one if that is gone or was an image.
func (s *Service) DefaultsOf(ctx context.Context, record *sandbox.Sandbox) (*sandbox.Template, error) {
	if sandbox.IsImageReference(record.Template) {
		return &sandbox.Template{}, nil
	}
	ref, err := parseReference(record.Template)
	if err != nil {
		return nil, err
	}
	template, err := store.Templates.Find(ctx, s.store, store.TemplateKey(record.Image.Owner, ref.name))
	if template == nil && err == nil && ref.name == seedTemplate {
		template, err = store.Templates.Find(ctx, s.store, store.TemplateKey(record.Image.Owner, sandbox.BaseTemplate))
	}
	return cmp.Or(template, &sandbox.Template{}), err
}

// Unresolved says whether an error of Resolve means that the reference names nothing.
func Unresolved(err error) bool {
	code := sandbox.CodeOf(err)
	return code == sandbox.CodeNotFound || code == sandbox.CodeFailedPrecondition
}

// CheckReference refuses text that does not have the form of a template's reference.
func CheckReference(text string) error {
	_, err := parseReference(text)
	return err
}
