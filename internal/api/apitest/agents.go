//go:build linux

package apitest

import (
	"context"
	"errors"
	"maps"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"sandbar/internal/guest"
	"sandbar/internal/guest/agent"
	"sandbar/internal/host/access"
	"sandbar/internal/sandbox"
)

// withRealAgents is a host whose guests have a real agent in place of the fake VM's.
// Whether and how long a guest may be used is still the worker's decision.
type withRealAgents struct {
	access.Host
	agents *agents
}

func (h withRealAgents) Acquire(id string, source sandbox.Source) (*access.Guest, error) {
	local, err := h.Host.Acquire(id, source)
	if err != nil {
		return nil, err
	}
	if local.Client, err = h.agents.clientOf(local.Sandbox); err != nil {
		local.Release()
		return nil, err
	}
	return local, nil
}

// agents has one agent for each boot of each sandbox. Both hosts reach the same one, so its
// processes survive a move as they do in a VM. But a pause does not freeze them, and a snapshot
// does not hold them or their files.
type agents struct {
	t    *testing.T
	root string

	mu      sync.Mutex
	byBoot  map[boot]*runningAgent
	stopped bool
}

type boot struct {
	sandbox string
	number  int64
}

type runningAgent struct {
	client   *guest.Client
	listener *net.TCPListener
}

func (a *agents) folder(sandboxID string) string { return filepath.Join(a.root, sandboxID) }

func (a *agents) clientOf(record *sandbox.Sandbox) (*guest.Client, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.stopped {
		return nil, access.ErrNotHere
	}
	key := boot{record.ID, record.Boot}
	if a.byBoot[key] == nil {
		started, err := a.start(record)
		if err != nil {
			a.t.Errorf("start the agent of %s: %v", record.ID, err)
			return nil, err
		}
		if a.byBoot == nil {
			a.byBoot = map[boot]*runningAgent{}
		}
		a.byBoot[key] = started
	}
	return a.byBoot[key].client, nil
}

func (a *agents) start(record *sandbox.Sandbox) (*runningAgent, error) {
	folder := a.folder(record.ID)
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return nil, err
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, err
	}
	server := agent.NewServer(agent.Options{Machine: idleMachine{}, OutputBudget: 48 << 20, KeyFile: folder + ".keys", Peer: "127.0.0.1"})
	go func() { _ = server.Serve(listener) }() // it fails only by being closed
	client := guest.NewClient(func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String())
	})
	// HOME keeps shells from reading or writing the real user's own files.
	env := map[string]string{"HOME": folder}
	maps.Copy(env, record.Env)
	return &runningAgent{client, listener}, client.Configure(context.Background(), guest.Config{User: strconv.Itoa(os.Getuid()), Workdir: folder, Env: env})
}

// stop ends every agent, and the processes that still run.
func (a *agents) stop() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stopped = true
	for _, each := range a.byBoot {
		if err := errors.Join(each.killProcesses(), each.client.Close(), each.listener.Close()); err != nil {
			a.t.Errorf("stop an agent: %v", err)
		}
	}
}

func (r *runningAgent) killProcesses() error {
	ctx := context.Background()
	processes, err := r.client.List(ctx)
	for _, process := range processes {
		if process.Exit == nil {
			_ = r.client.Signal(ctx, process.ID, guest.SIGKILL) // it may have ended since the list was made
		}
	}
	return err
}

// MemoryUsed is what every real agent reports as its guest's use, in bytes.
const MemoryUsed = 64 << 20

// idleMachine leaves the kernel of the machine that runs the tests alone.
type idleMachine struct{ agent.Machine }

func (idleMachine) SetClock(time.Time) error                          { return nil }
func (idleMachine) Configure(guest.Config) (map[string]string, error) { return nil, nil }
func (idleMachine) Sync()                                             {}
func (idleMachine) Commit() error                                     { return nil }
func (idleMachine) Freeze() error                                     { return nil }
func (idleMachine) Thaw() error                                       { return nil }
func (idleMachine) Stats() (guest.Stats, error) {
	return guest.Stats{CPUs: 1, MemoryUsed: MemoryUsed}, nil
}
