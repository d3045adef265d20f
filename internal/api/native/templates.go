package native

import (
	"context"
	"maps"
	"path"
	"slices"

	"sandbar/client/wire"
	"sandbar/internal/api/rest"
	"sandbar/internal/sandbox"
)

func (a *API) listTemplates(c *rest.Call, _ *rest.None) (*wire.Page[*wire.TemplateInfo], error) {
	paging, err := c.Paging()
	if err != nil {
		return nil, err
	}
	templates, err := a.Control.Catalog.Templates(c.Context(), c.Principal.Org, c.R.URL.Query().Get("prefix"), windowOf(paging))
	if err != nil {
		return nil, err
	}
	views, err := a.renderTemplates(c.Context(), c.Principal.Org, templates...)
	return rest.NewPage(paging, views,
		func(view *wire.TemplateInfo) string { return view.Name }, func(view *wire.TemplateInfo) *wire.TemplateInfo { return view }), err
}

func (a *API) getTemplate(c *rest.Call, _ *rest.None) (*wire.TemplateInfo, error) {
	name, err := a.Control.Catalog.Unalias(c.Context(), c.Principal.Org, c.Param("name"))
	if err != nil {
		return nil, err
	}
	template, err := a.Control.Catalog.Template(c.Context(), c.Principal.Org, name)
	if err != nil {
		return nil, err
	}
	return a.renderTemplate(c, template)
}

func (a *API) renderTemplate(c *rest.Call, template *sandbox.Template) (*wire.TemplateInfo, error) {
	views, err := a.renderTemplates(c.Context(), c.Principal.Org, template)
	if err != nil {
		return nil, err
	}
	return views[0], nil
}

func (a *API) renderTemplates(ctx context.Context, org string, templates ...*sandbox.Template) ([]*wire.TemplateInfo, error) {
	contents, err := a.Control.Catalog.Contents(ctx, org, templates...)
	if err != nil {
		return nil, err
	}
	var views []*wire.TemplateInfo
	for _, template := range contents {
		view := &wire.TemplateInfo{
			Name: template.Name, Description: wire.OrNil(template.Description), Builtin: template.Org == sandbox.BuiltinOrg,
			Variants: []wire.TemplateVariant{}, CreatedAt: template.CreatedAt, UpdatedAt: template.UpdatedAt,
		}
		for _, release := range template.Releases {
			view.Variants = append(view.Variants, renderVariant(template.Template, release, template.Booted))
		}
		views = append(views, view)
	}
	return views, nil
}

func renderVariant(template *sandbox.Template, release *sandbox.Release, booted []*sandbox.BootSnapshot) wire.TemplateVariant {
	digest := release.Image.Digest
	variant := wire.TemplateVariant{
		Reference: template.Name + "@" + digest, ContentHash: digest, Tags: []string{}, Runtime: new("fc"), Arch: new("x86_64"),
		BuiltAt: wire.OrNil(release.BuiltAt), ArtifactBytes: &release.Bytes,
		Snapshots: []wire.TemplateSnapshot{}, Resources: renderResources(release.Shape),
	}
	for _, tag := range slices.Sorted(maps.Keys(template.Tags)) {
		if template.Tags[tag] == digest {
			variant.Tags = append(variant.Tags, tag)
		}
	}
	for _, each := range booted {
		// A shape has a boot snapshot for each kind of host, and is listed once.
		listed := slices.ContainsFunc(variant.Snapshots, func(other wire.TemplateSnapshot) bool {
			return other.VCPU == each.Saved.Shape.VCPU && other.MemoryMiB == each.Saved.Shape.MemoryMiB
		})
		if each.Digest == digest && !listed {
			variant.HasBaseSnapshot, variant.BaseSnapshotSize = true, &each.Saved.Bytes
			variant.Snapshots = append(variant.Snapshots,
				wire.TemplateSnapshot{VCPU: each.Saved.Shape.VCPU, MemoryMiB: each.Saved.Shape.MemoryMiB, Hash: path.Base(each.Saved.Manifest)})
		}
	}
	return variant
}
