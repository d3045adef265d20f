package api_test

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"sandbar/internal/api"
	"sandbar/internal/api/e2b"
	"sandbar/internal/api/rest"
	"sandbar/internal/auth"
	"sandbar/internal/dataplane"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

// openRoutes need no credential. A route that is not listed here must refuse.
var openRoutes = []string{"/healthz", "/readyz", "/openapi.json", "/openapi-m1.json"}

// anyBody and anyQuery pass the checks of every route that names a resource, so
// that what refuses a foreign key is the check of ownership.
const (
	anyBody = `{"command": ["true"], "path": "/a", "old_path": "/a", "new_path": "/b", "length": 1, "signal": 1, "count": 1,
		"data_base64": "YQ==", "entries": [{"path": "/a", "data_base64": "YQ=="}], "port": 80, "protocol": "http", "timeout": "1m",
		"snapshot_name": "a", "release": "latest", "metadata": {}, "window_seconds": 1}`
	anyE2BBody = `{"timeout": 60, "value": "a"}`
	anyQuery   = "?path=/a"
)

// ownBodies replace anyBody, by the route's id.
var ownBodies = map[string]string{
	"createProtocolSession": `{"port": 80, "protocol": "cdp"}`,
}

// ownNames are the routes whose wildcard names something new, of the caller's own.
var ownNames = []string{"createBuildContext", "createTemplateBuild", "e2b.getUploadURL"}

// belongings are one of each thing that a tenant can own, by the name of its wildcard.
type belongings map[string]string

func (s *service) newBelongings(owner tenant) (_ belongings, attachToken string) {
	box := s.newSandbox(owner.org, false)
	path := "/v1/sandboxes/" + box
	checkpoint := s.do(owner.key, "POST", path+":checkpoint", "{}").expect(202)
	s.do(owner.key, "POST", path+":wake", "").expect(202)
	session := s.do(owner.key, "POST", path+"/commands", `{"command": ["true"]}`).expect(201)
	reference, build := sandbox.NewID(""), sandbox.NewID(sandbox.BuildPrefix)
	image := sandbox.Image{Owner: owner.org}.Seal()
	converted := "ghcr.io/" + reference + ":latest"
	s.check(s.Control.Store.Update(s.t.Context(), func(tx *store.Tx) error {
		store.CredentialReferences.Put(tx, &store.CredentialReference{ID: reference, Org: owner.org})
		for _, name := range []string{"of-" + reference, sandbox.ImageTemplate(converted)} {
			store.Templates.Put(tx, &sandbox.Template{Org: owner.org, Name: name, Tags: map[string]string{"latest": image.Digest}})
			store.Releases.Put(tx, &sandbox.Release{Template: name, Image: image})
		}
		store.Builds.Put(tx, &sandbox.Build{ID: build, Org: owner.org, Template: "of-" + reference, State: sandbox.BuildWaiting})
		return nil
	}))
	secret, err := s.Control.Orgs.CreateSecret(s.t.Context(), owner.org, "of-"+reference, "value", nil)
	s.check(err)
	return belongings{
		"id": sandbox.ShortID(box), "secret": secret.ID, "name...": checkpoint.text("snapshot_id"),
		"sandbox_id": box, "operation_id": checkpoint.text("operation_id"), "snapshot_id": checkpoint.text("snapshot_id"),
		"session_id": session.text("session_id"), "process_id": session.text("process_id"), "port": "80",
		"credential_reference_id": reference, "name": "of-" + reference, "org_id": owner.org, "key_id": owner.keyID,
		"job_id": build, "build": strings.TrimPrefix(build, sandbox.BuildPrefix), "template": "of-" + reference,
		"hash": strings.Repeat("a", 64), "release": "latest", "tag": "latest", "reference...": converted,
	}, session.text("attach", "token")
}

var wildcard = regexp.MustCompile(`\{\w+(\.\.\.)?\}`)

// request fills in a route, and says whether it then names something of the owner's.
func (b belongings) request(route rest.Route, key string) (_ *http.Request, owned bool) {
	path := wildcard.ReplaceAllStringFunc(route.Path, func(name string) string {
		if value, ok := b[strings.Trim(name, "{}")]; ok {
			owned = true
			return value
		}
		return sandbox.NewID("")
	})
	if route.Path == "/{path...}" { // E2B's last resort is reached only below its own roots
		path = "/sandboxes/a/b" + path
	}
	body := anyBody
	if strings.HasPrefix(route.ID, "e2b.") {
		body = anyE2BBody
	}
	body = cmp.Or(ownBodies[route.ID], body)
	return newRequest(key, strings.Replace(route.Method, rest.AnyMethod, "GET", 1), path+anyQuery, body), owned
}

