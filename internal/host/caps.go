package host

import (
	"context"
	"time"

	"sandbar/internal/egress"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

const (
	// sharedCapAge is how long one read of an egress cap serves the routine looks
	// of all the organization's sandboxes on a host. With a read each, a large
	// organization would use up its record's partition.
	sharedCapAge = 5 * time.Second
	// capInterval keeps a new cap from going unnoticed for over a minute.
	capInterval = 45 * time.Second
	capsKept    = 1024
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

// capped says whether a cap bears on rules. It takes nothing from no policy.
func capped(rules egress.Rules) bool { return rules.Policy != nil && rules.Org != sandbox.BuiltinOrg }

// keepCaps brings every VM under its organization's newest cap. It is no worker's
// job, since an upload or a slow guest can keep one busy for minutes.
func (h *Host) keepCaps() {
	for sleep(h.life, capInterval) {
		ctx, cancel := context.WithTimeout(h.life, capInterval)
		for _, r := range h.allResidents() {
			if m := r.published.Load(); m != nil {
				if err := m.renewCap(ctx); err != nil {
					r.log.Warn("cannot read the egress cap", "error", err)
				}
			}
		}
		cancel()
	}
}

func (m *machine) renewCap(ctx context.Context) error {
	gate := m.gate.Load()
	if gate == nil {
		return nil
	}
	rules := gate.Rules()
	if !capped(rules) {
		return nil
	}
	newest, err := m.host.egressCap(ctx, rules.Org, sharedCapAge)
	if err == nil {
		gate.ReplaceCap(rules.Cap, newest)
	}
	return err
}
