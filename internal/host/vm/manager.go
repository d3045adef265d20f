// Package vm is one virtual machine with its files, its network namespace and its
// agent: starting it, saving it, finding it again after a restart, and removing it.
// It reads no sandbox's record and writes none.
package vm

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"sandbar/internal/blockserver"
	"sandbar/internal/host/localdisk"
	"sandbar/internal/host/node"
	"sandbar/internal/sandbox"
	"sandbar/internal/snapshot"
	"sandbar/internal/snapshot/cache"
	"sandbar/internal/vmm"
)

// maxRecentImages bounds the host's record, which every placement reads.
const maxRecentImages = 32

// Cache is what VMs need of the host's copies of layers and snapshots; see cache.Cache.
type Cache interface {
	Load(ctx context.Context, startsFrom string, wants ...cache.Want) ([]*cache.Entry, error)
	Partial(ctx context.Context, file cache.File) (*cache.Entry, error)
	Hold(file cache.File) (release func())
	Recovered()
	NoteStart(ctx context.Context, ref string, touched snapshot.StartList)
	Save(ctx context.Context, request snapshot.SaveRequest) (snapshot.Saved, error)
	SaveRunningDisk(ctx context.Context, disk cache.RunningDisk) (snapshot.Saved, error)
}

// Config holds what a Manager is made of.
type Config struct {
	Node   *node.Node
	Driver vmm.Driver
	// Kept are other versions of Driver's VMM, which only restore their own
	// snapshots. Driver attaches to and destroys the VMs of any version.
	Kept []vmm.Driver
	// Agent is the program guestd, which every VM that this host boots runs.
	Agent   []byte
	Disk    localdisk.FS
	Network Network
	Cache   Cache
	// Blocks is nil on a machine that cannot load on demand, where every file is fetched whole.
	Blocks *blockserver.Supervisor
	// EgressCap reads an organization's cap, which is nil if it has none.
	EgressCap func(ctx context.Context, org string) (*sandbox.NetworkPolicy, error)
	// OnHold is told of each VM that is held. It must not block, and must not use the VM.
	OnHold func(*VM)
	// ConcurrentStarts bounds the VMs that are starting at once. Zero goes by the machine's cores.
	ConcurrentStarts int
}

// Manager makes the VMs of one host. It is safe for concurrent use.
type Manager struct {
	Config
	// Setup is a digest of all that this host puts into a boot snapshot beside the template.
	Setup string
	// AgentTimeout is how long a guest's agent may be silent.
	AgentTimeout time.Duration

	// life ends when the daemon is to exit. VMs go on.
	life                          context.Context
	bootID                        string
	bootTimeout                   time.Duration
	starting                      chan struct{}
	suspendTurns, checkpointTurns saveTurns
	diskSaveTurns                 saveTurns
	// quickFlush is the longest flush after which a guest's disk is frozen, since its writers may wait as long again.
	quickFlush time.Duration
	// awaited counts the starts and snapshots under way, to which background saves give way.
	awaited atomic.Int32
	// savePauses counts the guests that background saves have paused. None is paused once exiting is set.
	savePauses atomic.Int32
	exiting    atomic.Bool

	mu           sync.Mutex
	recentImages []string
	// online are the VMs whose egress is served, oldest first.
	online []*VM
}

// NewManager returns a Manager that works until ctx ends.
func NewManager(ctx context.Context, cfg Config) (_ *Manager, err error) {
	bootTimeout, agentTimeout, quickFlush, starts := 20*time.Second, 20*time.Second, time.Second, 4*runtime.NumCPU()
	if cfg.Driver.Info().Emulated {
		// Emulated starts compete for the cores, and a burst would starve them all.
		bootTimeout, agentTimeout, quickFlush, starts = 5*time.Minute, 3*time.Minute, 5*time.Second, runtime.NumCPU()
	}
	m := &Manager{
		Config: cfg, life: ctx, Setup: setupOf(cfg.Driver, cfg.Agent), starting: make(chan struct{}, cmp.Or(cfg.ConcurrentStarts, starts)),
		bootTimeout: cmp.Or(cfg.Node.Settings.BootTimeout, bootTimeout), AgentTimeout: cmp.Or(cfg.Node.Settings.AgentTimeout, agentTimeout),
		suspendTurns: newSaveTurns(cfg.Node.Settings), checkpointTurns: newSaveTurns(cfg.Node.Settings),
		diskSaveTurns: newDiskSaveTurns(cfg.Node.Settings), quickFlush: quickFlush,
	}
	if err := m.Disk.MkdirAll(m.dir()); err != nil {
		return nil, fmt.Errorf("make the directory for VMs: %w", err)
	}
	m.bootID, err = m.Disk.BootID()
	return m, err
}

func (m *Manager) dir() string { return filepath.Join(m.Node.Settings.Dir, "vms") }

func (m *Manager) beginAwaited() (end func()) {
	m.awaited.Add(1)
	return sync.OnceFunc(func() { m.awaited.Add(-1) })
}

// NoteImage records that the cache has an image now.
func (m *Manager) NoteImage(digest string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	others := slices.DeleteFunc(slices.Clone(m.recentImages), func(each string) bool { return each == digest })
	m.recentImages = append([]string{digest}, others[:min(len(others), maxRecentImages-1)]...)
}

// RecentImages lists the images that the cache probably has, the latest first. Do not change it.
func (m *Manager) RecentImages() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.recentImages
}
