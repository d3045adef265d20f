package fake

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"sandbar/internal/host"
)

// Machine is what outlives a hostd process: its disk, its VMs and their namespaces.
type Machine struct {
	Disk *Disk
	// OnKill, if set before use, is told of each living guest that the host is about to end.
	OnKill func(*Guest)

	mu    sync.Mutex
	boots int
	// guests are by the VM's id, and include dead ones until they are destroyed.
	guests     map[string]*Guest
	namespaces map[string]*namespace
}

// NewMachine returns one with an empty disk of so many bytes.
func NewMachine(diskBytes int64) *Machine {
	return &Machine{Disk: newDisk(diskBytes), guests: map[string]*Guest{}, namespaces: map[string]*namespace{}}
}

// Process holds the parts of one hostd process on a Machine.
type Process struct {
	Network *Network
	Cache   *Cache
}

// Equip gives cfg the machine's disk, VMM and network, and a cache of objects. Every
// call on them passes hook. Their connections close when ctx ends, as a process's do.
func (m *Machine) Equip(ctx context.Context, cfg *host.Config, objects Objects, hook Hook) Process {
	m.mu.Lock()
	defer m.mu.Unlock()
	process := Process{&Network{machine: m, life: ctx, hook: hook}, newCache(m.Disk, objects, hook)}
	cfg.Disk, cfg.Driver = processDisk{m.Disk, "boot-" + strconv.Itoa(m.boots), hook}, &driver{m, hook}
	cfg.Network, cfg.Cache = process.Network, process.Cache
	return process
}

// CutPower ends every guest, and loses what was not synced. End the process first.
func (m *Machine) CutPower() {
	for _, each := range m.Guests() {
		each.Crash()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.boots++
	clear(m.namespaces)
	_ = m.Disk.with("/", (*node).losePower) // the root is always there
}

// LoseFiles removes a directory, as if its drive had been replaced. Cut the power first.
func (m *Machine) LoseFiles(dir string) { m.Disk.removeAll(dir) }

// Guests lists the living guests, oldest first.
func (m *Machine) Guests() []*Guest {
	m.mu.Lock()
	defer m.mu.Unlock()
	alive := slices.DeleteFunc(slices.Collect(maps.Values(m.guests)), func(g *Guest) bool { return !g.Alive() })
	slices.SortFunc(alive, func(a, b *Guest) int { return strings.Compare(a.spec.ID, b.spec.ID) })
	return alive
}

// GuestOf returns the newest living guest that was configured as a sandbox, or nil.
func (m *Machine) GuestOf(sandboxID string) (newest *Guest) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, each := range m.guests {
		if each.Sandbox() == sandboxID && each.Alive() && (newest == nil || each.spec.ID > newest.spec.ID) {
			newest = each
		}
	}
	return newest
}

// Namespaces counts those that have not been destroyed.
func (m *Machine) Namespaces() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.namespaces)
}
