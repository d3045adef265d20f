// Package placement finds hosts for sandboxes and builds, and rings the doorbells that
// set hosts and the dispatcher to work.
package placement

import (
	"context"
	"log/slog"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"sandbar/internal/queue"
	"sandbar/internal/settings"
	"sandbar/internal/store"
	"sandbar/internal/syncutil"
	"sandbar/internal/telemetry"
)

const (
	// AcceptFleetAge and DispatchFleetAge are how old the list of hosts may be for the API and for
	// the dispatcher. The dispatcher's is newer, since it gets what did not fit by the API's.
	AcceptFleetAge   = 2 * time.Second
	DispatchFleetAge = 500 * time.Millisecond
	// RoundPause is the pause between rounds of the waiting list.
	RoundPause = time.Second
	// ringTimeout bounds what a slow queue adds to a request that is already accepted.
	ringTimeout = 3 * time.Second
)

// Ringer sends doorbells; see queue.Queues.
type Ringer interface {
	Ring(ctx context.Context, url string, bell queue.Doorbell, delay time.Duration) error
}

// Placer is one process's view of the fleet and of the work that waits for room. It is safe for concurrent use.
type Placer struct {
	Fleet *store.Fleet

	settings *settings.Service
	store    *store.Store
	queue    Ringer
	// backlogs has the organizations that this process has seen waiting for room.
	backlogs      *lru.Cache[string, *backlog]
	lastRoundCall roundCall
}

// New returns a Placer that knows no host yet.
func New(set *settings.Service, table *store.Store, doorbells Ringer) *Placer {
	backlogs, _ := lru.New[string, *backlog](cachedBacklogs) // fails only for a size below 1
	return &Placer{Fleet: store.NewFleet(table), settings: set, store: table, queue: doorbells, backlogs: backlogs}
}

// RingHost is Ring for a host's own queue.
func (p *Placer) RingHost(ctx context.Context, hostID string, bell queue.Doorbell) {
	host, err := p.Fleet.Host(context.WithoutCancel(ctx), hostID)
	if err != nil {
		slog.WarnContext(ctx, "cannot find the host to ring", "sandbox_id", bell.Sandbox, "build_id", bell.Build, "host", hostID, "error", err)
		return
	}
	p.Ring(ctx, host.QueueURL, bell, 0)
}

// RingDispatcher is Ring for the dispatcher's queue.
func (p *Placer) RingDispatcher(ctx context.Context, bell queue.Doorbell, delay time.Duration) {
	p.Ring(ctx, p.settings.DispatchQueueURL, bell, delay)
}

// RingForSandboxes is RingDispatcher for each of many sandboxes.
func (p *Placer) RingForSandboxes(ctx context.Context, ids []string) {
	_ = syncutil.ForEach(ids, func(id string) error {
		p.RingDispatcher(ctx, queue.Doorbell{Sandbox: id}, 0)
		return nil
	})
}

// Ring only logs a failure: the change is made, and the reconciler rings again.
func (p *Placer) Ring(ctx context.Context, url string, bell queue.Doorbell, delay time.Duration) {
	ctx, span := telemetry.Step(ctx, "sqs ring")
	defer span.End()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), ringTimeout)
	defer cancel()
	if err := p.queue.Ring(ctx, url, bell, delay); err != nil {
		slog.WarnContext(ctx, "cannot ring", "sandbox_id", bell.Sandbox, "error", err)
	}
}

// roundCall is the round that this process last asked for.
type roundCall struct {
	sync.Mutex
	number int64
	at     time.Time
}

// CallRound makes sure that a round will see the tickets written so far. It only
// logs a failure: the reconciler calls again.
func (p *Placer) CallRound(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), ringTimeout)
	defer cancel()
	rounds, err := store.ReadRounds(ctx, p.store)
	if err != nil {
		slog.WarnContext(ctx, "cannot ask for a round of the waiting list", "error", err)
		return
	}
	next, last := rounds.Number+1, &p.lastRoundCall
	last.Lock()
	repeated := last.number == next && time.Since(last.at) < RoundPause
	if !repeated {
		last.number, last.at = next, time.Now()
	}
	last.Unlock()
	if !repeated {
		p.Ring(ctx, p.settings.DispatchQueueURL, queue.Doorbell{Round: next}, RoundPause)
	}
}
