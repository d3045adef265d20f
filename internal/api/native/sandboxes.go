package native

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"sandbar/client/wire"
	"sandbar/internal/api/netpolicy"
	"sandbar/internal/api/rest"
	"sandbar/internal/control"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

const profilesHeader = "X-Space-Egress-Profiles"

func (a *API) addSandboxes(r *rest.Router) {
	addAccepted(a, r, rest.Route{
		Method: http.MethodPost, Path: "/v1/sandboxes", ID: "createSandbox", Summary: "Create a sandbox", Tier: rest.Core,
		Params: []rest.Param{{Name: profilesHeader, Header: true, Doc: `Changes egress_profiles, as in "+pypi -npm".`}},
	}, a.createSandbox)
	rest.JSON(r, rest.Route{
		Method: http.MethodGet, Path: "/v1/sandboxes", ID: "listSandboxes", Summary: "List sandboxes, newest first",
		Tier: rest.Core, Params: rest.PageParams,
	}, a.listSandboxes)
	rest.JSON(r, rest.Route{Method: http.MethodGet, Path: sandboxPath, ID: "getSandbox", Summary: "Get a sandbox", Tier: rest.Core}, a.getSandbox)
	addAccepted(a, r, rest.Route{Method: http.MethodPatch, Path: sandboxPath, ID: "updateSandbox", Summary: "Change a sandbox's settings"}, a.updateSandbox)
}

func requestedShape(r wire.ResourcesRequest) sandbox.Shape {
	given := func(value *int) int {
		switch {
		case value == nil:
			return 0
		case *value == 0:
			return -1 // out of range, where zero would mean the default
		}
		return *value
	}
	return sandbox.Shape{VCPU: given(r.VCPU), MemoryMiB: given(r.MemoryMiB), DiskMiB: given(r.DiskMiB)}
}

func specOf(in *wire.CreateSandboxRequest) (spec control.Spec, err error) {
	network, err := networkSpec(in.NetworkPolicy, in.EgressProfiles)
	if err := cmp.Or(err, checkMetadataSize(in.Metadata)); err != nil {
		return spec, err
	}
	spec = control.Spec{
		Snapshot: in.SnapshotID, Name: in.Name, Env: in.Env, Metadata: sandbox.Metadata(in.Metadata), Shape: requestedShape(in.Resources),
		Network: network, DiscardMemory: in.DiscardMemory,
	}
	switch spec.Image, err = imageSpecOf(in); {
	case err != nil:
		return spec, err
	case in.Template == nil && in.SnapshotID == "" && spec.Image == nil:
		return spec, missingField("template")
	case !slices.Contains([]string{"", "fc", "firecracker"}, in.Runtime):
		return spec, sandbox.Invalid("runtime", "%s is not offered; use fc", in.Runtime)
	case len(in.VolumeMounts) > 0:
		return spec, sandbox.Invalid("volume_mounts", "volumes are not offered")
	case in.Template != nil:
		spec.Template = *in.Template
	}
	if in.MaxLifetime != nil {
		if spec.MaxLifetime, err = rest.Duration("max_lifetime", *in.MaxLifetime); err != nil {
			return spec, err
		}
	}
	spec.DiskSaves.Restart = in.OnHostLoss == wire.OnHostLossRestart
	if spec.DiskSaves.Interval, err = rest.DiskSaveInterval("disk_save_interval", in.DiskSaveInterval); err != nil {
		return spec, err
	}
	spec.Idle, err = idlePolicyOf(in)
	return spec, err
}

func checkMetadataSize(metadata wire.Metadata) error {
	for key, raw := range metadata {
		var text string
		if len(raw) > sandbox.MaxMetadataValueBytes && json.Unmarshal(raw, &text) == nil {
			if err := rest.CheckMetadataValue(key, text); err != nil {
				return err
			}
		}
	}
	return nil
}

// missingField is the schema's error for a field that it cannot itself require.
func missingField(field string) error {
	return rest.WithStatus(http.StatusUnprocessableEntity, sandbox.Invalid(field, "is required"))
}

func (a *API) createSandbox(c *rest.Call, in *wire.CreateSandboxRequest) (control.Accepted, error) {
	profiles, err := netpolicy.SelectProfiles(in.EgressProfiles, strings.Join(c.R.Header.Values(profilesHeader), " "))
	if err != nil {
		return control.Accepted{}, err
	}
	in.EgressProfiles = profiles
	spec, err := specOf(in)
	if err == nil && spec.Image == nil {
		err = a.resolveAlias(c, &spec)
	}
	if err != nil {
		return control.Accepted{}, err
	}
	return a.Control.Create(c.Context(), operationRequest(c, in), spec)
}

