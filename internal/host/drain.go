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
	var moving []sandbox.Shape
	for _, r := range h.allResidents() {
		switch m := r.published.Load(); {
		case mode == "":
			r.evict.Store(false)
		case m == nil:
		case r.evict.Load():
			moving = append(moving, m.Shape)
		default:
			staying = append(staying, r)
		}
	}
	for _, r := range staying {
		m := r.published.Load()
		if len(moving) >= movesAtOnce {
			return
		}
		if m != nil && (mode == sandbox.DrainForced || h.othersFit(fleet, append(moving, m.Shape))) {
			moving = append(moving, m.Shape)
			r.evict.Store(true)
			nudge(r.bell)
		}
	}
}

// othersFit says whether the open hosts that can restore this one's snapshots have room for all shapes.
func (h *Host) othersFit(fleet *store.Fleet, shapes []sandbox.Shape) bool {
	hosts, err := fleet.Hosts(h.life, healthInterval)
	if err != nil {
		return false
	}
	var others []sandbox.Host
	for _, other := range hosts {
		if other.Open(time.Now()) && slices.Contains(other.Compat, h.compat) {
			others = append(others, *other)
		}
	}
	for _, shape := range shapes {
		i := slices.IndexFunc(others, func(other sandbox.Host) bool { return other.Reserved.Plus(shape).Within(other.Capacity) })
		if i < 0 {
			return false
		}
		others[i].Reserved = others[i].Reserved.Plus(shape)
	}
	return true
}
