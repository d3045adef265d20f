package sandbox

import "time"

// Org is a tenant: it owns sandboxes, snapshots, templates and keys.
type Org struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// EgressCap, if set, must allow a connection too.
	EgressCap *NetworkPolicy `json:"egress_cap,omitempty"`
	CreatedAt time.Time      `json:"created_at"`
}
