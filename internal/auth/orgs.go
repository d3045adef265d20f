package auth

import (
	"context"

	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

// CreateOrg adds an organization, which has no key yet. Names need not be unique.
func (s *Service) CreateOrg(ctx context.Context, name string) (*sandbox.Org, error) {
	if name == "" {
		return nil, sandbox.Invalid("name", "must not be empty")
	}
	if err := sandbox.CheckName("name", name); err != nil {
		return nil, err
	}
	org, _, err := store.Once(ctx, s.store, store.Idempotency{}, func(tx *store.Tx) (*sandbox.Org, error) {
		org := &sandbox.Org{ID: sandbox.NewID(sandbox.OrgPrefix), Name: name, CreatedAt: tx.Now}
		store.Orgs.Put(tx, org)
		store.Collections.Put(tx, &store.Collection{Org: org.ID, DueAt: tx.Now})
		return org, nil
	})
	if err == nil {
		NoteTargets(ctx, org.ID)
	}
	return org, err
}

// Org reads an organization.
func (s *Service) Org(ctx context.Context, id string) (*sandbox.Org, error) {
	return store.Orgs.Get(ctx, s.store, store.OrgKey(id), id)
}

// Orgs lists up to limit organizations, oldest first, after the one with the given id.
func (s *Service) Orgs(ctx context.Context, after string, limit int) ([]*sandbox.Org, error) {
	query := store.AllOrgs
	query.After, query.Limit = after, limit
	return store.Orgs.List(ctx, s.store, query)
}
