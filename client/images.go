package client

import (
	"context"
	"net/http"
	"net/url"

	"sandbar/client/wire"
)

const imagesPath = "/v1/images"

// Images lists the OCI images that the organization's creates have converted.
func (c *Client) Images(ctx context.Context) ([]wire.ImageInfo, error) {
	return List[wire.ImageInfo](ctx, c, imagesPath)
}

// Image returns one converted image. The error's code is wire.CodeNotFound if it has not been converted.
func (c *Client) Image(ctx context.Context, reference string) (wire.ImageInfo, error) {
	return call[wire.ImageInfo](ctx, c, http.MethodGet, imagesPath+"/"+url.PathEscape(reference), nil)
}

// DeleteImage forgets a converted image, so that its next use converts it again. Its sandboxes and snapshots stay usable.
func (c *Client) DeleteImage(ctx context.Context, reference string) error {
	return c.Do(ctx, http.MethodDelete, imagesPath+"/"+url.PathEscape(reference), nil, nil)
}
