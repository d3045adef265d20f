package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

const logPollInterval = 300 * time.Millisecond

// Template is a name for releases.
type Template struct {
	Name     string    `json:"name"`
	Builtin  bool      `json:"builtin"`
	Releases []Release `json:"variants"`
}

// Release is one immutable build of a template.
type Release struct {
	Digest  string    `json:"content_hash"`
	Tags    []string  `json:"tags"`
	Bytes   int64     `json:"artifact_size_bytes"`
	BuiltAt time.Time `json:"built_at"`
}

// Recipe says how to build a release. Durations are text such as "90s".
type Recipe struct {
	Origin       Origin         `json:"origin"`
	Config       BuildConfig    `json:"build_config,omitzero"`
	Context      string         `json:"context,omitempty"`
	Login        *RegistryLogin `json:"registry_login,omitempty"`
	Start        string         `json:"start_command,omitempty"`
	Ready        string         `json:"ready_command,omitempty"`
	ReadyTimeout string         `json:"ready_timeout,omitempty"`
	Timeout      string         `json:"timeout,omitempty"`
	NoCache      bool           `json:"no_cache,omitempty"`
	// EgressProfiles are all that the build may reach, if any are given.
	EgressProfiles []string `json:"egress_profiles,omitempty"`
}

// Origin takes one of its fields.
type Origin struct {
	Image struct {
		Reference string `json:"reference"`
	} `json:"from_image,omitzero"`
	Dockerfile struct {
		Content string            `json:"content"`
		Args    map[string]string `json:"args,omitempty"`
	} `json:"from_dockerfile,omitzero"`
}

// BuildConfig is the shape of a build's VM, and the default of the release's sandboxes.
type BuildConfig struct {
	VCPU        int   `json:"vcpu,omitempty"`
	MemoryBytes int64 `json:"memory_bytes,omitempty"`
	DiskBytes   int64 `json:"disk_bytes,omitempty"`
}

// RegistryLogin opens a private registry.
type RegistryLogin struct {
	Username string `json:"username"`
	Password string `json:"password"`
}

// Build is one attempt to make a release.
type Build struct {
	ID         string `json:"job_id"`
	Template   string `json:"template_name"`
	State      string `json:"state"`
	Digest     string `json:"content_hash"`
	Error      string `json:"error"`
	FailedStep string `json:"failed_step"`
}

// Ended says whether the build has succeeded or failed.
func (b Build) Ended() bool { return b.State == "succeeded" || b.State == "failed" }

func (b Build) path() string { return templatePath(b.Template) + "/builds/" + url.PathEscape(b.ID) }

// LogEntry is a line of a build's log.
type LogEntry struct {
	Level   string `json:"level"`
	Step    string `json:"step"`
	Message string `json:"message"`
}

func templatePath(name string) string { return "/v1/templates/" + url.PathEscape(name) }

// Templates lists the templates that the caller can use.
func (c *Client) Templates(ctx context.Context) ([]Template, error) {
	return List[Template](ctx, c, "/v1/templates")
}

// Template reads one template.
func (c *Client) Template(ctx context.Context, name string) (Template, error) {
	return call[Template](ctx, c, http.MethodGet, templatePath(name), nil)
}

// DeleteTemplate removes a template and its releases.
func (c *Client) DeleteTemplate(ctx context.Context, name string) error {
	return c.Do(ctx, http.MethodDelete, templatePath(name), nil, nil)
}

// SetTag points a tag at release, which is a digest or another tag.
func (c *Client) SetTag(ctx context.Context, name, tag, release string) (Release, error) {
	return call[Release](ctx, c, http.MethodPut, templatePath(name)+"/tags/"+url.PathEscape(tag), map[string]string{"release": release})
}

// DeleteTag removes a tag and leaves its release.
func (c *Client) DeleteTag(ctx context.Context, name, tag string) error {
	return c.Do(ctx, http.MethodDelete, templatePath(name)+"/tags/"+url.PathEscape(tag), nil, nil)
}

// RetireRelease removes a release and its tags.
func (c *Client) RetireRelease(ctx context.Context, name, digest string) error {
	return c.Do(ctx, http.MethodDelete, templatePath(name)+"/releases/"+url.PathEscape(digest), nil, nil)
}

// UploadContext stores a build context under hash, unless the service has it.
func (c *Client) UploadContext(ctx context.Context, hash string, archive *io.SectionReader) error {
	place, err := call[struct {
		Present bool   `json:"present"`
		URL     string `json:"url"`
	}](ctx, c, http.MethodPost, "/v1/build-contexts/"+url.PathEscape(hash), nil)
	if err != nil || place.Present {
		return err
	}
	for retry := (backoff{limit: c.cfg.RetryFor}); ; {
		status, err := c.put(ctx, place.URL, io.NewSectionReader(archive, 0, archive.Size()))
		if err == nil || status/100 == 4 {
			return err
		}
		if err := retry.wait(ctx, err); err != nil {
			return err
		}
	}
}

// put sends no API key: the URL is S3's, and is its own credential.
func (c *Client) put(ctx context.Context, target string, body *io.SectionReader) (status int, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPut, target, body)
	if err != nil {
		return http.StatusBadRequest, errors.New("upload the build context: the service gave no valid URL")
	}
	request.ContentLength = body.Size()
	response, err := c.http.Do(request)
	if err != nil {
		return 0, fmt.Errorf("upload the build context to %s: %w", request.URL.Host, errors.Unwrap(err))
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		err = fmt.Errorf("upload the build context: %s answered %s", request.URL.Host, response.Status)
	}
	return response.StatusCode, err
}

// StartBuild builds name, which may be NAME:TAG, and moves tags to the result.
func (c *Client) StartBuild(ctx context.Context, name string, recipe Recipe, tags []string) (Build, error) {
	return call[Build](ctx, c, http.MethodPost, templatePath(name)+"/builds", struct {
		Recipe Recipe   `json:"recipe"`
		Tags   []string `json:"publish_tags,omitempty"`
	}{recipe, tags})
}

// CancelBuild fails a build, unless it has ended.
func (c *Client) CancelBuild(ctx context.Context, build Build) error {
	return c.Do(ctx, http.MethodPost, build.path()+":cancel", nil, nil)
}

// FollowBuild passes each line of a build's log to show, and returns the build once it has ended.
func (c *Client) FollowBuild(ctx context.Context, build Build, show func(LogEntry)) (Build, error) {
	for offset := 0; ; {
		page, err := call[struct {
			Entries []LogEntry `json:"entries"`
			Build   Build      `json:"build"`
		}](ctx, c, http.MethodGet, build.path()+"/logs?offset="+strconv.Itoa(offset), nil)
		if err != nil {
			return build, err
		}
		for _, entry := range page.Entries {
			show(entry)
		}
		if offset += len(page.Entries); len(page.Entries) > 0 {
			continue
		}
		if page.Build.Ended() {
			return page.Build, nil
		}
		select {
		case <-time.After(logPollInterval):
		case <-ctx.Done():
			return build, context.Cause(ctx)
		}
	}
}
