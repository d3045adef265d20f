package catalog

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"sandbar/internal/control/orgs"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

const maxDescriptionBytes = 4096

// checkOwnName refuses a name under which org cannot keep a template.
func checkOwnName(org, name string) error {
	if parsed, err := parseReference(name); err != nil || parsed.name != name {
		return sandbox.Invalid("name", "must be up to 255 of A-Z, a-z, 0-9, '.', '_' and '-'")
	}
	if org == sandbox.BuiltinOrg && name == sandbox.BaseTemplate {
		return sandbox.Errorf(sandbox.CodeForbidden, "the hosts keep the built-in template %s; build another from it", name)
	}
	return nil
}

func checkTags(tags []string) error {
	if len(tags) > sandbox.MaxTags {
		return sandbox.Invalid("tags", "has %d entries; the limit is %d", len(tags), sandbox.MaxTags)
	}
	for _, tag := range tags {
		if _, err := parseReference("name:" + tag); err != nil {
			return sandbox.Invalid("tags", "%.128q is not 1 to 128 of A-Z, a-z, 0-9, '.', '_' and '-'", tag)
		}
	}
	return nil
}

func checkDescription(description string) error {
	if len(description) > maxDescriptionBytes {
		return sandbox.Invalid("description", "must be at most %d bytes", maxDescriptionBytes)
	}
	return nil
}

// TemplateChange sets the fields that are not nil.
type TemplateChange struct {
	Description *string
	// Network and Idle are the defaults of the template's sandboxes.
	Network *orgs.NetworkSpec
	Idle    *sandbox.IdlePolicy
}

// CreateTemplate makes a template with no release. A build needs none to exist.
func (s *Service) CreateTemplate(ctx context.Context, req Request, name string, change TemplateChange) (*sandbox.Template, error) {
	if err := checkOwnName(req.Org, name); err != nil {
		return nil, err
	}
	made, _, err := store.Once(ctx, s.store, req.Key, func(tx *store.Tx) (*sandbox.Template, error) {
		existing, err := store.Templates.Find(ctx, tx, store.TemplateKey(req.Org, name))
		if err != nil {
			return nil, err
		}
		if existing != nil {
			return nil, sandbox.Errorf(sandbox.CodeConflict, "template %s exists", name)
		}
		template := &sandbox.Template{Org: req.Org, Name: name, CreatedAt: tx.Now, UpdatedAt: tx.Now}
		store.Templates.Put(tx, template)
		return template, s.applyChange(ctx, template, change)
	})
	return made, err
}

// UpdateTemplate changes a template's description or defaults.
func (s *Service) UpdateTemplate(ctx context.Context, org, name string, change TemplateChange) (*sandbox.Template, error) {
	return s.changeTemplate(ctx, org, name, func(_ *store.Tx, template *sandbox.Template) error {
		return s.applyChange(ctx, template, change)
	})
}

func (s *Service) applyChange(ctx context.Context, template *sandbox.Template, change TemplateChange) (err error) {
	template.Description, template.Idle = *cmp.Or(change.Description, &template.Description), cmp.Or(change.Idle, template.Idle)
	if change.Network != nil {
		template.Network, err = s.orgs.Network(ctx, template.Org, *change.Network, nil)
	}
	return cmp.Or(err, checkDescription(template.Description))
}

// OwnTemplate reads a template that org may change, so not a built-in one.
func (s *Service) OwnTemplate(ctx context.Context, org, name string) (*sandbox.Template, error) {
	template, err := s.Template(ctx, org, name)
	if err == nil && template.Org != org {
		return nil, sandbox.Errorf(sandbox.CodeForbidden, "template %s is built in, and only an operator can change it", name)
	}
	return template, err
}

func (s *Service) changeTemplate(ctx context.Context, org, name string, change func(*store.Tx, *sandbox.Template) error) (*sandbox.Template, error) {
	if _, err := s.OwnTemplate(ctx, org, name); err != nil {
		return nil, err
	}
	return s.editTemplate(ctx, org, name, change)
}

// editTemplate is changeTemplate for a name that has been checked, or that is an image's.
func (s *Service) editTemplate(ctx context.Context, org, name string, change func(*store.Tx, *sandbox.Template) error) (template *sandbox.Template, err error) {
	err = s.store.Update(ctx, func(tx *store.Tx) (err error) {
		if template, err = store.Templates.Get(ctx, tx, store.TemplateKey(org, name), name); err != nil {
			return err
		}
		template.UpdatedAt = tx.Now
		store.Templates.Put(tx, template)
		return change(tx, template)
	})
	return template, err
}

