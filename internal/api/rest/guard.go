package rest

import (
	"context"
	"net/http"
	"regexp"

	"sandbar/internal/auth"
	"sandbar/internal/sandbox"
)

// Verifier says who a key belongs to, and keeps account of its use; see auth.Service.
type Verifier interface {
	Verify(ctx context.Context, secret string) (auth.Principal, error)
	Throttle(ctx context.Context, who auth.Principal) error
	Record(ctx context.Context, who auth.Principal, action, outcome, requestID string)
}

// Guard calls next if secret is a key that may use the route now. The call ends
// if the key is revoked meanwhile, and is audited unless it only reads records.
// The router guards Tenant and Admin routes; a dialect with its own header calls this.
func (c *Call) Guard(secret string, next Handler) (err error) {
	keys, scope := c.router.keys, c.Route.Scope
	if c.Principal, err = keys.Verify(c.Context(), secret); err != nil {
		return err
	}
	// Before the audit, so that a flood costs no writes.
	if err := keys.Throttle(c.Context(), c.Principal); err != nil {
		c.W.Header().Set("Retry-After", "1")
		return err
	}
	err = c.Principal.Require(scope)
	if c.unaudited = err != nil || scope == auth.ScopeExec || !reads(c.R.Method); c.unaudited {
		c.noteParams()
	}
	if err == nil {
		err = auth.Bind(c.Context(), c.Principal.KeyID)
	}
	if err == nil {
		err = next(c)
	}
	if cause := context.Cause(c.Context()); err != nil && sandbox.CodeOf(cause) == sandbox.CodeUnauthorized {
		err = cause
	}
	if err != nil {
		c.audit(string(sandbox.CodeOf(err)))
	}
	c.audit(outcomeOK)
	return err
}

const (
	outcomeOK     = "ok"
	outcomeFailed = "failed"
)

// audit records the first outcome that is known, so a stream is recorded when it begins.
func (c *Call) audit(outcome string) {
	if c.unaudited {
		c.unaudited = false
		c.router.keys.Record(c.Context(), c.Principal, c.Route.ID, outcome, c.RequestID)
	}
}

func outcomeOf(status int) string {
	if status >= http.StatusBadRequest {
		return outcomeFailed
	}
	return outcomeOK
}

var (
	namePattern   = regexp.MustCompile(`^[\w.:@-]{1,128}$`)
	secretPattern = regexp.MustCompile(`(e2b|sba|dpt)_[0-9a-f]{40}`)
)

// noteParams leaves out what is no id or name, such as a key sent in place of its id.
func (c *Call) noteParams() {
	for _, each := range c.Route.segments {
		if value := c.params[each.name]; !each.rest && namePattern.MatchString(value) && !secretPattern.MatchString(value) {
			auth.NoteTargets(c.Context(), value)
		}
	}
}

func reads(method string) bool { return method == http.MethodGet || method == http.MethodHead }

func (r *Route) usualScope() auth.Scope {
	switch {
	case r.Access == Admin:
		return auth.ScopeAdmin
	case reads(r.Method):
		return auth.ScopeRead
	}
	return auth.ScopeWrite
}
