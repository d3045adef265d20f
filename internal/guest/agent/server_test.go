//go:build linux

package agent

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"sandbar/internal/guest"
)

// idleMachine leaves the kernel of the machine that runs the tests alone.
type idleMachine struct {
	Machine
	clockLag   atomic.Int64
	commits    atomic.Int64
	failCommit atomic.Bool
	frozen     atomic.Bool
}

func (m *idleMachine) Commit() error {
	if m.commits.Add(1); m.failCommit.Load() {
		return syscall.EIO
	}
	return nil
}

func (m *idleMachine) SetClock(now time.Time) error {
	m.clockLag.Store(int64(time.Since(now)))
	return nil
}

func (*idleMachine) Configure(guest.Config) (map[string]string, error) { return nil, nil }

func (*idleMachine) Activity() ([]int, uint64, error) { return nil, 0, nil }

// fixture is an agent on loopback whose default directory is dir.
type fixture struct {
	*guest.Client
	ctx     context.Context
	server  *Server
	machine *idleMachine
	dial    func(context.Context) (net.Conn, error)
	dir     string
}

func newFixture(t *testing.T) *fixture {
	return startAgent(t, t.TempDir(), filepath.Join(t.TempDir(), "keys"))
}

// reboot returns another agent, which shares only the disk with this one.
func (f *fixture) reboot(t *testing.T) *fixture { return startAgent(t, f.dir, f.server.opts.KeyFile) }

func startAgent(t *testing.T, dir, keyFile string) *fixture {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	f := &fixture{ctx: ctx, machine: &idleMachine{}, dir: dir}
	f.server = NewServer(Options{
		Machine: f.machine, OutputBudget: 48 << 20, KeyFile: keyFile, Peer: "127.0.0.1",
		ServiceLog: filepath.Join(t.TempDir(), "start.log"),
	})
	go func() { _ = f.server.Serve(listener) }()
	f.dial = func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String())
	}
	f.Client = guest.NewClient(f.dial)
	t.Cleanup(func() {
		cancel()
		check(t, errors.Join(f.Close(), listener.Close()))
	})
	check(t, f.Configure(ctx, f.config()))
	return f
}

func (f *fixture) config() guest.Config {
	return guest.Config{User: strconv.Itoa(os.Getuid()), Workdir: f.dir}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got error %v, want %v", err, want)
	}
}

func second[T any](_ T, err error) error { return err }

func (f *fixture) await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for !done() {
		if f.ctx.Err() != nil {
			t.Fatal("gave up waiting for", what)
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func TestOnlyThePeerIsAnswered(t *testing.T) {
	f := newFixture(t)
	conn, err := f.dial(f.ctx)
	check(t, err)
	defer conn.Close()
	stranger := guest.NewClient(func(ctx context.Context) (net.Conn, error) {
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}
		return dialer.DialContext(ctx, "tcp", conn.RemoteAddr().String())
	})
	expectError(t, second(stranger.Ping(f.ctx)), guest.ErrDisconnected)
}

// slowOnce delays its first write, as a guest that is just waking does.
type slowOnce struct {
	net.Conn
	delay time.Duration
}

func (s *slowOnce) Write(p []byte) (int, error) {
	time.Sleep(s.delay)
	s.delay = 0
	return s.Conn.Write(p)
}

func TestSlowConfigureSetsTheClockAgain(t *testing.T) {
	f := newFixture(t)
	const delay = 1500 * time.Millisecond
	slow := guest.NewClient(func(ctx context.Context) (net.Conn, error) {
		conn, err := f.dial(ctx)
		return &slowOnce{conn, delay}, err
	})
	defer slow.Close()
	check(t, slow.Configure(f.ctx, f.config()))
	if lag := time.Duration(f.machine.clockLag.Load()); lag >= delay {
		t.Errorf("the clock was left %v behind", lag)
	}
}

func TestRestoreEndsTheCallsOfEarlierClients(t *testing.T) {
	f := newFixture(t)
	stale, err := f.Run(f.ctx, guest.ProcessSpec{ID: "cat", Argv: []string{"cat"}, Stdin: true}, guest.FromStart)
	check(t, err)
	successor, cfg := guest.NewClient(f.dial), f.config()
	defer successor.Close()
	cfg.Restored = true
	check(t, successor.Configure(f.ctx, cfg))
	expectError(t, second(stale.Next()), guest.ErrDisconnected)
	check(t, successor.CloseStdin(f.ctx, "cat"))
}

func TestClientThatDidNotConfigureAsksForTheFeatures(t *testing.T) {
	f := newFixture(t)
	reattached := guest.NewClient(f.dial)
	defer reattached.Close()
	for _, feature := range guest.Features() {
		check(t, reattached.Require(f.ctx, feature))
	}
	expectError(t, reattached.Require(f.ctx, "time_travel"), guest.ErrUnsupported)

	// With no connection left, these can only know from earlier replies.
	for _, client := range []*guest.Client{f.Client, reattached} {
		check(t, errors.Join(client.Close(), client.Require(f.ctx, guest.LastingKeys)))
	}
}
