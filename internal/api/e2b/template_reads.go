package e2b

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/google/uuid"

	"sandbar/internal/api/e2b/envd"
	"sandbar/internal/api/rest"
	"sandbar/internal/control/catalog"
	"sandbar/internal/sandbox"
)

// maxUnpaged is the page of the lists that E2B does not page. Their clients read only the first.
const maxUnpaged = 1000

func (a *API) addTemplateReads() {
	add(a, rest.Route{Method: http.MethodGet, Path: "/v2/templates", ID: "listTemplates"}, func(c *rest.Call, _ *rest.None) ([]listedTemplate, error) {
		return a.listTemplates(c, c.Principal.Org, maxPage)
	})
	add(a, rest.Route{Method: http.MethodGet, Path: "/templates", ID: "listTemplatesV1"}, func(c *rest.Call, _ *rest.None) ([]listedTemplate, error) {
		return a.listTemplates(c, c.Principal.Org, maxUnpaged)
	})
	add(a, rest.Route{Method: http.MethodGet, Path: "/default-templates", ID: "listDefaultTemplates"}, func(c *rest.Call, _ *rest.None) ([]listedTemplate, error) {
		return a.listTemplates(c, sandbox.BuiltinOrg, maxUnpaged)
	})
	add(a, rest.Route{Method: http.MethodGet, Path: "/v2/templates/{template}", ID: "getTemplate"}, a.getTemplate)
	add(a, rest.Route{Method: http.MethodGet, Path: "/templates/{template}", ID: "getTemplateV1"}, a.getTemplateWithBuilds)
	add(a, rest.Route{Method: http.MethodGet, Path: "/templates/{template}/builds", ID: "listBuilds"}, a.listBuilds)
}

// templateFacts are in every view of a template.
type templateFacts struct {
	TemplateID  string    `json:"templateID"`
	Names       []string  `json:"names"`
	Public      bool      `json:"public"`
	IsDefault   bool      `json:"isDefault"`
	Description string    `json:"description,omitempty"`
	CreatedAt   time.Time `json:"createdAt"`
	UpdatedAt   time.Time `json:"updatedAt"`
	BuildCount  int       `json:"buildCount"`
	BuildStatus string    `json:"buildStatus"`
	// Sandbar does not record these three. The Python SDK needs them, if only as null.
	CreatedBy     *struct{}  `json:"createdBy"`
	LastSpawnedAt *time.Time `json:"lastSpawnedAt"`
	SpawnCount    int        `json:"spawnCount"`
}

func renderFacts(history *catalog.History) templateFacts {
	builtin := history.Org == sandbox.BuiltinOrg
	return templateFacts{
		TemplateID: history.Name, Names: []string{history.Name}, Public: builtin, IsDefault: builtin, Description: history.Description,
		CreatedAt: history.CreatedAt, UpdatedAt: history.UpdatedAt, BuildCount: len(history.Builds), BuildStatus: buildStatuses[stateOfDefault(history)],
	}
}

// stateOfDefault is that of the newest build that has the default tag or wanted it.
// If there is none, it is that of the newest of all.
func stateOfDefault(history *catalog.History) sandbox.BuildState {
	for _, build := range history.Builds {
		wanted := build.State != sandbox.BuildSucceeded && slices.Contains(build.Tags, sandbox.DefaultTag)
		if wanted || build == history.Tagged[sandbox.DefaultTag] {
			return build.State
		}
	}
	if len(history.Builds) == 0 {
		return sandbox.BuildWaiting
	}
	return history.Builds[0].State
}

// buildFacts say what a build's sandboxes are like.
type buildFacts struct {
	BuildID     string `json:"buildID"`
	CPUCount    int    `json:"cpuCount"`
	MemoryMB    int    `json:"memoryMB"`
	DiskSizeMB  int    `json:"diskSizeMB"`
	EnvdVersion string `json:"envdVersion"`
}

func (a *API) renderBuildFacts(build *sandbox.Build) buildFacts {
	shape := build.Shape.Or(a.control.Settings.DefaultShape())
	return buildFacts{buildUUID(build.ID), shape.VCPU, shape.MemoryMiB, shape.DiskMiB, envd.Version}
}

type listedTemplate struct {
	templateFacts
	buildFacts
	Aliases []string `json:"aliases"`
}

