package host

import (
	"slices"
	"time"

	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

// movesAtOnce bounds a drain, so that each guest is still only for its own upload.
const movesAtOnce = 4

// evictSome asks the next few workers of a draining host to move their sandboxes.
func (h *Host) evictSome(fleet *store.Fleet) {
	_, mode := h.health.standing()
	var staying []*resident
	var moving []*machine
	for _, r := range h.allResidents() {
		switch m := r.published.Load(); {
		case mode == "":
			r.evict.Store(false)
		case m == nil:
		case r.evict.Load():
			moving = append(moving, m)
		default:
			staying = append(staying, r)
		}
	}
	for _, r := range staying {
		m := r.published.Load()
		if len(moving) >= movesAtOnce {
			return
		}
		if m != nil && (mode == sandbox.DrainForced || h.othersFit(fleet, append(moving, m))) {
			moving = append(moving, m)
			r.evict.Store(true)
			nudge(r.bell)
		}
	}
}

// othersFit says whether the open hosts have room for all these VMs, and can restore them.
func (h *Host) othersFit(fleet *store.Fleet, machines []*machine) bool {
	hosts, err := fleet.Hosts(h.life, healthInterval)
	if err != nil {
		return false
	}
	var others []sandbox.Host
	for _, other := range hosts {
		if other.Open(time.Now()) {
			others = append(others, *other)
		}
	}
	for _, m := range machines {
		i := slices.IndexFunc(others, func(other sandbox.Host) bool {
			return slices.Contains(other.Compat, m.Compat) && other.Reserved.Plus(m.Shape).Within(other.Capacity)
		})
		if i < 0 {
			return false
		}
		others[i].Reserved = others[i].Reserved.Plus(m.Shape)
	}
	return true
}
