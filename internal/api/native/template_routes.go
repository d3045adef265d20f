package native

import (
	"net/http"
	"strings"

	"sandbar/client/wire"
	"sandbar/internal/api/rest"
	"sandbar/internal/control/catalog"
	"sandbar/internal/sandbox"
)

// AddTemplates adds the routes of templates and their builds, each as adapt
// changes it. The operator API serves the same ones.
func (a *API) AddTemplates(r *rest.Router, adapt func(rest.Route) rest.Route) {
	const (
		template = "/v1/templates/{name}"
		build    = template + "/builds/{job_id}"
		release  = template + "/releases/{release}"
		tag      = template + "/tags/{tag}"
	)
	route := func(method, path string, status int, id, summary string, params ...rest.Param) rest.Route {
		return adapt(rest.Route{Method: method, Path: path, Status: status, ID: id, Summary: summary, Params: params})
	}
	rest.JSON(r, route(http.MethodGet, "/v1/templates", 0, "listTemplates", "List templates, by name",
		append([]rest.Param{{Name: "prefix", Doc: "Only those whose names begin with this."}}, rest.PageParams...)...), a.listTemplates)
	rest.JSON(r, route(http.MethodPost, "/v1/templates", http.StatusCreated, "createTemplate", "Create a template with no release"), a.createTemplate)
	rest.JSON(r, route(http.MethodGet, template, 0, "getTemplate", "Get a template"), a.getTemplate)
	rest.JSON(r, route(http.MethodPatch, template, 0, "updateTemplate", "Change a template's description or defaults"), a.updateTemplate)
	rest.JSON(r, route(http.MethodDelete, template, http.StatusAccepted, "deleteTemplate", "Delete a template and its releases"), a.deleteTemplate)
	rest.JSON(r, route(http.MethodGet, release, 0, "getTemplateRelease", "Get a release, by tag or digest"), a.getRelease)
	rest.JSON(r, route(http.MethodDelete, release, http.StatusNoContent, "retireTemplateRelease", "Retire a release and remove its tags"), a.retireRelease)
	rest.JSON(r, route(http.MethodPut, tag, 0, "setTemplateTag", "Point a tag at a release"), a.setTag)
	rest.JSON(r, route(http.MethodDelete, tag, http.StatusNoContent, "deleteTemplateTag", "Remove a tag"), a.deleteTag)

	rest.JSON(r, route(http.MethodPost, "/v1/build-contexts/{hash}", 0, "createBuildContext", "Get a URL to upload a build context to"), a.createContext)
	rest.JSON(r, route(http.MethodPost, template+"/builds", http.StatusAccepted, "createTemplateBuild", "Build a release"), a.createBuild)
	rest.JSON(r, route(http.MethodGet, "/v1/template-builds", 0, "listTemplateBuilds", "List the last week's builds, newest first",
		append([]rest.Param{{Name: "template", Doc: "Only those of the template with this name."}}, rest.PageParams...)...), a.listBuilds)
	rest.JSON(r, route(http.MethodGet, build, 0, "getTemplateBuild", "Get a build"), a.getBuild)
	rest.JSON(r, route(http.MethodPost, build+":cancel", 0, "cancelTemplateBuild", "Cancel a build"), a.cancelBuild)
	rest.JSON(r, route(http.MethodGet, build+"/logs", 0, "getTemplateBuildLogs", "Read a build's log",
		rest.Param{Name: "offset", Type: "integer", Doc: "How many lines to skip."}), a.getBuildLog)
}

func templateChangeOf(in *wire.UpdateTemplateRequest) (change catalog.TemplateChange, err error) {
	if change.Description = in.Description; in.NetworkPolicy != nil {
		network, err := networkSpec(in.NetworkPolicy, nil)
		if err != nil {
			return change, err
		}
		change.Network = &network
	}
	change.Idle, err = compileIdlePolicy("default_auto_lifecycle", in.AutoLifecycle)
	return change, err
}

func (a *API) createTemplate(c *rest.Call, in *wire.CreateTemplateRequest) (*wire.TemplateInfo, error) {
	change, err := templateChangeOf(&wire.UpdateTemplateRequest{Description: in.Description, NetworkPolicy: in.NetworkPolicy, AutoLifecycle: in.AutoLifecycle})
	if err != nil {
		return nil, err
	}
	template, err := a.Control.Catalog.CreateTemplate(c.Context(), catalogRequest(c, in), in.Name, change)
	if err != nil {
		return nil, err
	}
	return a.renderTemplate(c, template)
}

func (a *API) updateTemplate(c *rest.Call, in *wire.UpdateTemplateRequest) (*wire.TemplateInfo, error) {
	change, err := templateChangeOf(in)
	if err != nil {
		return nil, err
	}
	template, err := a.Control.Catalog.UpdateTemplate(c.Context(), c.Principal.Org, c.Param("name"), change)
	if err != nil {
		return nil, err
	}
	return a.renderTemplate(c, template)
}

func (a *API) deleteTemplate(c *rest.Call, _ *rest.None) (wire.DeletedTemplate, error) {
	return wire.DeletedTemplate{Name: c.Param("name")}, a.Control.Catalog.DeleteTemplate(c.Context(), c.Principal.Org, c.Param("name"))
}

// releaseReference joins the path's template with a tag or a digest.
func releaseReference(c *rest.Call, release string) string {
	if strings.Contains(release, ":") {
		return c.Param("name") + "@" + release
	}
	return c.Param("name") + ":" + release
}

func renderRelease(release *sandbox.Release) *wire.ReleaseInfo {
	image := release.Image
	return &wire.ReleaseInfo{
		Reference: release.Template + "@" + image.Digest, ContentHash: image.Digest, SourceDigest: release.SourceDigest,
		Kernel: release.KernelVersion, Packages: append([]string{}, release.Packages...), Layers: len(image.Layers),
		Env: image.Env, User: image.User, Workdir: image.Workdir, Start: image.Start, Ready: image.Ready, BuiltAt: release.BuiltAt,
		StartMode: string(image.StartMode), Restart: string(image.Restart), Systemd: string(image.Systemd), Ports: image.Ports,
	}
}

func (a *API) getRelease(c *rest.Call, _ *rest.None) (*wire.ReleaseInfo, error) {
	reference, err := a.Control.Catalog.Unalias(c.Context(), c.Principal.Org, releaseReference(c, c.Param("release")))
	if err != nil {
		return nil, err
	}
	_, release, err := a.Control.Catalog.Resolve(c.Context(), c.Principal.Org, reference)
	if err != nil {
		return nil, err
	}
	return renderRelease(release), nil
}

func (a *API) retireRelease(c *rest.Call, _ *rest.None) (rest.None, error) {
	return rest.None{}, a.Control.Catalog.RetireRelease(c.Context(), c.Principal.Org, releaseReference(c, c.Param("release")))
}

func (a *API) setTag(c *rest.Call, in *wire.SetTagRequest) (*wire.ReleaseInfo, error) {
	release, err := a.Control.Catalog.TagRelease(c.Context(), c.Principal.Org, releaseReference(c, in.Release), []string{c.Param("tag")})
	if err != nil {
		return nil, err
	}
	return renderRelease(release), nil
}

func (a *API) deleteTag(c *rest.Call, _ *rest.None) (rest.None, error) {
	return rest.None{}, a.Control.Catalog.DeleteTags(c.Context(), c.Principal.Org, c.Param("name"), []string{c.Param("tag")})
}
