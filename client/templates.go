package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"sandbar/client/wire"
)

func templatePath(name string) string { return "/v1/templates/" + url.PathEscape(name) }

// Templates lists all the templates that the caller can use, a page at a time.
func (c *Client) Templates(ctx context.Context) ([]wire.TemplateInfo, error) {
	return List[wire.TemplateInfo](ctx, c, "/v1/templates")
}

// Template returns one template by its name. The error's code is wire.CodeNotFound if there is none.
func (c *Client) Template(ctx context.Context, name string) (wire.TemplateInfo, error) {
	return call[wire.TemplateInfo](ctx, c, http.MethodGet, templatePath(name), nil)
}

// FindTemplates returns, in one request, the first templates whose names begin with prefix: up to limit of them.
func (c *Client) FindTemplates(ctx context.Context, prefix string, limit int) ([]wire.TemplateInfo, error) {
	query := url.Values{"prefix": {prefix}, "limit": {strconv.Itoa(limit)}}
	page, err := call[wire.Page[wire.TemplateInfo]](ctx, c, http.MethodGet, "/v1/templates?"+query.Encode(), nil)
	return page.Data, err
}

// DeleteTemplate removes a template and its releases.
func (c *Client) DeleteTemplate(ctx context.Context, name string) error {
	return c.Do(ctx, http.MethodDelete, templatePath(name), nil, nil)
}

// SetTag points a tag at release, which is a digest or another tag.
func (c *Client) SetTag(ctx context.Context, name, tag, release string) (wire.ReleaseInfo, error) {
	return call[wire.ReleaseInfo](ctx, c, http.MethodPut, templatePath(name)+"/tags/"+url.PathEscape(tag), wire.SetTagRequest{Release: release})
}

// DeleteTag removes a tag and leaves its release.
func (c *Client) DeleteTag(ctx context.Context, name, tag string) error {
	return c.Do(ctx, http.MethodDelete, templatePath(name)+"/tags/"+url.PathEscape(tag), nil, nil)
}

// RetireRelease removes a release and its tags.
func (c *Client) RetireRelease(ctx context.Context, name, digest string) error {
	return c.Do(ctx, http.MethodDelete, templatePath(name)+"/releases/"+url.PathEscape(digest), nil, nil)
}