// renderTemplate shows the default build, or else the newest that is ready.
func (a *API) renderTemplate(history *catalog.History) listedTemplate {
	shown := &sandbox.Build{ID: uuid.Nil.String()}
	if i := slices.IndexFunc(history.Builds, func(build *sandbox.Build) bool { return build.State == sandbox.BuildSucceeded }); i >= 0 {
		shown = cmp.Or(history.Tagged[sandbox.DefaultTag], history.Builds[i])
	}
	return listedTemplate{renderFacts(history), a.renderBuildFacts(shown), []string{history.Name}}
}

func (a *API) listTemplates(c *rest.Call, owner string, pageSize int) ([]listedTemplate, error) {
	window, err := windowUpTo(pageSize, c)
	if err != nil {
		return nil, err
	}
	histories, err := a.control.Catalog.Histories(c.Context(), owner, window)
	if err != nil {
		return nil, err
	}
	return page(c, window, histories, func(history *catalog.History) string { return history.Name }, a.renderTemplate), nil
}

type listedBuild struct {
	buildFacts
	Status     string    `json:"status"`
	CreatedAt  time.Time `json:"createdAt"`
	UpdatedAt  time.Time `json:"updatedAt"`
	FinishedAt time.Time `json:"finishedAt,omitzero"`
	// Tags are those that point at it now.
	Tags []string `json:"tags"`
}

func (a *API) renderBuild(history *catalog.History, build *sandbox.Build) listedBuild {
	return listedBuild{
		buildFacts: a.renderBuildFacts(build), Status: buildStatuses[build.State], Tags: tagsOf(history, build),
		CreatedAt: build.CreatedAt, UpdatedAt: cmp.Or(build.EndedAt, build.CreatedAt), FinishedAt: build.EndedAt,
	}
}

func tagsOf(history *catalog.History, build *sandbox.Build) []string {
	tags := []string{}
	for tag, tagged := range history.Tagged {
		if tagged == build {
			tags = append(tags, e2bTag(tag))
		}
	}
	slices.Sort(tags)
	return tags
}

type templateDetail struct {
	templateFacts
	DefaultBuild *listedBuild `json:"defaultBuild,omitempty"`
}

func (a *API) getTemplate(c *rest.Call, _ *rest.None) (*templateDetail, error) {
	history, err := a.control.Catalog.History(c.Context(), c.Principal.Org, c.Param("template"))
	if err != nil {
		return nil, err
	}
	view := &templateDetail{templateFacts: renderFacts(history)}
	if build := history.Tagged[sandbox.DefaultTag]; build != nil {
		view.DefaultBuild = new(a.renderBuild(history, build))
	}
	return view, nil
}

type templateWithBuilds struct {
	listedTemplate
	Builds []listedBuild `json:"builds"`
}

func (a *API) getTemplateWithBuilds(c *rest.Call, _ *rest.None) (*templateWithBuilds, error) {
	history, err := a.control.Catalog.History(c.Context(), c.Principal.Org, c.Param("template"))
	if err != nil {
		return nil, err
	}
	builds, err := a.pageOfBuilds(c, history)
	return &templateWithBuilds{a.renderTemplate(history), builds}, err
}

func (a *API) listBuilds(c *rest.Call, _ *rest.None) ([]listedBuild, error) {
	history, err := a.control.Catalog.History(c.Context(), c.Principal.Org, c.Param("template"))
	if err != nil {
		return nil, err
	}
	return a.pageOfBuilds(c, history)
}

func (a *API) pageOfBuilds(c *rest.Call, history *catalog.History) ([]listedBuild, error) {
	window, err := windowOf(c)
	if err != nil {
		return nil, err
	}
	statuses, tags := commaList(c.R.URL.Query(), "statuses"), commaList(c.R.URL.Query(), "tags")
	for _, status := range statuses {
		if !slices.Contains(slices.Collect(maps.Values(buildStatuses)), status) {
			return nil, sandbox.Invalid("statuses", "%.32q is not waiting, building, ready or error", status)
		}
	}
	// It sorts as text in the order of History.Builds.
	position := func(build *sandbox.Build) string {
		return fmt.Sprintf("%020d %s", build.CreatedAt.UnixNano(), build.ID)
	}
	builds := slices.DeleteFunc(slices.Clone(history.Builds), func(build *sandbox.Build) bool {
		return window.After != "" && position(build) >= window.After ||
			len(statuses) > 0 && !slices.Contains(statuses, buildStatuses[build.State]) ||
			len(tags) > 0 && !slices.ContainsFunc(tags, func(tag string) bool { return history.Tagged[coreTag(tag)] == build })
	})
	return page(c, window, builds, position, func(build *sandbox.Build) listedBuild { return a.renderBuild(history, build) }), nil
}
