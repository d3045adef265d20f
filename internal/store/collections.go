package store

import (
	"time"

	"sandbar/internal/sandbox"
)

// Collection says how far the removal of an owner's unused S3 objects has come, and when it goes on.
type Collection struct {
	Org   string    `json:"org"`
	DueAt time.Time `json:"due_at"`
	// Scheduled is DueAt as this release set it. If they differ, an earlier release has collected since.
	Scheduled time.Time `json:"scheduled,omitzero"`
	// Step is the id of the call that may work on it.
	Step string `json:"step,omitempty"`
	// Ledger names the object that holds the state of the latest pass. Without one, the next pass is full.
	Ledger string `json:"ledger,omitempty"`
	// Cleared says that what the ledger lists for deletion has been deleted.
	Cleared bool `json:"cleared,omitempty"`
	// FullAt is when the latest full pass that has ended began.
	FullAt time.Time `json:"full_at,omitzero"`
	// Uses names the object that lists what the organization uses of the built-in templates, and UsesSum is that list's hash.
	Uses    string `json:"uses,omitempty"`
	UsesSum string `json:"uses_sum,omitempty"`
}

// CollectionKey locates an owner's Collection. That of the built-in templates is of a kind that earlier
// releases pass over. They would take it for an organization's, and delete what others' sandboxes use.
func CollectionKey(owner string) Key {
	if owner == sandbox.BuiltinOrg {
		return Single("builtin-collection", owner)
	}
	return Single("collection", owner)
}

// Collections are made with their organization.
var Collections = &Kind[Collection]{
	Name: "collection",
	Key:  func(c *Collection) Key { return CollectionKey(c.Org) },
	Due:  func(c *Collection) time.Time { return c.DueAt },
}
