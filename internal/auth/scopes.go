package auth

import (
	"slices"

	"sandbar/internal/sandbox"
)

// Scope is a part of the API that a key may use.
type Scope string

// The scopes. ScopeAdmin is all that an administrator's key has, and no other key has it.
const (
	ScopeRead  Scope = "read"  // look at records
	ScopeWrite Scope = "write" // change them
	ScopeExec  Scope = "exec"  // reach into guests
	ScopeAudit Scope = "audit" // read the audit log
	ScopeAdmin Scope = "admin"
)

// TenantScopes are those that an organization's key can have, and has by default.
var TenantScopes = []Scope{ScopeRead, ScopeWrite, ScopeExec, ScopeAudit}

// ScopesOf returns what a key of org may do that was made with the given scopes.
func ScopesOf(org string, given []string) []Scope {
	if org == "" {
		return []Scope{ScopeAdmin}
	}
	has := func(scope Scope) bool { return len(given) == 0 || slices.Contains(given, string(scope)) }
	return slices.DeleteFunc(slices.Clone(TenantScopes), func(scope Scope) bool {
		// Whoever starts work must be able to see how it went.
		implied := scope == ScopeRead && (has(ScopeWrite) || has(ScopeExec))
		return !has(scope) && !implied
	})
}

// Require returns a CodeForbidden unless the key has scope.
func (p Principal) Require(scope Scope) error {
	switch {
	case slices.Contains(p.Scopes, scope):
		return nil
	case scope == ScopeAdmin:
		return sandbox.Errorf(sandbox.CodeForbidden, "this route needs an administrator's key")
	case p.Admin:
		return sandbox.Errorf(sandbox.CodeForbidden, "this route needs an organization's key, not an administrator's")
	}
	return sandbox.Errorf(sandbox.CodeForbidden, "this route needs a key with the scope %q", scope).With("scope", string(scope))
}

func checkScopes(org string, scopes []string) error {
	if org == "" && scopes != nil {
		return sandbox.Invalid("scopes", "an administrator's key takes none")
	}
	unknown := func(scope string) bool { return !slices.Contains(TenantScopes, Scope(scope)) }
	if scopes != nil && len(scopes) == 0 || len(scopes) > len(TenantScopes) || slices.ContainsFunc(scopes, unknown) {
		return sandbox.Invalid("scopes", "must hold one or more of %v, or be absent for all", TenantScopes)
	}
	return nil
}
