package client

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"
)

// Snapshot is a sandbox's saved state. CreateRequest.SnapshotID starts a new sandbox from one.
type Snapshot struct {
	ID            string    `json:"id"`
	SandboxID     string    `json:"sandbox_id"`
	Type          string    `json:"snapshot_type"`
	State         string    `json:"state"`
	Label         string    `json:"label"`
	RetentionTier string    `json:"retention_tier"`
	Bytes         int64     `json:"size_bytes"`
	Resources     Resources `json:"resources"`
	Template      string    `json:"template"`
	FailureReason string    `json:"failure_reason"`
	CreatedAt     time.Time `json:"created_at"`
}

// SnapshotRequest describes a checkpoint.
type SnapshotRequest struct {
	Label    string `json:"label,omitempty"`
	DiskOnly bool   `json:"disk_only,omitempty"`
}

// ForkRequest asks for Count copies: one by default, and 20 at most.
type ForkRequest struct {
	Count    int      `json:"count,omitempty"`
	Names    []string `json:"names,omitempty"` // one for each copy; else they share the parent's
	DiskOnly bool     `json:"disk_only,omitempty"`
}

const snapshotsPath = "/v1/snapshots"

func snapshotPath(id string) string { return snapshotsPath + "/" + url.PathEscape(id) }

// CreateSnapshot checkpoints a sandbox, and returns once the snapshot is in S3.
func (c *Client) CreateSnapshot(ctx context.Context, sandboxID string, req SnapshotRequest) (Snapshot, error) {
	accepted, err := call[Accepted](ctx, c, http.MethodPost, SandboxPath(sandboxID)+":checkpoint", req, waiting(nil)...)
	if err == nil {
		_, err = c.Wait(ctx, accepted)
	}
	if err != nil {
		return Snapshot{}, err
	}
	return c.Snapshot(ctx, accepted.SnapshotID)
}

// Snapshot returns one snapshot.
func (c *Client) Snapshot(ctx context.Context, id string) (Snapshot, error) {
	return call[Snapshot](ctx, c, http.MethodGet, snapshotPath(id), nil)
}

// Snapshots returns a sandbox's snapshots, or with "" the organization's, newest first.
func (c *Client) Snapshots(ctx context.Context, sandboxID string) ([]Snapshot, error) {
	if sandboxID == "" {
		return List[Snapshot](ctx, c, snapshotsPath)
	}
	return List[Snapshot](ctx, c, SandboxPath(sandboxID)+"/snapshots")
}

// DeleteSnapshot deletes a snapshot. Sandboxes made from it keep what they need.
func (c *Client) DeleteSnapshot(ctx context.Context, id string) error {
	return c.Do(ctx, http.MethodDelete, snapshotPath(id), nil, nil)
}

// Rollback returns a sandbox to one of its snapshots, named by id or label.
// Without restart it is left suspended, or stopped if the snapshot has no memory.
func (c *Client) Rollback(ctx context.Context, sandboxID, snapshot string, restart bool) error {
	body := map[string]any{"snapshot_name": snapshot, "auto_restart": restart}
	_, err := c.Perform(ctx, http.MethodPost, SandboxPath(sandboxID)+":rollback", body)
	return err
}

// Fork returns the ids of a sandbox's copies once they run. After an error too
// it returns all that the service accepted, for the caller to delete or keep.
func (c *Client) Fork(ctx context.Context, sandboxID string, req ForkRequest) (ids []string, err error) {
	accepted, err := call[Accepted](ctx, c, http.MethodPost, SandboxPath(sandboxID)+":fork", req, waiting(nil)...)
	if err != nil {
		return nil, err
	}
	_, parentErr := c.Wait(ctx, accepted)
	for _, child := range accepted.Children {
		if ids = append(ids, child.SandboxID); parentErr == nil {
			_, childErr := c.Wait(ctx, child)
			err = errors.Join(err, childErr)
		}
	}
	return ids, errors.Join(parentErr, err)
}
