package host

import (
	"maps"
	"slices"
	"sync"

	"sandbar/internal/host/access"
	"sandbar/internal/sandbox"
)

var _ access.Host = (*Host)(nil)

// Ring implements access.Host.
func (h *Host) Ring(id string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if r := h.residents[id]; r != nil {
		nudge(r.bell)
	} else {
		h.startWorker(id, nil)
	}
}

// Sandboxes implements access.Host.
func (h *Host) Sandboxes() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Keys(h.residents))
}

// Acquire implements access.Host.
func (h *Host) Acquire(id string, source sandbox.Source) (*access.Guest, error) {
	if !h.Ready() {
		return nil, access.ErrFenced
	}
	r := h.resident(id)
	if r == nil {
		return nil, access.ErrNotHere
	}
	return r.door.enter(source)
}

// Operation implements access.Host.
func (h *Host) Operation(sandboxID, id string) *sandbox.Operation {
	if r := h.resident(sandboxID); r != nil {
		if record := r.known.Load(); record != nil && record.Placed() && record.Host == h.id {
			if op := record.Operation(id); op != nil {
				return op
			}
		}
	}
	// Second, since an operation is added here before it leaves the worker's record.
	if op, ok := h.ended.Peek(id); ok && op.Sandbox == sandboxID {
		return op
	}
	return nil
}

// Console implements access.Host.
func (h *Host) Console(id string) ([]byte, error) {
	m := h.machineOf(id)
	if m == nil {
		return nil, access.ErrNotHere
	}
	return h.Driver.Console(m.Spec)
}

// Egress implements access.Host.
func (h *Host) Egress(id string) (sandbox.EgressReport, error) {
	m := h.machineOf(id)
	if m == nil {
		return sandbox.EgressReport{}, access.ErrNotHere
	}
	return m.egressReport(), nil
}

// Changed implements access.Host.
func (h *Host) Changed(id string) (<-chan struct{}, func()) { return h.changes.watch(id) }

func (h *Host) resident(id string) *resident {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.residents[id]
}

func (h *Host) machineOf(id string) *machine {
	if r := h.resident(id); r != nil {
		return r.published.Load()
	}
	return nil
}

func (h *Host) allResidents() []*resident {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Values(h.residents))
}

func (h *Host) ringResidents() {
	for _, r := range h.allResidents() {
		nudge(r.bell)
	}
}

// changes tells those who wait on a sandbox to look again.
type changes struct {
	mu      sync.Mutex
	waiting map[string]map[chan struct{}]bool
}

func (c *changes) watch(id string) (<-chan struct{}, func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waiting == nil {
		c.waiting = map[string]map[chan struct{}]bool{}
	}
	if c.waiting[id] == nil {
		c.waiting[id] = map[chan struct{}]bool{}
	}
	changed := make(chan struct{})
	c.waiting[id][changed] = true
	return changed, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if delete(c.waiting[id], changed); len(c.waiting[id]) == 0 {
			delete(c.waiting, id)
		}
	}
}

func (c *changes) announce(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for changed := range c.waiting[id] {
		close(changed)
	}
	delete(c.waiting, id)
}
