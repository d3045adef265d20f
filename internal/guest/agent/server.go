//go:build linux

// Package agent serves the guest protocol inside a sandbox.
package agent

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"

	"sandbar/internal/guest"
	"sandbar/internal/guest/agent/files"
	"sandbar/internal/guest/agent/keys"
	"sandbar/internal/guest/agent/output"
	"sandbar/internal/guest/agent/procs"
	"sandbar/internal/guest/agent/runclock"
	"sandbar/internal/guest/wire"
)

const (
	ageInterval = 5 * time.Second
	// Output that waits in socket buffers uses up the replay window.
	sendBuffer = 256 << 10
)

// Machine is the guest's kernel and disk, as far as the agent changes them.
type Machine interface {
	SetClock(now time.Time) error
	// Configure returns variables that every process should inherit.
	Configure(cfg guest.Config) (env map[string]string, err error)
	Sync()
	// Commit puts on the disk every change of names, sizes and attributes so
	// far. Unlike Sync it does not write out the content of files.
	Commit() error
	// Freeze writes everything out, and has later writes to the disk wait for Thaw.
	Freeze() error
	Thaw() error
	Stats() (guest.Stats, error)
	ExportLayer(w io.Writer) error
	// FinishBoot may make table start its processes beside systemd.
	FinishBoot(boot guest.Boot, table *procs.Table) (guest.Booted, error)
	// Activity returns the TCP ports that the guest's programs listen on, and their CPU time.
	Activity() (ports []int, cpuUsec uint64, err error)
}

// Options configure a Server.
type Options struct {
	Machine      Machine
	Cgroups      *procs.Cgroups
	OutputBudget int64  // bytes of process output, in all
	KeyFile      string // where lasting keys are kept
	ServiceLog   string // where the service's output is kept
	Peer         string // the only IP address that is answered
}

// Server is the agent.
type Server struct {
	opts     Options
	procs    *procs.Table
	service  *procs.Service
	watchers files.Watchers
	tracker  files.Tracker
	once     onceTable
	keys     *keys.Journal

	mu       sync.Mutex
	defaults guest.Config
	sessions map[*session]uint64 // to the client that last used each
}

// NewServer returns an agent with no processes.
func NewServer(opts Options) *Server {
	pool := output.NewPool(output.Limits{Ahead: 1 << 20, Window: 16 << 20, Budget: opts.OutputBudget})
	s := &Server{
		opts: opts, procs: procs.NewTable(opts.Cgroups, pool), sessions: map[*session]uint64{},
		keys: keys.Open(opts.KeyFile, guest.MaxLastingKeys),
	}
	s.service = &procs.Service{Table: s.procs, Defaults: s.currentDefaults, Log: &output.File{Path: opts.ServiceLog, Limit: serviceLogSize}}
	return s
}

// Serve answers connections until the listener is closed.
func (s *Server) Serve(listener *net.TCPListener) error {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() {
		for runclock.Sleep(ctx, ageInterval) {
			s.Age(ageInterval)
		}
	}()
	for {
		conn, err := listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return err
		}
		if err != nil {
			// Out of memory or descriptors, for now.
			slog.Warn("accept failed", "error", err)
			time.Sleep(100 * time.Millisecond)
			continue
		}
		if peer, ok := conn.RemoteAddr().(*net.TCPAddr); !ok || peer.IP.String() != s.opts.Peer {
			wire.Reset(conn)
			continue
		}
		_ = conn.SetKeepAlive(false)
		_ = conn.SetWriteBuffer(sendBuffer)
		go newSession(s, conn).serve()
	}
}

// Age applies retention as if elapsed had passed. Serve calls it as time does.
func (s *Server) Age(elapsed time.Duration) {
	s.procs.Age(elapsed)
	s.once.age(elapsed)
}

func (s *Server) currentDefaults() guest.Config {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.defaults
}

// forgetOtherClients ends the calls that were in progress when the snapshot
// was taken. Their host is gone and will never close them.
func (s *Server) forgetOtherClients(current uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for session, client := range s.sessions {
		if client != current {
			session.abort()
		}
	}
	s.procs.ForgetHost()
}
