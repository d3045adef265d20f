package native

import (
	"cmp"
	"context"
	"net/http"

	"sandbar/client/wire"
	"sandbar/internal/api/rest"
	"sandbar/internal/control/catalog"
	"sandbar/internal/sandbox"
)

func (a *API) addImages(r *rest.Router) {
	const image = "/v1/images/{reference...}"
	// The list comes first, since the other path matches it too.
	rest.JSON(r, rest.Route{
		Method: http.MethodGet, Path: "/v1/images", ID: "listImages", Summary: "List the OCI images that creates have converted", Params: rest.PageParams,
	}, a.listImages)
	rest.JSON(r, rest.Route{Method: http.MethodGet, Path: image, ID: "getImage", Summary: "Get a converted image"}, a.getImage)
	rest.JSON(r, rest.Route{Method: http.MethodDelete, Path: image, ID: "deleteImage", Summary: "Delete a converted image", Status: http.StatusNoContent},
		func(c *rest.Call, _ *rest.None) (rest.None, error) {
			return rest.None{}, a.Control.Catalog.DeleteImage(c.Context(), c.Principal.Org, c.Param("reference"))
		})
}

// imageSpecOf returns nil for a create that names no image.
func imageSpecOf(in *wire.CreateSandboxRequest) (*catalog.ImageSpec, error) {
	switch {
	case in.Image != "":
		return &catalog.ImageSpec{Reference: in.Image, Login: (*sandbox.RegistryLogin)(in.RegistryLogin), Refresh: in.ImagePull == wire.PullAlways}, nil
	case in.ImagePull != "":
		return nil, sandbox.Invalid("image_pull", "needs an image")
	case in.RegistryLogin != nil:
		return nil, sandbox.Invalid("registry_login", "needs an image")
	}
	return nil, nil
}

func renderImage(image *catalog.Image) *wire.ImageInfo {
	release := cmp.Or(image.Release, &sandbox.Release{})
	return &wire.ImageInfo{Reference: image.Template.Description, Digest: release.SourceDigest, SizeBytes: release.Bytes, ConvertedAt: image.Template.UpdatedAt}
}

func (a *API) listImages(c *rest.Call, _ *rest.None) (*wire.Page[*wire.ImageInfo], error) {
	paging, err := c.Paging()
	if err != nil {
		return nil, err
	}
	images, err := a.Control.Catalog.Images(c.Context(), c.Principal.Org, windowOf(paging))
	return rest.NewPage(paging, images, func(image *catalog.Image) string { return image.Template.Name }, renderImage), err
}

func (a *API) getImage(c *rest.Call, _ *rest.None) (*wire.ImageInfo, error) {
	image, err := a.Control.Catalog.Image(c.Context(), c.Principal.Org, c.Param("reference"))
	if err != nil {
		return nil, err
	}
	return renderImage(image), nil
}

// addConversion tells in a create's view how far the build of its image has come.
func (a *API) addConversion(ctx context.Context, view *wire.OperationStatus, id string) error {
	build, progress, err := a.Control.Catalog.Progress(ctx, id)
	if build == nil {
		return err
	}
	view.Conversion = &wire.ImageConversion{Image: build.Description, BuildID: id, Template: build.Template, State: string(build.State), Progress: progress}
	if !view.Ended() && !build.Ended() {
		view.ProgressMessage = "converting the image " + build.Description + ": " + progress
	}
	return err
}
