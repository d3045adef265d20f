package host

import (
	"context"
	"time"

	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

const (
	// sharedCapAge is how long one read of an egress cap serves the routine looks
	// of all the organization's sandboxes on a host. With a read each, a large
	// organization would use up its record's partition.
	sharedCapAge = 5 * time.Second
	capsKept     = 1024
)

type knownCap struct {
	policy *sandbox.NetworkPolicy
	readAt time.Time
}

// egressCap returns an organization's cap, or nil, as it was at most maxAge ago.
func (h *Host) egressCap(ctx context.Context, id string, maxAge time.Duration) (*sandbox.NetworkPolicy, error) {
	if known, ok := h.caps.Get(id); ok && time.Since(known.readAt) < maxAge {
		return known.policy, nil
	}
	began := time.Now()
	org, err := store.Orgs.Get(ctx, h.Store, store.OrgKey(id), id)
	if err != nil {
		return nil, err
	}
	h.caps.Add(id, knownCap{org.EgressCap, began})
	return org.EgressCap, nil
}
