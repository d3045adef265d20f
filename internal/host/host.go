// Package host runs one machine's share of the sandboxes. It joins the parts below it:
//
//   - node is the machine's lease, capacity and health.
//   - worker makes each sandbox's VM agree with its record.
//   - vm is one VM with its files.
//   - warm has boot snapshots and warm pools.
//   - volume keeps the disk from filling.
package host

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"sandbar/internal/blockserver"
	"sandbar/internal/host/localdisk"
	"sandbar/internal/host/node"
	"sandbar/internal/host/vm"
	"sandbar/internal/host/volume"
	"sandbar/internal/host/warm"
	"sandbar/internal/host/worker"
	"sandbar/internal/queue"
	"sandbar/internal/sandbox"
	"sandbar/internal/settings"
	"sandbar/internal/store"
	"sandbar/internal/syncutil"
	"sandbar/internal/vmm"
)

// Queue carries doorbells; see queue.Queues.
type Queue interface {
	node.QueueMaker
	worker.Ringer
	Receive(ctx context.Context, url string, wait time.Duration, deliver func(queue.Doorbell)) error
}

// Cache holds the host's copies of layers and snapshots; see cache.Cache.
type Cache interface {
	vm.Cache
	volume.Cache
	Purge(ctx context.Context) error
}

// Config holds a Host's parts.
type Config struct {
	// ID is from node.ClaimDir, whose lock the caller holds.
	ID       string
	Settings settings.Host
	// URL is where other hosts reach this one, and Certificate what they must see there.
	URL         string
	Certificate []byte

	Store   *store.Store
	Queue   Queue
	Cache   Cache
	Disk    localdisk.FS
	Network vm.Network
	Builder Builder
	// These are as in vm.Config.
	Blocks           *blockserver.Supervisor
	Driver           vmm.Driver
	Kept             []vmm.Driver
	Agent            []byte
	ConcurrentStarts int
}

// Host implements access.Host through its workers.
type Host struct {
	*worker.Group
	Node *node.Node
	VMs  *vm.Manager

	cfg    Config
	boots  *warm.BootSnapshots
	pools  *warm.Pools
	builds *builds
}

// New takes over the VMs that an earlier process left in the state directory. The
// Host works until ctx ends. Its VMs go on after that.
func New(ctx context.Context, cfg Config) (*Host, error) {
	h := &Host{cfg: cfg}
	space, err := volume.Open(cfg.Disk, cfg.Settings.Dir, cfg.Settings.MinFreeDiskMiB<<20, cfg.Cache)
	if err != nil {
		return nil, err
	}
	if h.Node, err = node.New(node.Config{
		ID: cfg.ID, Settings: cfg.Settings, Store: cfg.Store, Queues: cfg.Queue, Volume: space,
		Describe: h.describe, SetFenced: h.setFenced, Rejoin: h.ringAssigned,
	}); err != nil {
		return nil, err
	}
	if h.VMs, err = vm.NewManager(ctx, vm.Config{
		Node: h.Node, Driver: cfg.Driver, Kept: cfg.Kept, Agent: cfg.Agent, Disk: cfg.Disk, Network: cfg.Network, Cache: cfg.Cache, Blocks: cfg.Blocks,
		EgressCap: h.readEgressCap, OnHold: func(held *vm.VM) { h.RingOwner(held) }, ConcurrentStarts: cfg.ConcurrentStarts,
	}); err != nil {
		return nil, err
	}
	h.boots = warm.NewBootSnapshots(ctx, h.VMs)
	h.pools = warm.NewPools(h.boots)
	shared := worker.Config{Node: h.Node, Queue: cfg.Queue, VMs: h.VMs, Boots: h.boots, Pools: h.pools}
	h.Group = worker.NewGroup(ctx, shared)
	h.builds = &builds{Config: shared, life: ctx, builder: cfg.Builder, bells: map[string]syncutil.Signal{}}
	cfg.Network.SetFenced(true)
	found, err := h.VMs.Recover(ctx)
	if err != nil {
		return nil, err
	}
	h.Adopt(found)
	return h, nil
}

// Run joins the fleet and answers doorbells until ctx ends.
func (h *Host) Run(ctx context.Context) {
	for _, loop := range []func(context.Context){
		h.Node.KeepLease, h.answerDoorbells, h.KeepDraining, h.pools.Keep, h.boots.PrepareBuiltins,
		h.keepVolume, h.keepCaps, h.keepCleaningUp, h.keepCachePurged,
	} {
		go loop(ctx)
	}
	<-ctx.Done()
}

// Close suspends every sandbox, destroys the other VMs and gives up the lease.
// If ctx ends first, what could not be suspended keeps running.
func (h *Host) Close(ctx context.Context) error {
	h.Node.BeginClosing()
	h.RingAll()
	h.builds.ringAll()
	for h.Node.Capacity.Reservations() > len(h.Node.Health.StuckVMs()) || len(h.Sandboxes()) > 0 {
		if !syncutil.Sleep(ctx, 50*time.Millisecond) {
			return fmt.Errorf("suspend the last %d sandboxes: %w", len(h.Sandboxes()), ctx.Err())
		}
	}
	return h.Node.ReleaseLease(ctx)
}

func (h *Host) describe(record *sandbox.Host) {
	record.URL, record.Certificate, record.Features = h.cfg.URL, h.cfg.Certificate, sandbox.Features
	record.Compat, record.Setup, record.Images, record.Warm = h.VMs.Restores(), h.VMs.Setup, h.VMs.RecentImages(), h.pools.Counts()
	record.SavesBehind = h.SavesBehind()
}

func (h *Host) setFenced(fenced bool) {
	if h.cfg.Network.SetFenced(fenced); fenced {
		h.Fence()
	}
}

// ringAssigned looks at every sandbox and build that the table or this machine says is here.
func (h *Host) ringAssigned(ctx context.Context) error {
	h.RingAll()
	sandboxes, sandboxesErr := h.cfg.Store.Links(ctx, store.SandboxesOn(h.ID()))
	for _, id := range sandboxes {
		h.Ring(id)
	}
	assignedBuilds, buildsErr := h.cfg.Store.Links(ctx, store.BuildsOn(h.ID()))
	for _, id := range assignedBuilds {
		h.builds.ring(id)
	}
	return errors.Join(sandboxesErr, buildsErr)
}

func (h *Host) answerDoorbells(ctx context.Context) {
	for ctx.Err() == nil {
		url := h.Node.QueueURL()
		if url == "" {
			syncutil.Sleep(ctx, 50*time.Millisecond)
			continue
		}
		err := h.cfg.Queue.Receive(ctx, url, h.cfg.Settings.QueuePoll, h.answer)
		if err == nil || ctx.Err() != nil {
			continue
		}
		if queue.IsMissing(err) {
			h.Node.ReplaceQueue()
		}
		slog.Warn("cannot receive doorbells", "error", err)
		syncutil.Sleep(ctx, time.Second)
	}
}

func (h *Host) answer(bell queue.Doorbell) {
	switch {
	case bell.Build != "":
		h.builds.ring(bell.Build)
	case bell.Sandbox != "":
		h.Ring(bell.Sandbox)
	default:
		h.Node.ReportSoon()
	}
}
