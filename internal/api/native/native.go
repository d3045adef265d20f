// Package native serves the native API. Its handlers parse, call the core and
// render; no rule lives here.
package native

import (
	"net/http"

	"sandbar/client/wire"
	"sandbar/internal/api/rest"
	"sandbar/internal/auth"
	"sandbar/internal/control"
	"sandbar/internal/control/catalog"
	"sandbar/internal/dataplane"
	"sandbar/internal/sandbox"
)

// API holds what the handlers call.
type API struct {
	Control *control.Service
	Auth    *auth.Service
	Data    *dataplane.Service
	// Tokens admits callers to ports who have no API key.
	Tokens dataplane.PortTokens
	// Ready, if set, says whether this process should get traffic.
	Ready func() bool
}

const sandboxPath = "/v1/sandboxes/{sandbox_id}"

// Router returns every route of the API.
func (a *API) Router() *rest.Router {
	r := rest.NewRouter(a.Auth)
	a.addDiscovery(r)
	a.addSandboxes(r)
	a.addActions(r)
	a.addOperations(r)
	a.addSnapshots(r)
	a.AddTemplates(r, func(route rest.Route) rest.Route { return route })
	a.addImages(r)
	a.addNetwork(r)
	a.addUsage(r)
	guestAPI{a.Data, a.Tokens}.addRoutes(r)
	return r
}

// controlRequest describes a keyed call to control. body is the parsed request, or nil.
func controlRequest(c *rest.Call, body any) control.Request {
	return control.Request{Org: c.Principal.Org, ID: c.RequestID, Key: c.Idempotency(body)}
}

// catalogRequest is controlRequest for the catalogue.
func catalogRequest(c *rest.Call, body any) catalog.Request {
	return catalog.Request{Org: c.Principal.Org, ID: c.RequestID, Key: c.Idempotency(body)}
}

func (a *API) addDiscovery(r *rest.Router) {
	publish := func(path string, access rest.Access, tiers ...rest.Tier) {
		rest.Publish(r, rest.Route{Path: path, Access: access}, rest.Document{Title: "Sandbar", Version: "1", Root: "/v1", Tiers: tiers})
	}
	publish("/openapi-m1.json", rest.Public, rest.Core)
	publish("/openapi.json", rest.Public, rest.Core, rest.Incubating)
	publish("/openapi-full.json", rest.Tenant, rest.Core, rest.Incubating, rest.Extended)

	// Every key that can use the data plane has the scope "read", which this route needs.
	rest.JSON(r, rest.Route{Method: http.MethodGet, Path: "/v1/endpoints", ID: "getEndpoints", Summary: "Get the data plane's address"},
		func(*rest.Call, *rest.None) (wire.Endpoints, error) {
			return wire.Endpoints{DataPlaneURL: a.Data.DataURL()}, nil
		})
	rest.JSON(r, rest.Route{Method: http.MethodGet, Path: "/healthz", Access: rest.Public, Tier: rest.Unlisted},
		func(*rest.Call, *rest.None) (wire.Health, error) { return wire.Health{Status: "ok"}, nil })
	rest.JSON(r, rest.Route{Method: http.MethodGet, Path: "/readyz", Access: rest.Public, Tier: rest.Unlisted},
		func(*rest.Call, *rest.None) (wire.Health, error) {
			if a.Ready != nil && !a.Ready() {
				return wire.Health{}, sandbox.Errorf(sandbox.CodeUnavailable, "this host does not hold its lease")
			}
			return wire.Health{Status: "ok"}, nil
		})
}
