package placement

import (
	"math/rand/v2"
	"slices"
	"time"

	"sandbar/internal/sandbox"
)

// memoryOf returns the saved state whose memory the head of the line restores, or nil.
func memoryOf(record *sandbox.Sandbox) *sandbox.Saved {
	if work, _ := record.Plan(*record.Head()); work == sandbox.WorkRestore {
		return record.StartsFrom(*record.Head())
	}
	return nil
}

// Choose returns a host for the head of record's line, or nil. Of those that
// fit and have the most of what it needs, it takes the emptier of two: the list
// is stale, so always taking the best would send a whole burst to one host.
func Choose(hosts []*sandbox.Host, record *sandbox.Sandbox, now time.Time) *sandbox.Host {
	ticket := record.Ticket()
	var fresh, refused []*sandbox.Host
	for _, host := range hosts {
		switch {
		case !ticket.Fits(host, now):
		case slices.Contains(ticket.RefusedBy, host.ID):
			refused = append(refused, host)
		default:
			fresh = append(fresh, host)
		}
	}
	if len(fresh) == 0 {
		fresh = refused
	}
	if len(fresh) == 0 {
		return nil
	}
	for _, prefer := range preferences(record) {
		if some := slices.DeleteFunc(slices.Clone(fresh), func(host *sandbox.Host) bool { return !prefer(host) }); len(some) > 0 {
			fresh = some
			break
		}
	}
	// The seed is now, so the same arguments give the same choice and a simulation can be repeated.
	dice := rand.New(rand.NewPCG(uint64(now.UnixNano()), 0))
	first := dice.IntN(len(fresh))
	a, b := fresh[first], fresh[(first+1+dice.IntN(max(1, len(fresh)-1)))%len(fresh)]
	if b.Load() < a.Load() {
		return b
	}
	return a
}

// imageAffinity is the load up to which a host draws sandboxes for having their
// image. Beyond it the others get their turn, and fetch it.
const imageAffinity = 0.5

// preferences are the reasons to favour a host, strongest first.
func preferences(record *sandbox.Sandbox) []func(*sandbox.Host) bool {
	variant, moving := sandbox.Variant(record.Image.Digest, record.Shape), record.Head().Action == sandbox.Migrate
	return []func(*sandbox.Host) bool{
		func(host *sandbox.Host) bool { return record.Saved == nil && host.Warm[variant].Ready > 0 },
		func(host *sandbox.Host) bool { return (host.ID == record.LastHost) != moving },
		func(host *sandbox.Host) bool {
			return host.Load() < imageAffinity && slices.Contains(host.Images, record.Image.Digest)
		},
	}
}

// Incompatible says why no live host can ever take the head of the line, or nil.
// With no live host at all nothing is known yet.
func Incompatible(hosts []*sandbox.Host, record *sandbox.Sandbox, now time.Time) *sandbox.Error {
	saved := memoryOf(record)
	alive := slices.DeleteFunc(slices.Clone(hosts), func(host *sandbox.Host) bool { return !host.Alive(now) })
	if len(alive) == 0 || slices.ContainsFunc(alive, func(host *sandbox.Host) bool { return host.CanRestore(saved) }) {
		return nil
	}
	return sandbox.Errorf(sandbox.CodeIncompatibleSnapshot,
		"no host can restore memory that was saved by %s; start the sandbox with discard_memory to boot it from its disk", saved.Memory)
}

// OutOfTime returns the error for an operation that has waited too long for a host. It names what was lacking.
func OutOfTime(hosts []*sandbox.Host, record *sandbox.Sandbox, waited time.Duration, now time.Time) *sandbox.Error {
	var lacking sandbox.Feature
	for _, host := range hosts {
		if !host.Open(now) {
			continue
		}
		if lacking = record.Lacks(host.Features); lacking == "" {
			break
		}
	}
	if lacking != "" {
		return sandbox.Errorf(sandbox.CodeCapacityUnavailable, "no host had the feature %s within %s: the hosts run an earlier release",
			lacking, waited)
	}
	cause := sandbox.Errorf(sandbox.CodeCapacityUnavailable, "no host had room for %s within %s", record.Shape.Describe(), waited)
	if len(record.Head().RefusedBy) > 0 {
		// The hosts' records show room then, so nothing else would point an operator to the disk.
		cause.Message += "; a host turned it away, as one does that lacks the free disk space to suspend it"
	}
	return cause
}
