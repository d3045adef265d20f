package orgs

import (
	"context"
	"slices"

	"sandbar/internal/sandbox"
	"sandbar/internal/secrets"
	"sandbar/internal/store"
)

// CreateCredentialReference registers a secret, and returns the reference's id.
// The same requestID gives the same id.
func (s *Service) CreateCredentialReference(ctx context.Context, org, requestID, secretARN string) (string, error) {
	if requestID == "" || len(requestID) > sandbox.MaxNameBytes {
		return "", sandbox.Invalid("request_id", "must be 1 to %d bytes", sandbox.MaxNameBytes)
	}
	if err := secrets.CheckARN(s.settings.Name, org, secretARN); err != nil {
		return "", err
	}
	id := sandbox.DerivedID(org, requestID)
	return id, s.store.Update(ctx, func(tx *store.Tx) error {
		old, err := store.CredentialReferences.Find(ctx, tx, store.CredentialReferenceKey(org, id))
		switch {
		case err != nil:
		case old == nil:
			store.CredentialReferences.Put(tx, &store.CredentialReference{ID: id, Org: org, SecretARN: secretARN, CreatedAt: tx.Now, Linked: true})
		case old.SecretARN != secretARN:
			return sandbox.Errorf(sandbox.CodeIdempotencyConflict, "this request_id was already used for another secret")
		}
		return err
	})
}

// DeleteCredentialReference removes a reference that no sandbox or template names.
func (s *Service) DeleteCredentialReference(ctx context.Context, org, id string) error {
	key := store.CredentialReferenceKey(org, id)
	reference, err := store.CredentialReferences.Get(ctx, s.store, key, id)
	if err != nil {
		return err
	}
	users, err := store.ListSandboxes(ctx, s.store, store.SandboxesOf(org), store.Window{Limit: 1}, func(each *sandbox.Sandbox) bool {
		return usesReference(each.Network, id) ||
			slices.ContainsFunc(each.Line, func(op sandbox.Operation) bool { return op.Patch != nil && usesReference(op.Patch.Network, id) })
	})
	if err != nil {
		return err
	}
	if len(users) > 0 {
		return sandbox.Errorf(sandbox.CodeFailedPrecondition, "the reference is in use by sandbox %s", users[0].ID)
	}
	templates, err := s.someTemplateUsing(ctx, reference)
	if err != nil {
		return err
	}
	if len(templates) > 0 {
		return sandbox.Errorf(sandbox.CodeFailedPrecondition, "the reference is in use by template %s", templates[0].Name)
	}
	return store.CredentialReferences.Remove(ctx, s.store, key)
}

// someTemplateUsing returns one template that names the reference, or none.
func (s *Service) someTemplateUsing(ctx context.Context, reference *store.CredentialReference) ([]*sandbox.Template, error) {
	org, one := reference.Org, store.Window{Limit: 1}
	uses := func(each *sandbox.Template) bool { return usesReference(each.Network, reference.ID) }
	if !reference.Linked {
		return store.Templates.ListWindow(ctx, s.store, store.TemplatesOf(org), one, uses)
	}
	keyOf := func(name string) store.Key { return store.TemplateKey(org, name) }
	return store.Templates.ListLinked(ctx, s.store, store.TemplatesWithCredentials(org), keyOf, one, uses)
}

func (s *Service) locateSecret(ctx context.Context, org, id string) (arn string, err error) {
	var reference *store.CredentialReference
	if sandbox.CheckID("", "", id) == nil {
		if reference, err = store.CredentialReferences.Find(ctx, s.store, store.CredentialReferenceKey(org, id)); err != nil {
			return "", err
		}
	}
	if reference == nil {
		return "", sandbox.Invalid("credential_reference_id", "%.80q is not a credential reference of this organization", id)
	}
	return reference.SecretARN, nil
}

func usesReference(policy *sandbox.NetworkPolicy, id string) bool {
	return slices.Contains(policy.CredentialReferences(), id)
}