func TestEveryRouteRefusesWrongCredentials(t *testing.T) {
	s := newService(t, 0)
	s.newTemplate(sandbox.BuiltinOrg, sandbox.BaseTemplate)
	owner, stranger := s.newTenant(), s.newTenant()
	things, _ := s.newBelongings(owner)
	_, strangersToken := s.newBelongings(stranger)
	revoked, expired := s.newKey(owner.org, ""), s.newKey(owner.org, `{"expires_in": "0.001s"}`)
	s.do(revoked.key, "GET", "/v1/usage", "").expect(200)
	orphan := s.do(revoked.key, "POST", "/v1/sandboxes/"+things["sandbox_id"]+"/commands", `{"command": ["true"]}`).expect(201)
	s.revoke(revoked)
	formerAdmin := s.admin("POST", "/admin-keys", "").expect(201)
	s.admin("DELETE", "/admin-keys/"+formerAdmin.text("id"), "").expect(204)
	lacking := map[auth.Scope]string{
		auth.ScopeRead:  s.newKey(owner.org, `{"scopes": ["audit"]}`).key,
		auth.ScopeWrite: s.newKey(owner.org, `{"scopes": ["read", "exec", "audit"]}`).key,
		auth.ScopeExec:  s.newKey(owner.org, `{"scopes": ["read", "write", "audit"]}`).key,
		auth.ScopeAudit: s.newKey(owner.org, `{"scopes": ["read", "write", "exec"]}`).key,
		auth.ScopeAdmin: owner.key,
	}
	time.Sleep(time.Millisecond)

	for _, route := range append(api.Routes(s.Config), e2b.New(s.Control, s.Auth, s.Data).Routes()...) {
		refuses := func(things belongings, what, key string, want int) {
			request, _ := things.request(route, key)
			if got := s.send(request); got.Code != want {
				t.Errorf("%s %s with %s = %d %s; want %d", route.Method, route.Path, what, got.Code, got.Body, want)
			}
		}
		switch {
		case slices.Contains(openRoutes, route.Path), route.Path == dataplane.PeerStreamPath:
		case route.Access == rest.SessionToken:
			if route.ID != "attachSession" { // its token may come in the first frame
				refuses(things, "no token", "", 401)
			}
			refuses(things, "the owner's API key", owner.key, 401)
			refuses(things, "a foreign token", strangersToken, 401)
			refuses(belongings{"session_id": orphan.text("session_id")}, "a revoked key's token", orphan.text("attach", "token"), 401)
		default:
			refuses(things, "no key", "", 401)
			refuses(things, "a revoked key", revoked.key, 401)
			refuses(things, "an expired key", expired.key, 401)
			refuses(things, "a revoked administrator's key", formerAdmin.text("key"), 401)
			refuses(things, fmt.Sprint("a key that lacks the scope ", route.Scope), lacking[route.Scope], 403)
			if route.Access == rest.Admin {
				continue
			}
			refuses(things, "an administrator's key", s.adminKey, 403)
			if slices.Contains(ownNames, route.ID) {
				continue
			}
			if _, owned := things.request(route, ""); owned {
				refuses(things, "a foreign key", stranger.key, 404)
			} else if strings.Contains(strings.ReplaceAll(route.Path, "{path...}", ""), "{") {
				t.Errorf("%s %s names a kind of thing that newBelongings lacks", route.Method, route.Path)
			} else if request, _ := things.request(route, stranger.key); route.Method == http.MethodGet {
				if body := s.send(request).Body.String(); strings.Contains(body, owner.org) || strings.Contains(body, things["sandbox_id"]) {
					t.Errorf("%s shows a stranger %s", route.Path, body)
				}
			}
		}
	}

	// The refusals were not for want of the things, which are all still there.
	for _, path := range []string{
		"/v1/sandboxes/{sandbox_id}/sessions/{session_id}", "/v1/operations/{operation_id}", "/v1/snapshots/{snapshot_id}",
		"/v1/templates/{name}/releases/{release}", "/v1/templates/{name}/builds/{job_id}", "/v1/images/{reference...}",
	} {
		request, _ := things.request(rest.Route{Method: "GET", Path: path}, owner.key)
		s.send(request).expect(200)
	}
}

func TestPrivatePortsRefuseWrongCredentials(t *testing.T) {
	s := newService(t, 0)
	owner := s.newTenant()
	maker, box := s.newKey(owner.org, ""), s.newSandbox(owner.org, false)
	origin := s.Data.PortURL(dataplane.PortHost{Sandbox: box, Port: 80})
	link := s.do(maker.key, "POST", "/v1/sandboxes/"+box+"/ports/80/link", "").expect(200).text("url")
	cookie, _, _ := strings.Cut(s.do("", "GET", link, "").expect(303).Header().Get("Set-Cookie"), ";")
	browse := func() reply {
		request := newRequest("", "GET", origin, "")
		request.Header.Set("Cookie", cookie)
		return s.send(request)
	}
	// Whoever is admitted learns that the sandbox is not running.
	browse().expect(409)
	s.do(maker.key, "GET", origin, "").expect(409)
	s.revoke(maker)
	browse().expect(401)
	s.do("", "GET", link, "").expect(401)
	for key, want := range map[string]int{
		"": 401, maker.key: 401, s.adminKey: 401, s.newTenant().key: 404, s.newKey(owner.org, `{"scopes": ["write"]}`).key: 403,
	} {
		s.do(key, "GET", origin, "").expect(want)
	}
}
