package auth

import (
	"context"
	"crypto/rand"
	"encoding/hex"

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

// CreateKey makes a key for an organization. The secret cannot be had again.
func (s *Service) CreateKey(ctx context.Context, org, name string) (key *store.APIKey, secret string, err error) {
	if _, err := s.Org(ctx, org); err != nil {
		return nil, "", err
	}
	return s.createKey(ctx, tenantPrefix, org, name)
}

// CreateAdminKey makes a key for the operator API.
func (s *Service) CreateAdminKey(ctx context.Context, name string) (key *store.APIKey, secret string, err error) {
	return s.createKey(ctx, adminPrefix, "", name)
}

func (s *Service) createKey(ctx context.Context, prefix, org, name string) (*store.APIKey, string, error) {
	if err := sandbox.CheckName("name", name); err != nil {
		return nil, "", err
	}
	var random [20]byte
	_, _ = rand.Read(random[:]) // never fails
	secret := prefix + hex.EncodeToString(random[:])
	key := &store.APIKey{Org: org, Name: name}
	key.ID, key.Hash = identify(secret)
	err := s.store.Update(ctx, func(tx *store.Tx) error {
		key.CreatedAt = tx.Now
		store.APIKeys.Overwrite(tx, key)
		return nil
	})
	if err != nil {
		return nil, "", err
	}
	return key, secret, nil
}

// Keys lists an organization's keys by id, or with "" the administrators'.
func (s *Service) Keys(ctx context.Context, org string) ([]*store.APIKey, error) {
	ids, err := s.store.Links(ctx, store.APIKeysOf(org))
	if err != nil {
		return nil, err
	}
	return store.APIKeys.FindAll(ctx, s.store, ids, store.APIKeyKey)
}

// RevokeKey deletes a key of org, or with "" an administrator's. Other processes
// stop accepting it within RevocationBound.
func (s *Service) RevokeKey(ctx context.Context, org, id string) error {
	if !keyIDPattern.MatchString(id) {
		return sandbox.Invalid("key_id", "must be %q and 24 hex digits", keyIDPrefix)
	}
	defer s.cache.Remove(id)
	_, _, err := store.Once(ctx, s.store, store.Idempotency{}, func(tx *store.Tx) (struct{}, error) {
		key, err := store.APIKeys.Find(ctx, tx, store.APIKeyKey(id))
		if err == nil && (key == nil || key.Org != org) {
			err = sandbox.NotFound("key", id)
		}
		store.APIKeys.Delete(tx, store.APIKeyKey(id))
		return struct{}{}, err
	})
	return err
}
