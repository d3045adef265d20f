package catalog

import (
	"cmp"
	"context"
	"strings"

	"sandbar/internal/build/dockerfile"
	"sandbar/internal/sandbox"
)

// resolveOrigins decides which of a recipe's names are templates, and sets the
// build's Base, Parents and Tools. It leaves the recipe's last stage with one origin.
func (s *Service) resolveOrigins(ctx context.Context, build *sandbox.Build, recipe *sandbox.Recipe) error {
	_, system, err := s.Resolve(ctx, sandbox.BuiltinOrg, sandbox.BaseTemplate)
	if Unresolved(err) {
		return sandbox.Errorf(sandbox.CodeUnavailable, "no host has published the guest kernel yet; try again")
	}
	if err != nil {
		return err
	}
	parents, err := s.findParents(ctx, build, recipe)
	if err != nil {
		return err
	}
	base := *cmp.Or(parents[recipe.Root()], &sandbox.Release{})
	if parents[recipe.FromTemplate] == nil {
		recipe.FromTemplate = ""
	} else {
		recipe.FromImage = ""
		delete(parents, recipe.FromTemplate) // it is the base
	}
	base.KernelVersion = system.KernelVersion
	base.Image.Kernel, base.Image.Initramfs, base.Image.Modules = system.Image.Kernel, system.Image.Initramfs, system.Image.Modules
	if build.Base, build.Parents = &base, parents; recipe.Dockerfile != nil {
		build.Tools = &system.Image
	}
	return nil
}

// findParents returns the templates among a recipe's names.
func (s *Service) findParents(ctx context.Context, build *sandbox.Build, recipe *sandbox.Recipe) (map[string]*sandbox.Release, error) {
	parents, asked := map[string]*sandbox.Release{}, map[string]bool{}
	find := func(names []string) error {
		for _, name := range names {
			if asked[name] || name != recipe.FromTemplate && (recipe.Dockerfile == nil || strings.Contains(name, "/")) {
				continue
			}
			if asked[name] = true; len(asked) > sandbox.MaxOrigins {
				return sandbox.Invalid("recipe.origin", "names more than %d images and templates", sandbox.MaxOrigins)
			}
			mayBeImage := name != recipe.FromTemplate || recipe.FromImage != ""
			if parent, err := s.findParent(ctx, build, name, mayBeImage); err != nil {
				return err
			} else if parent != nil {
				parents[name] = parent
			}
		}
		return nil
	}
	if recipe.Dockerfile == nil {
		return parents, find(recipe.Origins())
	}
	triggersOf := func(base string) []string {
		if parent := parents[base]; parent != nil && parent.Image.ForChildren != nil {
			return parent.Image.ForChildren.OnBuild
		}
		return nil
	}
	// The first round finds the bases, and the second what their ONBUILD instructions name.
	for range 2 {
		if err := find(dockerfile.Names(recipe, triggersOf)); err != nil {
			return nil, err
		}
	}
	return parents, nil
}

// findParent returns nil if name is to be taken for an image's.
func (s *Service) findParent(ctx context.Context, build *sandbox.Build, name string, mayBeImage bool) (*sandbox.Release, error) {
	name, err := s.Unalias(ctx, build.Org, name)
	if err != nil {
		return nil, err
	}
	template, found, err := s.Resolve(ctx, build.Org, name)
	itself := err == nil && template.Org == build.Org && template.Name == build.Template
	if mayBeImage && (itself || Unresolved(err) || sandbox.CodeOf(err) == sandbox.CodeInvalid) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	parent := *found
	parent.Packages = nil
	return &parent, nil
}
