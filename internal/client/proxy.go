package client

import (
	"context"
	"io"
	"net/http"
	"net/url"
)

// CodeUpstream means that nothing answers on a guest's port.
const CodeUpstream = "upstream_error"

// RevokeSession ends a session and its connections, but not its process.
func (c *Client) RevokeSession(ctx context.Context, sandboxID, sessionID string) error {
	return c.Do(ctx, http.MethodDelete, SandboxPath(sandboxID)+"/sessions/"+url.PathEscape(sessionID), nil, nil)
}

// PostToPort sends JSON to a server in the guest, and streams its answer. The
// request is not repeated once it may have arrived.
func (c *Client) PostToPort(ctx context.Context, sandboxID string, port int, path string, body any) (io.ReadCloser, error) {
	session, err := call[struct{ Attach Attach }](ctx, c, http.MethodPost, SandboxPath(sandboxID)+"/port-sessions",
		map[string]any{"port": port, "protocol": "http"})
	if err != nil {
		return nil, err
	}
	resp, err := c.send(ctx, http.MethodPost, session.Attach.URL+path, body, WithHeader("Authorization", "Bearer "+session.Attach.Token))
	if err != nil {
		return nil, err
	}
	if resp.StatusCode/100 != 2 {
		return nil, decodeResponse(resp, nil)
	}
	return resp.Body, nil
}
