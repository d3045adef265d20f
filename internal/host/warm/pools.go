package warm

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"sandbar/internal/host/node"
	"sandbar/internal/host/vm"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
	"sandbar/internal/syncutil"
)

const (
	poolTick = time.Second
	// poolListAge bounds how long a change to the pools, or to the fleet that shares them, goes unnoticed.
	poolListAge = 5 * time.Second
	// Every host reads the whole fleet, so in a large one each does so less often.
	fleetAgePerHost = 100 * time.Millisecond
	// poolCheckInterval is how often each member's agent must answer.
	poolCheckInterval = 15 * time.Second
	// poolBackOff follows a member that failed to start.
	poolBackOff = 10 * time.Second
)

// Pools keeps this host's share of each warm pool. A member has no record and
// no state file. It is claimed by being taken from a list, so at most once, and it
// does not outlive the daemon. Pools is safe for concurrent use.
type Pools struct {
	node  *node.Node
	boots *BootSnapshots
	// fleetAge is how old the list of hosts may be. Only Keep uses it.
	fleetAge time.Duration

	mu    sync.Mutex
	ready []*member
	// The rest are by sandbox.Variant.
	warming, claimed map[string]int
	failedAt         map[string]time.Time
}

type member struct {
	*vm.VM
	variant     string
	reservation *node.Reservation
	checkedAt   time.Time
}

// NewPools returns empty Pools.
func NewPools(boots *BootSnapshots) *Pools {
	return &Pools{node: boots.node, boots: boots, warming: map[string]int{}, claimed: map[string]int{}, failedAt: map[string]time.Time{}}
}

// Claim takes a member out of a pool, or returns nil. The caller has a reservation of its own for it.
func (p *Pools) Claim(variant string) *vm.VM {
	m := p.take(func(m *member) bool { return m.variant == variant && m.Alive() })
	if m == nil {
		return nil
	}
	m.reservation.Release()
	p.count(p.claimed, variant, 1)
	m.OnRemoved(func() { p.count(p.claimed, variant, -1) })
	return m.VM
}

func (p *Pools) count(counts map[string]int, variant string, by int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if counts[variant] += by; counts[variant] == 0 {
		delete(counts, variant)
	}
}

// MakeRoom gives up members until the sandboxes and builds that have reserved capacity fit.
func (p *Pools) MakeRoom() {
	for p.node.Capacity.Overfull() && p.discard(func(*member) bool { return true }) {
	}
}

func (p *Pools) take(match func(*member) bool) *member {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.ready, match)
	if i < 0 {
		return nil
	}
	taken := p.ready[i]
	p.ready = slices.Delete(p.ready, i, i+1)
	return taken
}

func (p *Pools) discard(match func(*member) bool) bool {
	m := p.take(match)
	if m != nil {
		m.Destroy()
	}
	return m != nil
}

// Counts tells of each pool's members, by sandbox.Variant.
func (p *Pools) Counts() map[string]sandbox.PoolCount {
	p.mu.Lock()
	defer p.mu.Unlock()
	ready := map[string]int{}
	for _, m := range p.ready {
		ready[m.variant]++
	}
	counts := map[string]sandbox.PoolCount{}
	for _, known := range []map[string]int{ready, p.warming, p.claimed} {
		for variant := range known {
			counts[variant] = sandbox.PoolCount{Ready: ready[variant], Warming: p.warming[variant], Claimed: p.claimed[variant]}
		}
	}
	return counts
}

// Keep fills and trims the pools until ctx ends.
func (p *Pools) Keep(ctx context.Context) {
	fleet := store.NewFleet(p.node.Store)
	var wanted []*sandbox.WarmPool
	var readAt time.Time
	for syncutil.Sleep(ctx, poolTick) {
		if time.Since(readAt) > poolListAge {
			if shares, err := p.shares(ctx, fleet); err == nil {
				wanted, readAt = shares, time.Now()
			}
		}
		if !p.node.TakesVMs(sandbox.Shape{}) || !p.node.Leased() {
			wanted = nil
		}
		p.trim(ctx, wanted)
		for _, pool := range wanted {
			p.refill(ctx, pool)
		}
	}
}

