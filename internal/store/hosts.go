package store

import (
	"time"

	"sandbar/internal/sandbox"
)

// AllHosts selects the hosts, by id.
var AllHosts = Query{Partition: "hosts", Sharded: true}

// HostKey locates a host.
func HostKey(id string) Key { return Sharded(AllHosts.Partition, id) }

// Hosts are due when their lease lapses, and once lost at each review.
var Hosts = &Kind[sandbox.Host]{
	Name: "host",
	Key:  func(h *sandbox.Host) Key { return HostKey(h.ID) },
	Due: func(h *sandbox.Host) time.Time {
		if h.Lost && h.ReviewAt.After(h.LeaseUntil) {
			return h.ReviewAt
		}
		return h.LeaseUntil
	},
}
