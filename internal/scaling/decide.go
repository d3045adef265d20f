package scaling

import (
	"slices"
	"time"

	"sandbar/internal/sandbox"
	"sandbar/internal/settings"
	"sandbar/internal/store"
)

const (
	// scaleInMargin is the percentage that must be free beyond the spare for a
	// host to go, so that a load at the threshold does not move the fleet to and fro.
	scaleInMargin = 10
	// removalPause lets the group's description catch up with a termination.
	removalPause = 30 * time.Second
	// heartbeatPause is far below the hook's timeout of an hour.
	heartbeatPause = 5 * time.Minute
	// suspendTime is how long after DrainWait a host should be empty.
	suspendTime = 30 * time.Minute
)

// Plan is what a pass is to do.
type Plan struct {
	// Wanted is the group's size that the work calls for, whatever its ceiling.
	Wanted int
	// Missing is how many more hosts should be serving.
	Missing int
	// Desired is the desired capacity to set, ahead of the terminations.
	Desired   int
	Terminate []Termination
	Drain     []Drain
	// Heartbeat and Complete name instances that wait at the hook.
	Heartbeat, Complete []string
	// Admit and Abandon name instances that wait at the launch hook.
	Admit, Abandon []string
	// PausedUntil is set while failed starts keep the fleet from growing.
	PausedUntil time.Time
	// Overdue counts the leaving hosts that should be empty by now.
	Overdue int
}

// Reason is why an instance is terminated.
type Reason string

// The reasons.
const (
	Surplus         Reason = "surplus"
	NeverRegistered Reason = "never_registered"
	HostLost        Reason = "host_lost"
)

// Termination ends one instance, by way of the hook.
type Termination struct {
	Instance string
	Reason   Reason
	// Shrink lowers the desired capacity, so that no other takes its place.
	Shrink bool
}

// Drain sets one host's mode.
type Drain struct {
	Host string
	Mode sandbox.DrainMode
}

// Decide says what to do with the fleet, and what to remember. It changes none of its arguments.
func Decide(policy settings.Scaling, fleet *Fleet, before store.ScalerMemory) (Plan, store.ScalerMemory) {
	d := decision{Fleet: fleet, policy: policy, memory: before}
	if newest := fleet.newest(); newest != nil {
		d.memory.HostSize, d.memory.InstanceType = newest.Host.Capacity, newest.Type
	}
	d.memory.Silent = since(before.Silent, ids(fleet.where(func(i *Instance) bool { return !i.alive(fleet.Now) })), fleet.Now)
	d.memory.Leaving = since(before.Leaving, ids(fleet.where((*Instance).terminating)), fleet.Now)
	d.memory.Heartbeats = map[string]time.Time{}
	d.judgeStarts(before.Silent)
	roomComing := d.size()
	for _, i := range fleet.where((*Instance).terminating) {
		d.seeOff(i, roomComing, before.Heartbeats[i.ID])
	}
	return d.plan, d.memory
}

type decision struct {
	*Fleet
	policy settings.Scaling
	memory store.ScalerMemory
	plan   Plan
}

// since says for each key when it was first seen, in an unbroken row of passes.
func since(before map[string]time.Time, keys []string, now time.Time) map[string]time.Time {
	after := map[string]time.Time{}
	for _, key := range keys {
		if after[key] = before[key]; after[key].IsZero() {
			after[key] = now
		}
	}
	return after
}

func ids(instances []*Instance) (all []string) {
	for _, i := range instances {
		all = append(all, i.ID)
	}
	return all
}

// givenUp says why an instance with no live host is past waiting for, or "".
// It goes by what passes saw and not by the lease, since every lease lapses
// while the table is down, and hosts renew them once it is back.
func (d *decision) givenUp(i *Instance) Reason {
	silentSince, silent := d.memory.Silent[i.ID]
	switch {
	case silent && i.Host == nil && d.Now.Sub(silentSince) >= d.policy.StartTimeout:
		return NeverRegistered
	case silent && i.Host != nil && d.Now.Sub(silentSince) >= d.lostPatience():
		return HostLost
	}
	return ""
}

// lostPatience is longer when several hosts are lost and none lives. The fault
// is then likely the network's, and their VMs still run.
func (d *decision) lostPatience() time.Duration {
	registered := d.where(func(i *Instance) bool { return i.Host != nil })
	if len(registered) > 1 && !slices.ContainsFunc(registered, func(i *Instance) bool { return i.alive(d.Now) }) {
		return max(d.policy.ReplaceAfter, d.policy.StartTimeout)
	}
	return d.policy.ReplaceAfter
}

