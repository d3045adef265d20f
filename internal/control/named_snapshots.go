package control

import (
	"context"
	"slices"
	"strings"

	"sandbar/internal/control/catalog"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

// A snapshot whose label has the form NAME:TAG can be used like a template, by
// that label. Of several with one label, the newest stands for all.

// NamedCheckpoint is Checkpoint under a name that no template has.
func (s *Service) NamedCheckpoint(ctx context.Context, req Request, id, name, tag string, diskOnly bool) (Accepted, error) {
	if catalog.CheckReference(name+":"+tag) != nil || strings.HasPrefix(name, sandbox.SnapshotPrefix) {
		return Accepted{}, sandbox.Invalid("name", "must be NAME or NAME:TAG, made of A-Z, a-z, 0-9, '.', '_' and '-', and not begin with %s", sandbox.SnapshotPrefix)
	}
	switch _, err := s.Catalog.Template(ctx, req.Org, name); {
	case err == nil:
		return Accepted{}, sandbox.Errorf(sandbox.CodeConflict, "%s is the name of a template", name)
	case sandbox.CodeOf(err) != sandbox.CodeNotFound:
		return Accepted{}, err
	}
	return s.Checkpoint(ctx, req, id, name+":"+tag, diskOnly)
}

// CurrentSnapshots lists ready snapshots, newest first, but for those whose name has passed
// to a newer one. Unless name is empty, it keeps to those that have it.
func (s *Service) CurrentSnapshots(ctx context.Context, org, name string) (all []*sandbox.Snapshot, err error) {
	if name == "" {
		all, err = s.Snapshots(ctx, org, "", store.Window{})
	} else {
		all, err = s.SnapshotsNamed(ctx, org, name, "", 0)
	}
	taken := map[string]bool{}
	return slices.DeleteFunc(all, func(each *sandbox.Snapshot) bool {
		if each.State != sandbox.SnapshotReady || taken[each.Label] {
			return true
		}
		name, _ := store.SnapshotName(each)
		taken[each.Label] = name != ""
		return false
	}), err
}

// SnapshotsNamed lists up to limit of the ready snapshots with a name, newest first. An empty tag matches all, and limit 0 lists all.
func (s *Service) SnapshotsNamed(ctx context.Context, org, name, tag string, limit int) ([]*sandbox.Snapshot, error) {
	if name == "" {
		return nil, nil
	}
	return s.Store.SnapshotsNamed(ctx, org, name, limit, func(each *sandbox.Snapshot) bool {
		_, has := store.SnapshotName(each)
		return each.State == sandbox.SnapshotReady && (tag == "" || has == tag)
	})
}
