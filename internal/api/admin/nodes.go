package admin

import (
	"cmp"
	"net/http"
	"time"

	"sandbar/client/wire"
	"sandbar/internal/api/native"
	"sandbar/internal/api/rest"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

const nodePath = "/nodes/{node_id}"

func (a *API) addNodes(r *rest.Router) {
	rest.JSON(r, listRoute("/nodes", "listNodes", "List hosts"), a.listNodes)
	rest.JSON(r, route(http.MethodGet, nodePath, "getNode", "Get a host"), a.getNode)
	rest.JSON(r, route(http.MethodGet, nodePath+"/health", "getNodeHealth", "Say whether a host holds its lease"),
		func(c *rest.Call, in *rest.None) (*wire.NodeHealth, error) {
			view, err := a.getNode(c, in)
			if err != nil {
				return nil, err
			}
			return &view.NodeHealth, nil
		})
	rest.JSON(r, listRoute(nodePath+"/sandboxes", "listNodeSandboxes", "List a host's sandboxes, newest first"), a.listNodeSandboxes)
	rest.JSON(r, route(http.MethodPost, nodePath+":cordon", "cordonNode", "Keep new sandboxes off a host"), a.cordon(true))
	rest.JSON(r, route(http.MethodPost, nodePath+":uncordon", "uncordonNode", "Let new sandboxes on a host again"), a.cordon(false))
	drain := route(http.MethodPost, nodePath+":drain", "drainNode", "Cordon a host and move its sandboxes away")
	drain.OptionalBody = true
	rest.JSON(r, drain, func(c *rest.Call, in *wire.DrainRequest) (*wire.Node, error) {
		return a.drain(c, cmp.Or(sandbox.DrainMode(in.Mode), sandbox.DrainGentle))
	})
	rest.JSON(r, route(http.MethodPost, nodePath+":undrain", "undrainNode", "Stop moving a host's sandboxes, and leave it cordoned"),
		func(c *rest.Call, _ *rest.None) (*wire.Node, error) { return a.drain(c, "") })
}

func (a *API) drain(c *rest.Call, mode sandbox.DrainMode) (*wire.Node, error) {
	host, err := a.Control.Drain(c.Context(), c.Param("node_id"), mode)
	if err != nil {
		return nil, err
	}
	return renderNode(host), nil
}

func renderNode(host *sandbox.Host) *wire.Node {
	health := wire.NodeHealth{ID: host.ID, State: "ready", Healthy: host.Alive(time.Now()), LeaseUntil: host.LeaseUntil}
	switch {
	case !health.Healthy:
		health.State = "lost"
	case host.Closing:
		health.State = "closing"
	case host.Drain != "" && host.Sandboxes > 0:
		health.State = "draining"
	case host.Drain != "":
		health.State = "drained"
	case host.Quarantine != "":
		health.State = "quarantined"
	case host.Cordoned:
		health.State = "cordoned"
	case host.DiskPressure:
		health.State = "disk_pressure"
	}
	view := &wire.Node{
		NodeHealth: health, URL: host.URL, Cordoned: host.Cordoned, Capacity: wire.Resources(host.Capacity), Reserved: wire.Resources(host.Reserved),
		Sandboxes: host.Sandboxes, StartedAt: host.StartedAt, InstanceID: host.InstanceID, Quarantine: host.Quarantine,
	}
	for _, kind := range host.Compat {
		view.Restores = append(view.Restores, wire.Compat(kind))
	}
	view.SavesBehind = host.SavesBehind
	for _, vm := range host.Stuck {
		view.Stuck = append(view.Stuck, wire.StuckVM(vm))
	}
	return view
}

func (a *API) listNodes(c *rest.Call, _ *rest.None) (*wire.Page[*wire.Node], error) {
	paging, err := c.Paging()
	if err != nil {
		return nil, err
	}
	hosts, err := a.Control.Hosts(c.Context())
	return rest.PageOf(paging, hosts, func(host *sandbox.Host) string { return host.ID }, renderNode), err
}

func (a *API) getNode(c *rest.Call, _ *rest.None) (*wire.Node, error) {
	host, err := a.Control.Host(c.Context(), c.Param("node_id"))
	if err != nil {
		return nil, err
	}
	return renderNode(host), nil
}

func (a *API) cordon(cordoned bool) func(*rest.Call, *rest.None) (*wire.Node, error) {
	return func(c *rest.Call, _ *rest.None) (*wire.Node, error) {
		host, err := a.Control.Cordon(c.Context(), c.Param("node_id"), cordoned)
		if err != nil {
			return nil, err
		}
		return renderNode(host), nil
	}
}

func (a *API) listNodeSandboxes(c *rest.Call, _ *rest.None) (*wire.Page[wire.NodeSandbox], error) {
	paging, err := c.Paging()
	if err != nil {
		return nil, err
	}
	host, err := a.Control.Host(c.Context(), c.Param("node_id"))
	if err != nil {
		return nil, err
	}
	records, err := a.Control.SandboxesOn(c.Context(), host.ID, store.Window{After: paging.After, Limit: paging.Limit + 1})
	if err != nil {
		return nil, err
	}
	seen, err := a.Control.Activity(c.Context(), records...)
	return rest.NewPage(paging, records,
		func(record *sandbox.Sandbox) string { return record.ID },
		func(record *sandbox.Sandbox) wire.NodeSandbox {
			return wire.NodeSandbox{Sandbox: *native.RenderSandbox(record, seen[record.ID]), OrgID: record.Org}
		}), err
}
