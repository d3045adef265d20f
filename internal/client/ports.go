package client

import (
	"context"
	"net/http"
	"strconv"
	"time"
)

// Port is a guest's port that was opened or closed.
type Port struct {
	Port       int    `json:"port"`
	URL        string `json:"url"`
	Visibility string `json:"visibility"`    // "private" or "public"
	State      string `json:"desired_state"` // "open" or "closed"
}

// Link lets a browser into a private port.
type Link struct {
	URL       string    `json:"url"`
	ExpiresAt time.Time `json:"expires_at"`
}

func portPath(sandboxID string, port int) string {
	return SandboxPath(sandboxID) + "/ports/" + strconv.Itoa(port)
}

// Ports lists the ports that were opened or closed.
func (c *Client) Ports(ctx context.Context, sandboxID string) ([]Port, error) {
	reply, err := call[struct{ Exposures []Port }](ctx, c, http.MethodGet, SandboxPath(sandboxID)+"/ports", nil)
	return reply.Exposures, err
}

// OpenPort opens a port to the organization's keys, or if public to anybody.
func (c *Client) OpenPort(ctx context.Context, sandboxID string, port int, public bool) (Port, error) {
	body := map[string]string{"visibility": "private"}
	if public {
		body["visibility"] = "public"
	}
	reply, err := call[struct{ Exposure Port }](ctx, c, http.MethodPost, portPath(sandboxID, port)+"/open", body)
	return reply.Exposure, err
}

// ClosePort also ends the port's connections and links.
func (c *Client) ClosePort(ctx context.Context, sandboxID string, port int) error {
	return c.Do(ctx, http.MethodPost, portPath(sandboxID, port)+"/close", nil, nil)
}

// LinkPort returns a link that is good for life, or for an hour if that is zero.
func (c *Client) LinkPort(ctx context.Context, sandboxID string, port int, life time.Duration) (Link, error) {
	body := map[string]string{}
	if life != 0 {
		body["expires_in"] = Duration(life)
	}
	return call[Link](ctx, c, http.MethodPost, portPath(sandboxID, port)+"/link", body)
}
