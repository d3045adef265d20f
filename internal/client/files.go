package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// The types of FileInfo.
const (
	TypeFile      = "file"
	TypeDirectory = "directory"
	TypeSymlink   = "symlink"
)

// File names a path in a sandbox. User, whose permissions apply and at whose
// home a relative path starts, is the sandbox's own by default.
type File struct {
	SandboxID string `json:"-"`
	Path      string `json:"path"`
	User      string `json:"user,omitempty"`
}

// FileInfo is a guest's account of one of its files.
type FileInfo struct {
	Path          string      `json:"path"`
	Name          string      `json:"name"`
	Type          string      `json:"file_type"`
	Size          int64       `json:"size_bytes"`
	Mode          fs.FileMode `json:"mode"` // permissions only
	ModifiedAt    time.Time   `json:"modified_at"`
	SymlinkTarget string      `json:"symlink_target,omitempty"`
}

// UploadOptions say how a file is made. A zero Mode keeps that of the old file.
type UploadOptions struct {
	Parents bool
	Mode    fs.FileMode
}

// IsNoSuchPath reports whether err says that a path is missing, and not its sandbox.
func IsNoSuchPath(err error) bool {
	refusal, ok := errors.AsType[*Error](err)
	return ok && refusal.Code == CodeNotFound && refusal.Detail("resource") == "path"
}

func (f File) verb(name string) string { return SandboxPath(f.SandboxID) + "/files:" + name }

// Stat describes a path. It does not follow a final symbolic link.
func (c *Client) Stat(ctx context.Context, f File) (FileInfo, error) {
	reply, err := call[struct{ Entry FileInfo }](ctx, c, http.MethodPost, f.verb("stat"), f)
	return reply.Entry, err
}

// ListFiles lists a directory, depth levels down.
func (c *Client) ListFiles(ctx context.Context, f File, depth int) ([]FileInfo, error) {
	reply, err := call[struct{ Entries []FileInfo }](ctx, c, http.MethodPost, f.verb("list"), struct {
		File
		Depth int `json:"depth,omitempty"`
	}{f, depth})
	return reply.Entries, err
}

// Mkdir makes a directory and its parents, unless it exists.
func (c *Client) Mkdir(ctx context.Context, f File) error {
	return c.Do(ctx, http.MethodPost, f.verb("mkdir"), f, nil)
}

// RemoveFile removes a path, unless it is missing.
func (c *Client) RemoveFile(ctx context.Context, f File, recursive bool) error {
	return c.Do(ctx, http.MethodPost, f.verb("remove"), struct {
		File
		Recursive bool `json:"recursive"`
	}{f, recursive}, nil)
}

// Download streams a file of any size; a Range header in opts picks a part. If
// the transfer breaks off, the reader fails.
func (c *Client) Download(ctx context.Context, f File, opts ...Option) (io.ReadCloser, error) {
	return c.download(ctx, f, "content", opts)
}

// DownloadTar streams a directory's content as tar. The guest writes it, so trust no entry.
func (c *Client) DownloadTar(ctx context.Context, f File) (io.ReadCloser, error) {
	return c.download(ctx, f, "archive", nil)
}

// Upload replaces a file with content of any size, and returns that size. It is
// tried once, since content can be read once; a failure leaves the old file.
func (c *Client) Upload(ctx context.Context, f File, content io.Reader, opts UploadOptions) (int64, error) {
	query := url.Values{"parents": {strconv.FormatBool(opts.Parents)}}
	if mode := opts.Mode.Perm(); mode != 0 {
		query.Set("mode", strconv.FormatUint(uint64(mode), 8))
	}
	var reply struct {
		Written int64 `json:"bytes_written"`
	}
	err := c.upload(ctx, f, "content", query, "application/octet-stream", content, &reply)
	return reply.Written, err
}

// UploadTar unpacks a tar into a directory, which it makes, and returns the
// number of entries. It is tried once.
func (c *Client) UploadTar(ctx context.Context, f File, archive io.Reader) (int, error) {
	var reply struct {
		Written int `json:"entries_written"`
	}
	err := c.upload(ctx, f, "archive", url.Values{}, "application/x-tar", archive, &reply)
	return reply.Written, err
}

func (c *Client) transferURL(ctx context.Context, f File, route string, query url.Values) (string, error) {
	if query.Set("path", f.Path); f.User != "" {
		query.Set("user", f.User)
	}
	origin, err := c.DataOrigin(ctx, f.SandboxID)
	return origin + SandboxPath(f.SandboxID) + "/files/" + route + "?" + query.Encode(), err
}

func (c *Client) download(ctx context.Context, f File, route string, opts []Option) (io.ReadCloser, error) {
	target, err := c.transferURL(ctx, f, route, url.Values{})
	if err != nil {
		return nil, err
	}
	return c.open(ctx, target, opts...)
}

// open returns the body of a GET, and retries until it has one.
func (c *Client) open(ctx context.Context, target string, opts ...Option) (io.ReadCloser, error) {
	for retry := (backoff{limit: c.cfg.RetryFor}); ; {
		resp, err := c.send(ctx, http.MethodGet, target, nil, opts...)
		if err == nil && resp.StatusCode/100 == 2 {
			return resp.Body, nil
		}
		if err == nil {
			err = decodeResponse(resp, nil)
		}
		if !c.transient(err, true) {
			return nil, err
		}
		if err := retry.wait(ctx, err); err != nil {
			return nil, err
		}
	}
}

func (c *Client) upload(ctx context.Context, f File, route string, query url.Values, mediaType string, content io.Reader, out any) error {
	target, err := c.transferURL(ctx, f, route, query)
	if err != nil {
		return err
	}
	resp, err := c.send(ctx, http.MethodPut, target, blamed{content}, WithHeader("Content-Type", mediaType))
	if own, ok := errors.AsType[sourceError](err); ok {
		return own
	}
	if err != nil {
		return err
	}
	return decodeResponse(resp, out)
}

// sourceError is a fault of what is being uploaded, which must not pass for the service's.
type sourceError struct{ error }

func (e sourceError) Unwrap() error { return e.error }

type blamed struct{ source io.Reader }

func (b blamed) Read(p []byte) (int, error) {
	n, err := b.source.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = sourceError{err}
	}
	return n, err
}

// WriteTo sends larger chunks than net/http's own 32 KiB, each of which costs every hop three writes.
func (b blamed) WriteTo(w io.Writer) (int64, error) {
	return io.CopyBuffer(struct{ io.Writer }{w}, struct{ io.Reader }{b}, make([]byte, 256<<10))
}

func decodeResponse(resp *http.Response, out any) error {
	defer resp.Body.Close()
	whole, err := readResponse(resp)
	if err != nil {
		return err
	}
	return whole.Decode(out)
}

// DataOrigin returns the origin that streams: Config.DataURL, or else the one
// that the service names when asked for a stream about this sandbox.
func (c *Client) DataOrigin(ctx context.Context, sandboxID string) (string, error) {
	if known := c.dataOrigin.Load(); known != nil {
		return *known, nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	origin := c.cfg.URL
	stream, err := c.open(ctx, SandboxPath(sandboxID)+"/lifecycle-events")
	if refusal, ok := errors.AsType[*Error](err); ok && refusal.Detail("data_plane_url") != "" {
		origin = refusal.Detail("data_plane_url")
	} else if err != nil {
		return "", fmt.Errorf("find the data plane: %w", err)
	} else {
		_ = stream.Close()
	}
	c.dataOrigin.Store(&origin)
	return origin, nil
}
