package sandbox

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// MaxTurnWait is how long a build waits for its turn in its organization.
const MaxTurnWait = 6 * time.Hour

// AwaitsTurn says that the build is held back by its organization's quotas or other builds.
func (b *Build) AwaitsTurn() bool { return b.State == BuildQueued && !b.HasTurn && b.Host == "" }

// TakeTurn lets the build look for a host, for up to capacityWait.
func (b *Build) TakeTurn(capacityWait time.Duration, now time.Time) {
	b.HasTurn = true
	// A build can lose its turn and get it again, which must not prolong its wait.
	if deadline := now.Add(capacityWait); deadline.Before(b.Deadline) {
		b.Deadline = deadline
	}
}

// BuildCharge is what an unfinished build counts for.
type BuildCharge struct {
	Shape Shape `json:"shape"`
	// Held says that it counts against the quotas: it has its turn, or a host.
	Held bool `json:"held,omitempty"`
	// Metered says that its seconds count: it has a host.
	Metered bool `json:"metered,omitempty"`
}

// HeldDiskMiB is what the build takes of the quota disk_mib.
func (c BuildCharge) HeldDiskMiB() int64 {
	if !c.Held {
		return 0
	}
	return int64(c.Shape.DiskMiB)
}

// Charge is zero for a build that has no recipe yet, has ended, or is nil. So it is for a
// conversion that awaits its turn: there can be thousands, and the ledger is one item.
func (b *Build) Charge() BuildCharge {
	if b == nil || b.State == BuildWaiting || b.Ended() || b.Converts() && b.AwaitsTurn() {
		return BuildCharge{}
	}
	return BuildCharge{Shape: b.Shape, Held: !b.AwaitsTurn(), Metered: b.Host != ""}
}

// BuildLedger lists an organization's queued and running builds, each as it is
// counted in the usage. The builds' own records cannot say that: a host of the
// first release erases fields that it does not know, and ends a build without
// touching the counters.
type BuildLedger struct {
	Org string `json:"org"`
	// Charges are keyed by the build's id.
	Charges map[string]BuildCharge `json:"charges,omitempty"`
	// Conversions are those that have their turn. They are metered, but count against no quota.
	// The sandboxes that wait for them hold quota already, and might leave them none for ever.
	Conversions map[string]BuildCharge `json:"conversions,omitempty"`
	ReviewedAt  time.Time              `json:"reviewed_at"`
}

// Next returns the id of the oldest build that awaits its turn, or "".
func (l *BuildLedger) Next() string {
	for _, id := range slices.Sorted(maps.Keys(l.Charges)) {
		if !l.Charges[id].Held {
			return id
		}
	}
	return ""
}

// HasShareFor says whether the organization's builds, with one more, would take
// at most half of the open hosts. One alone always may, or a small or empty
// fleet would build nothing.
func (l *BuildLedger) HasShareFor(shape Shape, hosts []*Host, now time.Time) bool {
	held := heldBy(l.Charges)
	return held == Resources{} || withinHalf(held.Plus(shape), hosts, now)
}

func heldBy(sets ...map[string]BuildCharge) (held Resources) {
	for _, charges := range sets {
		for _, charge := range charges {
			if charge.Held {
				held = held.Plus(charge.Shape)
			}
		}
	}
	return held
}

func withinHalf(taken Resources, hosts []*Host, now time.Time) bool {
	var fleet Resources
	diskUnlimited := false
	for _, host := range hosts {
		if host.Open(now) {
			fleet = fleet.Plus(Shape(host.Capacity))
			diskUnlimited = diskUnlimited || host.Capacity.DiskMiB == 0
		}
	}
	if diskUnlimited {
		fleet.DiskMiB = 0
	}
	return taken.Times(2).Within(fleet)
}

// RefuseBuild says why a build could not start even with nothing else in use, or is nil.
func (l Limits) RefuseBuild(shape Shape) *Error {
	for _, quota := range CountedQuotas {
		needed := shape.Amounts()[quota]
		if limit, limited := l.Quotas[quota]; limited && needed > limit {
			refusal := QuotaExceeded(quota, limit, 0, needed)
			refusal.Message = fmt.Sprintf("the organization's quota of %s is %d, and this build alone needs %d", quota, limit, needed)
			return refusal
		}
	}
	return nil
}

// TooLargeForAll says that there are live hosts, and that none could hold the shape even if it were empty.
func TooLargeForAll(hosts []*Host, shape Shape, now time.Time) bool {
	alive := slices.DeleteFunc(slices.Clone(hosts), func(host *Host) bool { return !host.Alive(now) })
	return len(alive) > 0 && !slices.ContainsFunc(alive, func(host *Host) bool { return Resources{}.Plus(shape).Within(host.Capacity) })
}
