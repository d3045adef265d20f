package store

import "time"

// BuildEntry lists a build among its organization's. Unlike a link it expires, as the build does.
type BuildEntry struct {
	Org       string    `json:"org"`
	Build     string    `json:"build"`
	ExpiresAt time.Time `json:"expires_at"`
}

// BuildHistoryOf selects the entries of an organization's builds, ended or not.
func BuildHistoryOf(org string) Query { return Query{Partition: "build-history#" + org} }

// BuildEntries are written once, with their build.
var BuildEntries = &Kind[BuildEntry]{
	Name:    "build entry",
	Key:     func(e *BuildEntry) Key { return Key{BuildHistoryOf(e.Org).Partition, e.Build} },
	Expires: func(e *BuildEntry) time.Time { return e.ExpiresAt },
}
