package store

import "time"

// Collection says when an organization's unreferenced S3 objects are next removed.
type Collection struct {
	Org   string    `json:"org"`
	DueAt time.Time `json:"due_at"`
}

// CollectionKey locates an organization's Collection.
func CollectionKey(org string) Key { return Single("collection", org) }

// Collections are made with their organization.
var Collections = &Kind[Collection]{
	Name: "collection",
	Key:  func(c *Collection) Key { return CollectionKey(c.Org) },
	Due:  func(c *Collection) time.Time { return c.DueAt },
}