// resolveAlias finds the release behind "seed". The sandbox still shows the reference that was asked for.
func (a *API) resolveAlias(c *rest.Call, spec *control.Spec) error {
	meant, err := a.Control.Catalog.Unalias(c.Context(), c.Principal.Org, spec.Template)
	if err != nil || meant == spec.Template {
		return err
	}
	if spec.Resolved, err = a.Control.ResolveForCreate(c.Context(), c.Principal.Org, meant); err != nil {
		spec.Template = meant // Create then meets the same failure, and knows whether to replay or to record it
	}
	return nil
}

func (a *API) getSandbox(c *rest.Call, _ *rest.None) (*wire.Sandbox, error) {
	record, err := a.Control.Sandbox(c.Context(), c.Principal.Org, c.Param("sandbox_id"))
	if err != nil {
		return nil, err
	}
	seen, err := a.Control.Activity(c.Context(), record)
	return RenderSandbox(record, seen[record.ID]), err
}

func (a *API) listSandboxes(c *rest.Call, _ *rest.None) (*wire.Page[*wire.Sandbox], error) {
	paging, err := c.Paging()
	if err != nil {
		return nil, err
	}
	records, err := a.Control.Sandboxes(c.Context(), c.Principal.Org, windowOf(paging), nil)
	if err != nil {
		return nil, err
	}
	seen, err := a.Control.Activity(c.Context(), records...)
	return rest.NewPage(paging, records,
		func(record *sandbox.Sandbox) string { return record.ID },
		func(record *sandbox.Sandbox) *wire.Sandbox { return RenderSandbox(record, seen[record.ID]) }), err
}

// windowOf asks for one item more than a page, to learn whether there is another.
func windowOf(paging rest.Paging) store.Window {
	return store.Window{After: paging.After, Limit: paging.Limit + 1}
}

func checkMode(field, mode string, hasPolicy bool) error {
	switch {
	case mode == wire.ModeSet && !hasPolicy:
		return missingField(field + ".policy")
	case mode != wire.ModeSet && hasPolicy:
		return sandbox.Invalid(field+".policy", `needs the mode "set"`)
	}
	return nil
}

func changesOf(in *wire.UpdateSandboxRequest) (changes control.Changes, err error) {
	if *in == (wire.UpdateSandboxRequest{}) {
		return changes, sandbox.Invalid("body", "give one or more of metadata, resources, network_policy, auto_lifecycle, disk_save_interval and on_host_loss")
	}
	if in.OnHostLoss != "" {
		changes.Restart = new(in.OnHostLoss == wire.OnHostLossRestart)
	}
	if in.DiskSaveInterval != "" {
		interval, err := rest.DiskSaveInterval("disk_save_interval", in.DiskSaveInterval)
		if err != nil {
			return changes, err
		}
		changes.DiskSaveInterval = &interval
	}
	changes.Metadata = (*sandbox.Metadata)(in.Metadata)
	if in.Resources != nil {
		changes.Shape = new(requestedShape(*in.Resources))
	}
	if in.Metadata != nil {
		if err := checkMetadataSize(*in.Metadata); err != nil {
			return changes, err
		}
	}
	if network := in.NetworkPolicy; network != nil {
		spec, err := networkSpec(network.Policy, network.EgressProfiles)
		if err := cmp.Or(checkMode("network_policy", network.Mode, network.Policy != nil), err); err != nil {
			return changes, err
		}
		changes.NewNetwork = &spec
	}
	if idle := in.AutoLifecycle; idle != nil {
		if err := checkMode("auto_lifecycle", idle.Mode, idle.Policy != nil); err != nil {
			return changes, err
		}
		changes.SetIdle = true
		changes.Idle, err = compileIdlePolicy("auto_lifecycle.policy", idle.Policy)
	}
	return changes, err
}

func (a *API) updateSandbox(c *rest.Call, in *wire.UpdateSandboxRequest) (control.Accepted, error) {
	changes, err := changesOf(in)
	if err != nil {
		return control.Accepted{}, err
	}
	return a.Control.Update(c.Context(), operationRequest(c, in), c.Param("sandbox_id"), changes)
}
