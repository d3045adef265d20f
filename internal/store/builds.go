package store

import (
	"fmt"
	"time"

	"sandbar/internal/sandbox"
)

// BuildRetention is how long a build's record, log and cache entries outlast their last use.
const BuildRetention = 7 * 24 * time.Hour

// BuildKey locates a build.
func BuildKey(id string) Key { return Single("build", id) }

// BuildsOf selects the links to an organization's unfinished builds. It leaves out
// conversions, which start from nothing that could be collected.
func BuildsOf(org string) Query { return Query{Partition: "builds-of#" + org} }

// BuildsOn selects the links to the unfinished builds that name a host.
func BuildsOn(host string) Query { return Query{Partition: "builds-on#" + host} }

// Builds are due until they end. Each write also brings the ledger, the usage and the waiting list up to date.
var Builds = &Kind[sandbox.Build]{
	Name: "build",
	Key:  func(b *sandbox.Build) Key { return BuildKey(b.ID) },
	Due:  func(b *sandbox.Build) time.Time { return b.ReviewAt },
	Pins: func(b *sandbox.Build) (string, []string) { return b.Org, b.Pins() },
	Expires: func(b *sandbox.Build) time.Time {
		if !b.Ended() {
			return time.Time{}
		}
		return b.EndedAt.Add(BuildRetention)
	},
	Links: func(b *sandbox.Build) []Key {
		if b.Ended() {
			return nil
		}
		var links []Key
		if !b.Converts() {
			links = append(links, Key{BuildsOf(b.Org).Partition, b.ID})
		} else if b.AwaitsTurn() {
			links = append(links, Key{QueuedConversionsOf(b.Org).Partition, b.ID})
		}
		if b.Host != "" {
			links = append(links, Key{BuildsOn(b.Host).Partition, b.ID})
		}
		return links
	},
	Derive: deriveFromBuild,
}

// LogPage is consecutive lines of a build's log.
type LogPage struct {
	Build string `json:"build"`
	// Offset counts the lines before it.
	Offset  int                `json:"offset"`
	Entries []sandbox.LogEntry `json:"entries"`
}

// LogFrom selects a build's pages, from the one that holds the line at offset.
func LogFrom(build string, offset int) Query {
	return Query{Partition: "build-log#" + build, After: fmt.Sprintf("%012d", offset)}
}

// LastLogPage selects the page that a build wrote last.
func LastLogPage(build string) Query {
	return Query{Partition: LogFrom(build, 0).Partition, Descending: true, Limit: 1}
}

// LogPages are keyed by where they end. None is empty.
var LogPages = &Kind[LogPage]{
	Name: "build log",
	Key: func(p *LogPage) Key {
		next := LogFrom(p.Build, p.Offset+len(p.Entries))
		return Key{next.Partition, next.After}
	},
	Expires: func(p *LogPage) time.Time { return p.Entries[0].At.Add(sandbox.MaxBuildTimeout + BuildRetention) },
}

// CachedWork is a layer or a disk that a build made, for later builds to find.
type CachedWork struct {
	Org string `json:"org"`
	// Key is a digest of all that went into it.
	Key    string    `json:"key"`
	Ref    string    `json:"ref"`
	Bytes  int64     `json:"bytes"`
	UsedAt time.Time `json:"used_at"`
}

// BuildCacheOf selects an organization's cached work.
func BuildCacheOf(org string) Query { return Query{Partition: "build-cache#" + org, Sharded: true} }

// BuildCacheKey locates cached work.
func BuildCacheKey(org, key string) Key { return Sharded(BuildCacheOf(org).Partition, key) }

// BuildCache entries pin their object. A build renews each that it uses, so
// none expires under it.
var BuildCache = &Kind[CachedWork]{
	Name:    "cached build step",
	Key:     func(w *CachedWork) Key { return BuildCacheKey(w.Org, w.Key) },
	Pins:    func(w *CachedWork) (string, []string) { return w.Org, []string{w.Ref} },
	Expires: func(w *CachedWork) time.Time { return w.UsedAt.Add(BuildRetention) },
}

// RegistryPolicyKey locates the one policy.
var RegistryPolicyKey = Single("registry-policy", "all")

// RegistryPolicies holds the operator's, if there is one.
var RegistryPolicies = &Kind[sandbox.RegistryPolicy]{
	Name: "registry policy",
	Key:  func(*sandbox.RegistryPolicy) Key { return RegistryPolicyKey },
}
