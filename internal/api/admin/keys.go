package admin

import (
	"cmp"
	"net/http"
	"time"

	"sandbar/internal/api/rest"
	"sandbar/internal/auth"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

// addKeys serves both kinds of key with the same handlers: an administrator's has no org_id.
func (a *API) addKeys(r *rest.Router) {
	for _, kind := range []struct{ path, noun, whose string }{
		{orgPath + "/keys", "Key", "an organization's"},
		{"/admin-keys", "AdminKey", "an administrator's"},
	} {
		create := withStatus(http.StatusCreated, route(http.MethodPost, kind.path, "create"+kind.noun, "Create "+kind.whose+" key"))
		create.OptionalBody = true
		rest.JSON(r, create, a.createKey)
		rotate := withStatus(http.StatusCreated,
			route(http.MethodPost, kind.path+"/{key_id}:rotate", "rotate"+kind.noun, "Replace "+kind.whose+" key, with an overlap"))
		rotate.OptionalBody = true
		rest.JSON(r, rotate, a.rotateKey)
		rest.JSON(r, listRoute(kind.path, "list"+kind.noun+"s", "List "+kind.whose+" keys"), a.listKeys)
		rest.JSON(r, withStatus(http.StatusNoContent,
			route(http.MethodDelete, kind.path+"/{key_id}", "revoke"+kind.noun, "Revoke "+kind.whose+" key")), a.revokeKey)
	}
}

type apiKey struct {
	ID         string       `json:"id"`
	OrgID      *string      `json:"org_id"`
	Name       *string      `json:"name"`
	Secret     string       `json:"key,omitempty" doc:"Shown once, when the key is created."`
	CreatedAt  time.Time    `json:"created_at"`
	Scopes     []auth.Scope `json:"scopes"`
	ExpiresAt  *time.Time   `json:"expires_at"`
	ReplacedBy *string      `json:"replaced_by"`
}

func renderKey(key *store.APIKey) *apiKey {
	return &apiKey{
		ID: key.ID, OrgID: rest.OrNull(key.Org), Name: rest.OrNull(key.Name), CreatedAt: key.CreatedAt,
		Scopes: auth.ScopesOf(key.Org, key.Scopes), ExpiresAt: rest.OrNull(key.ExpiresAt), ReplacedBy: rest.OrNull(key.ReplacedBy),
	}
}

func revealKey(c *rest.Call, key *store.APIKey, secret string) *apiKey {
	view := renderKey(key)
	view.Secret = secret
	c.W.Header().Set("Cache-Control", "no-store")
	return view
}

type createKeyRequest struct {
	Name      string   `json:"name,omitempty"`
	Scopes    []string `json:"scopes,omitempty" doc:"Of read, write, exec and audit; all by default. An administrator's key takes none."`
	ExpiresIn *string  `json:"expires_in,omitempty" doc:"Such as 90d. Never by default."`
}

func (a *API) createKey(c *rest.Call, in *createKeyRequest) (_ *apiKey, err error) {
	spec := auth.KeySpec{Name: in.Name, Scopes: in.Scopes}
	if in.ExpiresIn != nil {
		if spec.Life, err = rest.Duration("expires_in", *in.ExpiresIn); err != nil {
			return nil, err
		}
	}
	key, secret, err := a.Auth.IssueKey(c.Context(), c.Param("org_id"), spec)
	if err != nil {
		return nil, err
	}
	return revealKey(c, key, secret), nil
}

type rotateKeyRequest struct {
	Overlap string `json:"overlap,omitempty" doc:"How long the old key stays valid; 24h by default."`
}

func (a *API) rotateKey(c *rest.Call, in *rotateKeyRequest) (*apiKey, error) {
	overlap, err := rest.Duration("overlap", cmp.Or(in.Overlap, "24h"))
	if err != nil {
		return nil, err
	}
	key, secret, err := a.Auth.RotateKey(c.Context(), c.Param("org_id"), c.Param("key_id"), overlap)
	if err != nil {
		return nil, err
	}
	return revealKey(c, key, secret), nil
}

func (a *API) listKeys(c *rest.Call, _ *rest.None) (*rest.Page[*apiKey], error) {
	paging, err := c.Paging()
	org := c.Param("org_id")
	if err == nil && org != "" {
		_, err = a.Auth.Org(c.Context(), org)
	}
	if err != nil {
		return nil, err
	}
	keys, err := a.Auth.Keys(c.Context(), org)
	return rest.PageOf(paging, keys, func(key *store.APIKey) string { return key.ID }, renderKey), err
}

func (a *API) revokeKey(c *rest.Call, _ *rest.None) (none rest.None, _ error) {
	if c.Param("key_id") == c.Principal.KeyID {
		return none, sandbox.Errorf(sandbox.CodeConflict, "a key cannot revoke itself, lest none be left; use another administrator's key")
	}
	return none, a.Auth.RevokeKey(c.Context(), c.Param("org_id"), c.Param("key_id"))
}
