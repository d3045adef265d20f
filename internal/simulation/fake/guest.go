package fake

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"sandbar/internal/guest"
	"sandbar/internal/syncutil"
	"sandbar/internal/vmm"
)

// InMemory begins the paths that a guest never writes to its disk.
const InMemory = "/dev/shm/"

// Guest is a VM and its agent. Its files are only names, which guest.Client's Mkdir
// makes and Stat finds. A name is in memory until the guest flushes it to its disk.
type Guest struct {
	disk *Disk
	spec vmm.Spec
	done chan struct{}

	mu sync.Mutex
	// resumed is nil unless the guest is paused.
	resumed chan struct{}
	// memory holds the names that are not on the disk, each followed by a line break.
	memory  string
	config  guest.Config
	started []string
	cpuUsec uint64
	// recovered is nil unless the agent hangs.
	recovered chan struct{}
	flushTime time.Duration
	// flushesStuck says that a flush writes nothing, and never ends.
	flushesStuck   bool
	flushes        int
	refusesFreezes bool
	freezeTime     time.Duration
	diskFrozen     atomic.Bool
	freezes        int
}

func newGuest(disk *Disk, spec vmm.Spec, memoryPath string) (*Guest, error) {
	g := &Guest{disk: disk, spec: spec, done: make(chan struct{})}
	if _, err := disk.Read(spec.Disk); err != nil || memoryPath == "" {
		return g, err
	}
	saved, err := disk.Read(memoryPath)
	g.memory = saved.Data
	return g, err
}

// DeadGuest returns one that has crashed.
func DeadGuest() *Guest {
	g := &Guest{done: make(chan struct{})}
	g.Crash()
	return g
}

func (g *Guest) memoryImage() File {
	g.mu.Lock()
	defer g.mu.Unlock()
	return File{Data: g.memory, Bytes: int64(g.spec.MemoryMiB) << 20}
}

// Config is what the agent was last sent.
func (g *Guest) Config() guest.Config {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.config
}

// Sandbox is the id that the guest was configured with, or "".
func (g *Guest) Sandbox() string { return g.Config().Env["SANDBAR_SANDBOX_ID"] }

// Started lists the programs that this VM was asked to run, in order.
func (g *Guest) Started() []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.started)
}

// Alive says whether the VM's process runs, paused or not.
func (g *Guest) Alive() bool { return !syncutil.Closed(g.done) }

// Crash ends the VM's process. It may be repeated.
func (g *Guest) Crash() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.Alive() {
		close(g.done)
	}
}

// Paused says whether the guest is frozen.
func (g *Guest) Paused() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.resumed != nil
}

func (g *Guest) setPaused(paused bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if paused && g.resumed == nil {
		g.resumed = make(chan struct{})
	} else if !paused && g.resumed != nil {
		close(g.resumed)
		g.resumed = nil
	}
}

// awaitRunning returns once the guest can do work, or with false once it has died.
func (g *Guest) awaitRunning() bool {
	for g.Alive() {
		g.mu.Lock()
		unblocked := cmp.Or(g.recovered, g.resumed)
		g.mu.Unlock()
		if unblocked == nil {
			return true
		}
		select {
		case <-unblocked:
		case <-g.done:
		}
	}
	return false
}

// Hang has the agent answer nothing until Recover.
func (g *Guest) Hang() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.recovered == nil {
		g.recovered = make(chan struct{})
	}
}

// Recover undoes Hang.
func (g *Guest) Recover() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.recovered != nil {
		close(g.recovered)
		g.recovered = nil
	}
}

// Hung says whether the agent hangs.
func (g *Guest) Hung() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.recovered != nil
}

// StickFlushes makes every later flush write nothing and never end. The agent answers all else.
func (g *Guest) StickFlushes() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.flushesStuck = true
}

// RefuseFreezes has the guest never freeze its disk, like one with an older agent.
func (g *Guest) RefuseFreezes() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.refusesFreezes = true
}

// SlowFreezes makes the guest take so long to freeze its disk.
func (g *Guest) SlowFreezes(length time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.freezeTime = length
}

// Frozen says whether its disk is.
func (g *Guest) Frozen() bool { return g.diskFrozen.Load() }

// Freezes counts those that the guest has begun.
func (g *Guest) Freezes() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.freezes
}

// Flushes counts those that the guest has finished.
func (g *Guest) Flushes() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.flushes
}

// SlowFlushes makes each flush take so long. The guest writes to its disk all the while.
func (g *Guest) SlowFlushes(length time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.flushTime = length
}

// UseCPU adds to the busy time that the agent reports.
func (g *Guest) UseCPU(length time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.cpuUsec += uint64(length.Microseconds())
}

// GrowDisk has the guest's disk take more of the host's. It says whether the guest ran, and there was room.
func (g *Guest) GrowDisk(bytes int64) bool {
	return g.Alive() && !g.Paused() && g.disk.writeAsGuest(g.spec.Disk, func(file *File) { file.Bytes += bytes }) == nil
}

func (g *Guest) write(name string, synced bool) error {
	if synced && !strings.HasPrefix(name, InMemory) {
		return g.disk.writeAsGuest(g.spec.Disk, func(file *File) { file.Data += name + "\n" })
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.memory += name + "\n"
	return nil
}

func (g *Guest) has(name string) bool {
	drive, _ := g.disk.Read(g.spec.Disk) // a disk that is gone has no names
	g.mu.Lock()
	defer g.mu.Unlock()
	return strings.Contains("\n"+drive.Data+g.memory, "\n"+name+"\n")
}

// flush says whether the guest lived to finish it.
func (g *Guest) flush() bool {
	g.mu.Lock()
	left, stuck := g.flushTime, g.flushesStuck
	g.mu.Unlock()
	if stuck {
		<-g.done
		return false
	}
	// An odd step keeps these writes from coinciding with the host's looks at the disk.
	const step = 1100*time.Millisecond + 1
	for ; left > 0; left -= step {
		if time.Sleep(step); !g.awaitRunning() {
			return false
		}
		g.GrowDisk(0)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	var kept, flushed strings.Builder
	for line := range strings.Lines(g.memory) {
		if strings.HasPrefix(line, InMemory) {
			kept.WriteString(line)
		} else {
			flushed.WriteString(line)
		}
	}
	g.memory = kept.String()
	g.flushes++
	return flushed.Len() == 0 || g.disk.writeAsGuest(g.spec.Disk, func(file *File) { file.Data += flushed.String() }) == nil
}
