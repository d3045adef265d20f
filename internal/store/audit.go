package store

import "time"

// AuditEntry records one request. It holds ids and names, and nothing from a body or a query.
type AuditEntry struct {
	ID string `json:"id"`
	// Org is empty for what an administrator did.
	Org       string    `json:"org,omitempty"`
	KeyID     string    `json:"key_id"`
	Action    string    `json:"action"`
	Targets   []string  `json:"targets,omitempty"`
	Outcome   string    `json:"outcome"`
	RequestID string    `json:"request_id"`
	At        time.Time `json:"at"`
	ExpiresAt time.Time `json:"expires_at"`
}

// AuditOf selects an organization's entries, or with "" the administrators', newest first.
func AuditOf(org string) Query {
	return Query{Partition: "audit#" + org, Sharded: true, Descending: true}
}

// AuditEntries are never changed.
var AuditEntries = &Kind[AuditEntry]{
	Name:    "audit entry",
	Key:     func(e *AuditEntry) Key { return Sharded(AuditOf(e.Org).Partition, e.ID) },
	Expires: func(e *AuditEntry) time.Time { return e.ExpiresAt },
}
