package control

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

const secretPrefix = "sec_"

var secretName = regexp.MustCompile(`^[a-z0-9_-]{1,128}$`)

// Secrets lists by name the secrets that an organization has stored.
func (s *Service) Secrets(ctx context.Context, org string, window Window) ([]*store.Secret, error) {
	query := store.SecretsOf(org)
	query.After, query.Limit = window.After, window.Limit
	return store.Secrets.List(ctx, s.Store, query)
}

// Secret reads a secret's description by its id, or by its name in any case.
func (s *Service) Secret(ctx context.Context, org, reference string) (*store.Secret, error) {
	name := strings.ToLower(reference)
	if !secretName.MatchString(name) {
		return nil, sandbox.Errorf(sandbox.CodeNotFound, "secret %.128q was not found", reference)
	}
	if !strings.HasPrefix(name, secretPrefix) {
		return store.Secrets.Get(ctx, s.Store, store.SecretKey(org, name), name)
	}
	all, err := s.Secrets(ctx, org, Window{})
	if i := slices.IndexFunc(all, func(each *store.Secret) bool { return each.ID == name }); i >= 0 {
		return all[i], nil
	}
	return nil, cmp.Or(err, error(sandbox.NotFound("secret", name)))
}

// CreateSecret stores a value that network rules can name.
func (s *Service) CreateSecret(ctx context.Context, org, name, value string, metadata map[string]string) (*store.Secret, error) {
	if name = strings.ToLower(name); !secretName.MatchString(name) || strings.HasPrefix(name, secretPrefix) {
		return nil, sandbox.Invalid("name", "must be 1 to 128 letters, digits, '_' and '-', and not begin with %s", secretPrefix)
	}
	secret := &store.Secret{ID: sandbox.NewID(secretPrefix), Org: org, Name: name, Version: 1, Metadata: metadata}
	if err := checkSecret(value, metadata); err != nil {
		return nil, err
	}
	// The record comes first, so that a create that loses a race overwrites no value.
	err := s.Store.Update(ctx, func(tx *store.Tx) error {
		old, err := store.Secrets.Find(ctx, tx, store.SecretKey(org, name))
		if old != nil && old.ID != secret.ID {
			return sandbox.Errorf(sandbox.CodeConflict, "there is already a secret named %s", name)
		}
		secret.CreatedAt, secret.UpdatedAt = tx.Now, tx.Now
		store.Secrets.Put(tx, secret)
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := s.vault.Put(ctx, org, sandbox.E2BSecret(name), value); err != nil {
		undo, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
		defer cancel()
		_ = remove(undo, s.Store, store.Secrets, store.SecretKey(org, name)) // if it stays, its owner can update it
		return nil, err
	}
	return secret, nil
}

func checkSecret(value string, metadata map[string]string) error {
	if value == "" || len(value) > sandbox.MaxHeaderBytes {
		return sandbox.Invalid("value", "is %d bytes; it must be 1 to %d", len(value), sandbox.MaxHeaderBytes)
	}
	return sandbox.TextMetadata(metadata).Check()
}

// UpdateSecret replaces a secret's value, and its metadata unless that is nil.
func (s *Service) UpdateSecret(ctx context.Context, org, reference, value string, metadata map[string]string) (*store.Secret, error) {
	found, err := s.Secret(ctx, org, reference)
	if err := cmp.Or(err, checkSecret(value, metadata)); err != nil {
		return nil, err
	}
	if err := s.vault.Put(ctx, org, sandbox.E2BSecret(found.Name), value); err != nil {
		return nil, err
	}
	updated, _, err := store.Once(ctx, s.Store, store.Idempotency{}, func(tx *store.Tx) (*store.Secret, error) {
		secret, err := store.Secrets.Get(ctx, tx, store.SecretKey(org, found.Name), found.Name)
		if err != nil {
			return nil, err
		}
		secret.Version, secret.UpdatedAt = secret.Version+1, tx.Now
		if metadata != nil {
			secret.Metadata = metadata
		}
		store.Secrets.Put(tx, secret)
		return secret, nil
	})
	return updated, err
}

// DeleteSecret removes a secret, its value first.
func (s *Service) DeleteSecret(ctx context.Context, org, reference string) error {
	secret, err := s.Secret(ctx, org, reference)
	if err != nil {
		return err
	}
	if err := s.vault.Delete(ctx, org, sandbox.E2BSecret(secret.Name)); err != nil {
		return err
	}
	return remove(ctx, s.Store, store.Secrets, store.SecretKey(org, secret.Name))
}
