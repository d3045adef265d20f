package auth

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"time"

	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

// KeySpec is a key that an operator wants.
type KeySpec struct {
	Name string
	// Scopes are all of TenantScopes if nil.
	Scopes []string
	// Life is how long the key is valid; zero is until it is revoked.
	Life time.Duration
}

// CreateKey is IssueKey for an organization's key that has every scope and does not expire.
func (s *Service) CreateKey(ctx context.Context, org, name string) (key *store.APIKey, secret string, err error) {
	if org == "" {
		return nil, "", sandbox.Invalid("org_id", "must not be empty")
	}
	return s.IssueKey(ctx, org, KeySpec{Name: name})
}

// CreateAdminKey is IssueKey for an administrator's key that does not expire.
func (s *Service) CreateAdminKey(ctx context.Context, name string) (key *store.APIKey, secret string, err error) {
	return s.IssueKey(ctx, "", KeySpec{Name: name})
}

// IssueKey makes a key for an organization, or with "" for an administrator.
// The secret cannot be had again.
func (s *Service) IssueKey(ctx context.Context, org string, spec KeySpec) (key *store.APIKey, secret string, err error) {
	if err = sandbox.CheckName("name", spec.Name); err == nil {
		err = checkScopes(org, spec.Scopes)
	}
	if err == nil && org != "" {
		_, err = s.Org(ctx, org)
	}
	if err != nil {
		return nil, "", err
	}
	secret = newSecret(org)
	key = newKey(org, secret, spec, s.now().UTC())
	if err := s.store.Update(ctx, func(tx *store.Tx) error {
		store.APIKeys.Overwrite(tx, key)
		return nil
	}); err != nil {
		return nil, "", err
	}
	NoteTargets(ctx, key.ID)
	return key, secret, nil
}

func newSecret(org string) string {
	var random [20]byte
	_, _ = rand.Read(random[:]) // never fails
	if org == "" {
		return adminPrefix + hex.EncodeToString(random[:])
	}
	return tenantPrefix + hex.EncodeToString(random[:])
}

func newKey(org, secret string, spec KeySpec, now time.Time) *store.APIKey {
	key := &store.APIKey{Org: org, Name: spec.Name, Scopes: spec.Scopes, Life: spec.Life, CreatedAt: now}
	key.ID, key.Hash = identify(secret)
	if spec.Life > 0 {
		key.ExpiresAt = now.Add(spec.Life)
	}
	return key
}

// RotateKey makes a key with the name, scopes and length of life of another, and
// has that one expire after overlap, unless it does sooner.
func (s *Service) RotateKey(ctx context.Context, org, id string, overlap time.Duration) (key *store.APIKey, secret string, err error) {
	secret = newSecret(org)
	err = s.changeKey(ctx, org, id, func(tx *store.Tx, old *store.APIKey) {
		key = newKey(org, secret, KeySpec{old.Name, old.Scopes, old.Life}, tx.Now)
		if end := tx.Now.Add(overlap); old.ExpiresAt.IsZero() || end.Before(old.ExpiresAt) {
			old.ExpiresAt = end
		}
		old.ReplacedBy = key.ID
		store.APIKeys.Put(tx, old)
		store.APIKeys.Put(tx, key)
	})
	if err != nil {
		return nil, "", err
	}
	NoteTargets(ctx, key.ID)
	return key, secret, nil
}

// RevokeKey deletes a key of org, or with "" an administrator's. Other processes
// stop accepting it within RevocationBound.
func (s *Service) RevokeKey(ctx context.Context, org, id string) error {
	return s.changeKey(ctx, org, id, func(tx *store.Tx, _ *store.APIKey) { store.APIKeys.Delete(tx, store.APIKeyKey(id)) })
}

func (s *Service) changeKey(ctx context.Context, org, id string, change func(*store.Tx, *store.APIKey)) error {
	if !keyIDPattern.MatchString(id) {
		return sandbox.Invalid("key_id", "must be %q and 24 hex digits", keyIDPrefix)
	}
	defer s.cache.Remove(id)
	_, _, err := store.Once(ctx, s.store, store.Idempotency{}, func(tx *store.Tx) (none struct{}, _ error) {
		key, err := store.APIKeys.Find(ctx, tx, store.APIKeyKey(id))
		if err != nil {
			return none, err
		}
		if key == nil || key.Org != org {
			return none, sandbox.NotFound("key", id)
		}
		change(tx, key)
		return none, nil
	})
	return err
}

// Keys lists an organization's keys by id, or with "" the administrators'. Expired ones are among them.
func (s *Service) Keys(ctx context.Context, org string) ([]*store.APIKey, error) {
	ids, err := s.store.Links(ctx, store.APIKeysOf(org))
	if err != nil {
		return nil, err
	}
	return store.APIKeys.FindAll(ctx, s.store, ids, store.APIKeyKey)
}