// shares returns the enabled pools, each with this host's part of its target.
func (p *Pools) shares(ctx context.Context, fleet *store.Fleet) ([]*sandbox.WarmPool, error) {
	all, err := store.WarmPools.List(ctx, p.node.Store, store.AllWarmPools)
	if all = slices.DeleteFunc(all, func(pool *sandbox.WarmPool) bool { return !pool.Enabled }); len(all) == 0 {
		return nil, err
	}
	hosts, err := fleet.Hosts(ctx, p.fleetAge)
	p.fleetAge = max(poolListAge, min(time.Duration(len(hosts))*fleetAgePerHost, p.node.Settings.HostLease/2))
	open := slices.DeleteFunc(slices.Clone(hosts), func(h *sandbox.Host) bool { return !h.Open(time.Now()) })
	rank := slices.IndexFunc(open, func(h *sandbox.Host) bool { return h.ID == p.node.ID })
	if rank < 0 {
		return nil, err
	}
	for _, pool := range all {
		pool.Target = (pool.Target + len(open) - 1 - rank) / len(open)
	}
	return all, nil
}

// trim discards the members that are dead or not wanted, and checks on the rest.
func (p *Pools) trim(ctx context.Context, wanted []*sandbox.WarmPool) {
	targets := map[string]int{}
	for _, pool := range wanted {
		targets[sandbox.Variant(pool.Image.Digest, pool.Shape)] += pool.Target
	}
	for p.discard(func(m *member) bool { return !m.Alive() }) {
	}
	for variant, count := range p.Counts() {
		for range count.Ready - targets[variant] {
			p.discard(func(m *member) bool { return m.variant == variant })
		}
	}
	p.MakeRoom()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, m := range p.ready {
		if time.Since(m.checkedAt) > poolCheckInterval {
			m.checkedAt = time.Now()
			go p.check(ctx, m)
		}
	}
}

func (p *Pools) check(ctx context.Context, m *member) {
	ctx, cancel := context.WithTimeout(ctx, poolCheckInterval)
	defer cancel()
	if _, err := m.Agent.Ping(ctx); err != nil && p.discard(func(each *member) bool { return each == m }) {
		slog.Warn("a warm member did not answer, and is replaced", "error", err)
	}
}

func (p *Pools) refill(ctx context.Context, pool *sandbox.WarmPool) {
	variant := sandbox.Variant(pool.Image.Digest, pool.Shape)
	count := p.Counts()[variant]
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.failedAt[variant]) < poolBackOff {
		return
	}
	for range min(pool.Target-count.Ready-count.Warming, pool.RefillPerTick, pool.MaxWarming-count.Warming) {
		reservation := p.node.Capacity.ReserveSpare(pool.Shape)
		if reservation == nil {
			return
		}
		p.warming[variant]++
		go p.warm(ctx, pool, variant, reservation)
	}
}

func (p *Pools) warm(ctx context.Context, pool *sandbox.WarmPool, variant string, reservation *node.Reservation) {
	ctx, cancel := context.WithTimeout(ctx, p.node.Settings.TimeLimit(pool.Shape))
	defer cancel()
	started, err := p.startMember(ctx, pool)
	defer p.node.ReportSoon()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.warming[variant]--; p.warming[variant] == 0 {
		delete(p.warming, variant)
	}
	if err != nil {
		slog.Warn("cannot start a warm member", "pool", pool.ID, "error", err)
		p.failedAt[variant] = time.Now()
		reservation.Release()
		return
	}
	started.OnRemoved(reservation.Release)
	p.ready = append(p.ready, &member{started, variant, reservation, time.Now()})
}

func (p *Pools) startMember(ctx context.Context, pool *sandbox.WarmPool) (*vm.VM, error) {
	from := vm.Origin{Image: pool.Image, Shape: pool.Shape, Whole: true}
	return p.boots.Restore(ctx, pool.Image.Owner, from, func(started *vm.VM) error {
		// A restored guest's first call is its slowest, so it is made now and not in the claim.
		if err := started.Configure(ctx, &sandbox.Sandbox{Image: pool.Image}); err != nil {
			started.Destroy()
			return err
		}
		started.RehearseClaim(ctx)
		return nil
	})
}