// size plans the desired capacity and the terminations, and says whether a new host is on its way.
func (d *decision) size() (roomComing bool) {
	active, serving := d.where(func(i *Instance) bool { return i.Phase == Active }), len(d.serving())
	var dead []*Instance
	starting, held := 0, 0
	for _, i := range active {
		switch {
		case d.givenUp(i) != "":
			dead = append(dead, i)
		case i.Host == nil:
			starting++
		case !i.Host.Open(d.Now):
			held++ // it takes a place in the group, and no sandboxes
		}
	}
	needed := d.hostsNeeded(d.memory.HostSize, d.policy.SparePercent)
	d.plan.Wanted = max(needed, d.Min) + held
	d.plan.Missing = max(0, d.plan.Wanted-held-serving)
	allowed := min(d.plan.Wanted, d.Max)
	if limit := max(d.Min, serving+starting) + held; allowed > limit && d.Now.Before(d.nextStart()) {
		allowed, d.plan.PausedUntil = limit, d.nextStart()
	}
	desired := max(d.Desired, allowed)
	d.plan.Desired = desired

	keep := max(d.hostsNeeded(d.memory.HostSize, d.policy.SparePercent+scaleInMargin), d.Min) + held
	switch {
	case len(d.memory.Peaks) == 0:
		keep = desired
	case starting > 0:
		// Whoever it was started for may have left, and gets the time to come back.
		keep = max(keep, len(active)-len(dead))
	}
	keep = max(d.notePeak(min(keep, desired)), d.Min)

	// Capacity that the group could not launch is simply given back.
	if floor := max(keep, len(active)); desired > floor {
		desired, d.plan.Desired = floor, floor
	}
	for _, i := range dead {
		shrink := desired > max(allowed, serving+starting+held)
		if shrink {
			desired--
		}
		d.plan.Terminate = append(d.plan.Terminate, Termination{i.ID, d.givenUp(i), shrink})
	}
	// One at a time, and never during a refresh, which has more instances than are desired.
	settled := len(active) == desired && len(dead)+starting+len(d.memory.Leaving) == 0 && d.Now.Sub(d.memory.RemovedAt) >= removalPause
	if victim := d.cheapest(); settled && keep < desired && victim != nil && d.canEmpty(victim) {
		d.plan.Terminate, d.memory.RemovedAt = append(d.plan.Terminate, Termination{victim.ID, Surplus, true}), d.Now
	}
	return d.Max > 0 && desired > serving+held
}

// notePeak returns the most hosts that were called for within ScaleInAfter.
func (d *decision) notePeak(hosts int) int {
	d.memory.Peaks = slices.DeleteFunc(slices.Clone(d.memory.Peaks), func(p store.Peak) bool {
		return p.Hosts <= hosts || d.Now.Sub(p.At) >= d.policy.ScaleInAfter
	})
	d.memory.Peaks = append(d.memory.Peaks, store.Peak{Hosts: hosts, At: d.Now})
	return d.memory.Peaks[0].Hosts
}

// seeOff empties a terminating instance's host, and holds the hook until nothing would be lost.
func (d *decision) seeOff(i *Instance, roomComing bool, lastHeartbeat time.Time) {
	waited := d.Now.Sub(d.memory.Leaving[i.ID])
	// Only a host that was cordoned before it was seen empty stays so.
	empty := i.Host == nil || i.Host.Drain != "" && i.Host.Sandboxes == 0 && i.GuestsKnown && len(i.Guests) == 0
	if empty || d.givenUp(i) != "" {
		if i.Phase == Hooked {
			d.plan.Complete = append(d.plan.Complete, i.ID)
		}
		return
	}
	mode := sandbox.DrainForced
	if roomComing && waited < d.policy.DrainWait {
		mode = sandbox.DrainGentle
	}
	if i.Host.Drain != mode {
		d.plan.Drain = append(d.plan.Drain, Drain{i.Host.ID, mode})
	}
	if waited >= d.policy.DrainWait+suspendTime {
		d.plan.Overdue++
	}
	if i.Phase == Hooked {
		if d.Now.Sub(lastHeartbeat) >= heartbeatPause {
			d.plan.Heartbeat, lastHeartbeat = append(d.plan.Heartbeat, i.ID), d.Now
		}
		d.memory.Heartbeats[i.ID] = lastHeartbeat
	}
}
