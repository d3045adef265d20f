package native

import (
	"cmp"
	"strconv"
	"time"

	"sandbar/internal/api/rest"
	"sandbar/internal/control"
	"sandbar/internal/sandbox"
)

type buildContext struct {
	Present bool   `json:"present" doc:"If so, there is no need to upload."`
	URL     string `json:"url" doc:"Takes a tar, gzipped or not, by PUT with no credential, for an hour."`
}

func (a *API) createContext(c *rest.Call, _ *rest.None) (reply buildContext, err error) {
	reply.Present, reply.URL, err = a.Control.ContextUpload(c.Context(), c.Principal.Org, c.Param("hash"))
	return reply, err
}

type createBuildRequest struct {
	_      struct{}    `additionalProperties:"false"`
	Recipe buildRecipe `json:"recipe"`
	Tags   []string    `json:"publish_tags,omitempty" doc:"By default, latest."`
}

type buildInfo struct {
	ID          string             `json:"job_id"`
	Template    string             `json:"template_name"`
	State       sandbox.BuildState `json:"state" enum:"waiting,queued,running,succeeded,failed"`
	Tags        []string           `json:"publish_tags"`
	ContentHash *string            `json:"content_hash"`
	Error       *string            `json:"error"`
	ErrorCode   sandbox.Code       `json:"error_code,omitempty"`
	FailedStep  string             `json:"failed_step,omitempty" doc:"base, a step's number from 1, or finalize."`
	Output      []string           `json:"failed_output,omitempty" doc:"The last lines that the step wrote."`
	CreatedAt   time.Time          `json:"created_at"`
	EndedAt     *time.Time         `json:"ended_at"`
}

func renderBuild(build *sandbox.Build) *buildInfo {
	failure := cmp.Or(build.Failure, &sandbox.BuildFailure{})
	return &buildInfo{
		ID: build.ID, Template: build.Template, State: build.State, Tags: build.Tags, ContentHash: rest.OrNull(build.Digest),
		Error: rest.OrNull(failure.Message), ErrorCode: failure.Code, FailedStep: failure.Step, Output: failure.Output,
		CreatedAt: build.CreatedAt, EndedAt: rest.OrNull(build.EndedAt),
	}
}

func (a *API) createBuild(c *rest.Call, in *createBuildRequest) (*buildInfo, error) {
	recipe, err := in.Recipe.compile()
	if err != nil {
		return nil, err
	}
	if recipe.Network, err = a.Control.BuildNetwork(c.Context(), c.Principal.Org, networkSpec(in.Recipe.NetworkPolicy, in.Recipe.EgressProfiles)); err != nil {
		return nil, err
	}
	build, err := a.Control.CreateBuild(c.Context(), controlRequest(c, in), control.BuildSpec{
		Template: c.Param("name"), Tags: in.Tags, Description: in.Recipe.Metadata.Description, Shape: in.Recipe.Config.shape(), Recipe: &recipe,
	})
	if err != nil {
		return nil, err
	}
	return renderBuild(build), nil
}

func (a *API) listBuilds(c *rest.Call, _ *rest.None) (*rest.Page[*buildInfo], error) {
	paging, err := c.Paging()
	if err != nil {
		return nil, err
	}
	builds, err := a.Control.Builds(c.Context(), c.Principal.Org, c.R.URL.Query().Get("template"), windowOf(paging))
	return rest.NewPage(paging, builds, func(build *sandbox.Build) string { return build.ID }, renderBuild), err
}

func (a *API) findBuild(c *rest.Call) (*sandbox.Build, error) {
	build, err := a.Control.Build(c.Context(), c.Principal.Org, c.Param("job_id"))
	if err == nil && build.Template != c.Param("name") {
		return nil, sandbox.NotFound("build", build.ID)
	}
	return build, err
}

func (a *API) getBuild(c *rest.Call, _ *rest.None) (*buildInfo, error) {
	build, err := a.findBuild(c)
	if err != nil {
		return nil, err
	}
	return renderBuild(build), nil
}

func (a *API) cancelBuild(c *rest.Call, _ *rest.None) (*buildInfo, error) {
	build, err := a.findBuild(c)
	if err == nil {
		build, err = a.Control.CancelBuild(c.Context(), build.Org, build.ID)
	}
	if err != nil {
		return nil, err
	}
	return renderBuild(build), nil
}

type buildLogPage struct {
	Entries    []sandbox.LogEntry `json:"entries"`
	NextOffset int                `json:"next_offset"`
	Build      *buildInfo         `json:"build" doc:"The log is over once this has ended and there are no entries."`
}

func (a *API) getBuildLog(c *rest.Call, _ *rest.None) (*buildLogPage, error) {
	offset, err := strconv.Atoi(cmp.Or(c.R.URL.Query().Get("offset"), "0"))
	if err != nil {
		return nil, sandbox.Invalid("offset", "must be a whole number")
	}
	build, err := a.findBuild(c)
	if err != nil {
		return nil, err
	}
	entries, err := a.Control.BuildLog(c.Context(), build, offset, control.MaxLogLines)
	return &buildLogPage{append([]sandbox.LogEntry{}, entries...), offset + len(entries), renderBuild(build)}, err
}