// TagRelease points tags at the release that target names, as NAME, NAME:TAG or NAME@DIGEST.
func (s *Service) TagRelease(ctx context.Context, org, target string, tags []string) (*sandbox.Release, error) {
	if len(tags) == 0 {
		return nil, sandbox.Invalid("tags", "name at least one")
	}
	_, release, err := s.Resolve(ctx, org, target)
	if err = cmp.Or(checkTags(tags), err); err != nil {
		return nil, err
	}
	_, err = s.changeTemplate(ctx, org, release.Template, func(tx *store.Tx, template *sandbox.Template) error {
		// Removing a release changes its template too, so it cannot slip in after this read.
		if _, err := store.Releases.Get(ctx, tx, store.Releases.Key(release), target); err != nil {
			return err
		}
		return template.Tag(release.Image.Digest, tags)
	})
	return release, err
}

// DeleteTags removes those of the tags that exist. Their releases stay.
func (s *Service) DeleteTags(ctx context.Context, org, name string, tags []string) error {
	_, err := s.changeTemplate(ctx, org, name, func(_ *store.Tx, template *sandbox.Template) error {
		maps.DeleteFunc(template.Tags, func(tag, _ string) bool { return slices.Contains(tags, tag) })
		return checkKernelKept(template)
	})
	return err
}

// RetireRelease removes the release that target names, and its tags. Sandboxes,
// snapshots and templates that were made from it keep what they need.
func (s *Service) RetireRelease(ctx context.Context, org, target string) error {
	_, release, err := s.Resolve(ctx, org, target)
	if err == nil {
		_, err = s.OwnTemplate(ctx, org, release.Template)
	}
	if err != nil {
		return err
	}
	return s.retire(ctx, org, release)
}

func (s *Service) retire(ctx context.Context, org string, release *sandbox.Release) error {
	_, err := s.editTemplate(ctx, org, release.Template, func(tx *store.Tx, template *sandbox.Template) error {
		maps.DeleteFunc(template.Tags, func(_, digest string) bool { return digest == release.Image.Digest })
		return cmp.Or(deleteRelease(ctx, tx, release), checkKernelKept(template))
	})
	return err
}

func deleteRelease(ctx context.Context, tx *store.Tx, release *sandbox.Release) error {
	found, err := store.Releases.Find(ctx, tx, store.Releases.Key(release))
	if found != nil {
		store.Releases.Delete(tx, store.Releases.Key(release))
	}
	return err
}

func checkKernelKept(template *sandbox.Template) error {
	if template.Org == sandbox.BuiltinOrg && template.Name == sandbox.BaseTemplate && template.Tags[sandbox.DefaultTag] == "" {
		return sandbox.Errorf(sandbox.CodeConflict, "builds take their kernel from %s:%s, so it cannot be removed", template.Name, sandbox.DefaultTag)
	}
	return nil
}

// DeleteTemplate retires every release and then removes the name. If it is cut
// short, a second call finishes it.
func (s *Service) DeleteTemplate(ctx context.Context, org, name string) error {
	if err := checkOwnName(org, name); err != nil {
		return err
	}
	if _, err := s.OwnTemplate(ctx, org, name); err != nil {
		return err
	}
	return s.removeTemplate(ctx, org, name)
}

func (s *Service) removeTemplate(ctx context.Context, org, name string) error {
	for gone := false; !gone; {
		template, err := store.Templates.Get(ctx, s.store, store.TemplateKey(org, name), name)
		if err != nil {
			return err
		}
		releases, err := s.Releases(ctx, template)
		if err != nil {
			return err
		}
		for _, release := range releases {
			if err := s.retire(ctx, org, release); err != nil {
				return err
			}
		}
		// It goes only as it was before a listing that found no release.
		if err := s.store.Update(ctx, func(tx *store.Tx) error {
			current, err := store.Templates.Find(ctx, tx, store.TemplateKey(org, name))
			if gone = current == nil || current.UpdatedAt.Equal(template.UpdatedAt); gone && current != nil {
				store.Templates.Delete(tx, store.TemplateKey(org, name))
			}
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

// RegistryPolicy reads the operator's policy, which is empty until it is set.
func (s *Service) RegistryPolicy(ctx context.Context) (*sandbox.RegistryPolicy, error) {
	policy, err := store.RegistryPolicies.Find(ctx, s.store, store.RegistryPolicyKey)
	return cmp.Or(policy, &sandbox.RegistryPolicy{}), err
}

// SetRegistryPolicy replaces the policy, for the builds that start from now on.
func (s *Service) SetRegistryPolicy(ctx context.Context, policy sandbox.RegistryPolicy) error {
	if err := policy.Check(); err != nil {
		return err
	}
	return s.store.Update(ctx, func(tx *store.Tx) error {
		store.RegistryPolicies.Overwrite(tx, &policy)
		return nil
	})
}
