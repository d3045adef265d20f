package native

import (
	"cmp"
	"strconv"

	"sandbar/client/wire"
	"sandbar/internal/api/rest"
	"sandbar/internal/control/catalog"
	"sandbar/internal/sandbox"
)

func (a *API) createContext(c *rest.Call, _ *rest.None) (reply wire.BuildContext, err error) {
	reply.Present, reply.URL, err = a.Control.Catalog.ContextUpload(c.Context(), c.Principal.Org, c.Param("hash"))
	return reply, err
}

func renderBuild(build *sandbox.Build) *wire.BuildInfo {
	failure := cmp.Or(build.Failure, &sandbox.BuildFailure{})
	view := &wire.BuildInfo{
		ID: build.ID, Template: build.Template, State: string(build.State), Tags: build.Tags, ContentHash: wire.OrNil(build.Digest),
		Error: wire.OrNil(failure.Message), ErrorCode: string(failure.Code), FailedStep: failure.Step, Output: failure.Output,
		CreatedAt: build.CreatedAt, EndedAt: wire.OrNil(build.EndedAt),
	}
	if build.Converts() {
		view.Image = build.Description
	}
	return view
}

func (a *API) createBuild(c *rest.Call, in *wire.CreateBuildRequest) (*wire.BuildInfo, error) {
	recipe, err := compileRecipe(&in.Recipe)
	if err != nil {
		return nil, err
	}
	network, err := networkSpec(in.Recipe.NetworkPolicy, in.Recipe.EgressProfiles)
	if err == nil {
		recipe.Network, err = a.Control.Orgs.Network(c.Context(), c.Principal.Org, network, nil)
	}
	if err != nil {
		return nil, err
	}
	build, err := a.Control.Catalog.CreateBuild(c.Context(), catalogRequest(c, in), catalog.BuildSpec{
		Template: c.Param("name"), Tags: in.Tags, Description: in.Recipe.Metadata.Description, Shape: buildShape(in.Recipe.Config), Recipe: &recipe,
	})
	if err != nil {
		return nil, err
	}
	return renderBuild(build), nil
}

func (a *API) listBuilds(c *rest.Call, _ *rest.None) (*wire.Page[*wire.BuildInfo], error) {
	paging, err := c.Paging()
	if err != nil {
		return nil, err
	}
	builds, err := a.Control.Catalog.Builds(c.Context(), c.Principal.Org, c.R.URL.Query().Get("template"), windowOf(paging))
	return rest.NewPage(paging, builds, func(build *sandbox.Build) string { return build.ID }, renderBuild), err
}

func (a *API) findBuild(c *rest.Call) (*sandbox.Build, error) {
	build, err := a.Control.Catalog.Build(c.Context(), c.Principal.Org, c.Param("job_id"))
	if err == nil && build.Template != c.Param("name") {
		return nil, sandbox.NotFound("build", build.ID)
	}
	return build, err
}

func (a *API) getBuild(c *rest.Call, _ *rest.None) (*wire.BuildInfo, error) {
	build, err := a.findBuild(c)
	if err != nil {
		return nil, err
	}
	return renderBuild(build), nil
}

func (a *API) cancelBuild(c *rest.Call, _ *rest.None) (*wire.BuildInfo, error) {
	build, err := a.findBuild(c)
	if err == nil {
		build, err = a.Control.Catalog.CancelBuild(c.Context(), build.Org, build.ID)
	}
	if err != nil {
		return nil, err
	}
	return renderBuild(build), nil
}

func (a *API) getBuildLog(c *rest.Call, _ *rest.None) (*wire.BuildLogPage, error) {
	offset, err := strconv.Atoi(cmp.Or(c.R.URL.Query().Get("offset"), "0"))
	if err != nil {
		return nil, sandbox.Invalid("offset", "must be a whole number")
	}
	build, err := a.findBuild(c)
	if err != nil {
		return nil, err
	}
	entries, err := a.Control.Catalog.BuildLog(c.Context(), build, offset, catalog.MaxLogLines)
	return &wire.BuildLogPage{Entries: rest.List(entries, renderLogEntry), NextOffset: offset + len(entries), Build: renderBuild(build)}, err
}

func renderLogEntry(entry sandbox.LogEntry) wire.LogEntry {
	return wire.LogEntry{At: entry.At, Level: string(entry.Level), Step: entry.Step, Message: entry.Message}
}
