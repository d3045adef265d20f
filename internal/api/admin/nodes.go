package admin

import (
	"cmp"
	"net/http"
	"time"

	"sandbar/internal/api/native"
	"sandbar/internal/api/rest"
	"sandbar/internal/control"
	"sandbar/internal/sandbox"
)

const nodePath = "/nodes/{node_id}"

func (a *API) addNodes(r *rest.Router) {
	rest.JSON(r, listRoute("/nodes", "listNodes", "List hosts"), a.listNodes)
	rest.JSON(r, route(http.MethodGet, nodePath, "getNode", "Get a host"), a.getNode)
	rest.JSON(r, route(http.MethodGet, nodePath+"/health", "getNodeHealth", "Say whether a host holds its lease"),
		func(c *rest.Call, in *rest.None) (*NodeHealth, error) {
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
	rest.JSON(r, drain, func(c *rest.Call, in *drainRequest) (*node, error) {
		return a.drain(c, cmp.Or(in.Mode, sandbox.DrainGentle))
	})
	rest.JSON(r, route(http.MethodPost, nodePath+":undrain", "undrainNode", "Stop moving a host's sandboxes, and leave it cordoned"),
		func(c *rest.Call, _ *rest.None) (*node, error) { return a.drain(c, "") })
}

type drainRequest struct {
	Mode sandbox.DrainMode `json:"mode,omitempty" enum:"gentle,forced" doc:"What no other host has room for is left running (gentle, the default) or suspended (forced)."`
}

func (a *API) drain(c *rest.Call, mode sandbox.DrainMode) (*node, error) {
	host, err := a.Control.Drain(c.Context(), c.Param("node_id"), mode)
	if err != nil {
		return nil, err
	}
	return renderNode(host), nil
}

// NodeHealth is a host's standing in the fleet.
type NodeHealth struct {
	ID         string    `json:"id"`
	State      string    `json:"state" doc:"ready, cordoned, draining, drained, quarantined, disk_pressure, closing or lost."`
	Healthy    bool      `json:"healthy"`
	LeaseUntil time.Time `json:"lease_until"`
}

type node struct {
	NodeHealth
	URL       string            `json:"url"`
	Cordoned  bool              `json:"cordoned"`
	Restores  []sandbox.Compat  `json:"restores" doc:"The kinds of memory snapshot that it can restore. It makes the first."`
	Capacity  sandbox.Resources `json:"capacity"`
	Reserved  sandbox.Resources `json:"reserved"`
	Sandboxes int               `json:"sandboxes"`
	StartedAt time.Time         `json:"started_at"`

	InstanceID string            `json:"instance_id,omitempty" doc:"The EC2 instance that it runs on."`
	Quarantine string            `json:"quarantine,omitempty" doc:"The failure that made the host stop taking sandboxes."`
	Stuck      []sandbox.StuckVM `json:"quarantined_vms,omitempty" doc:"VMs that could not be cleaned up."`
}

func renderNode(host *sandbox.Host) *node {
	health := NodeHealth{host.ID, "ready", host.Alive(time.Now()), host.LeaseUntil}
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
	return &node{health, host.URL, host.Cordoned, host.Compat, host.Capacity, host.Reserved, host.Sandboxes, host.StartedAt, host.InstanceID, host.Quarantine, host.Stuck}
}

func (a *API) listNodes(c *rest.Call, _ *rest.None) (*rest.Page[*node], error) {
	paging, err := c.Paging()
	if err != nil {
		return nil, err
	}
	hosts, err := a.Control.Hosts(c.Context())
	return rest.PageOf(paging, hosts, func(host *sandbox.Host) string { return host.ID }, renderNode), err
}

func (a *API) getNode(c *rest.Call, _ *rest.None) (*node, error) {
	host, err := a.Control.Host(c.Context(), c.Param("node_id"))
	if err != nil {
		return nil, err
	}
	return renderNode(host), nil
}

func (a *API) cordon(cordoned bool) func(*rest.Call, *rest.None) (*node, error) {
	return func(c *rest.Call, _ *rest.None) (*node, error) {
		host, err := a.Control.Cordon(c.Context(), c.Param("node_id"), cordoned)
		if err != nil {
			return nil, err
		}
		return renderNode(host), nil
	}
}

type nodeSandbox struct {
	native.Sandbox
	OrgID string `json:"org_id"`
}

func (a *API) listNodeSandboxes(c *rest.Call, _ *rest.None) (*rest.Page[nodeSandbox], error) {
	paging, err := c.Paging()
	if err != nil {
		return nil, err
	}
	host, err := a.Control.Host(c.Context(), c.Param("node_id"))
	if err != nil {
		return nil, err
	}
	records, err := a.Control.SandboxesOn(c.Context(), host.ID, control.Window{After: paging.After, Limit: paging.Limit + 1})
	if err != nil {
		return nil, err
	}
	seen, err := a.Control.Activity(c.Context(), records...)
	return rest.NewPage(paging, records,
		func(record *sandbox.Sandbox) string { return record.ID },
		func(record *sandbox.Sandbox) nodeSandbox {
			return nodeSandbox{*native.RenderSandbox(record, seen[record.ID]), record.Org}
		}), err
}
