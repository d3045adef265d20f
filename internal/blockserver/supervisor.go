package blockserver

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/rpc"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"sandbar/internal/snapshot/cache"
	"sandbar/internal/syncutil"
	"sandbar/internal/vmm"
	"sandbar/internal/vmm/process"
)

const (
	// restartPause keeps a server that cannot start from taking a core.
	restartPause = 100 * time.Millisecond
	// maxSilence is how long a server may leave hostd without a report before it is replaced.
	maxSilence = time.Minute
)

// Cache is what the supervisor tells of the entries that reads wait for; see cache.Cache.
type Cache interface {
	Partial(ctx context.Context, file cache.File) (*cache.Entry, error)
	NoteDamage(file cache.File)
}

// Config holds what a Supervisor is made of.
type Config struct {
	Dirs  Dirs
	Cache Cache
	// Command is a program that calls Serve, with its arguments. It gets this process's environment.
	Command []string
}

// Supervisor is hostd's side of the block server. It is safe for concurrent use.
type Supervisor struct {
	cfg      Config
	stop     context.CancelFunc
	stopped  chan struct{}
	keeper   *process.Process
	logWaits rate.Sometimes

	mu     sync.Mutex
	mount  *mount
	server *rpc.Client
	// heardAt is when a server last reported, and downAt when there last was none that did.
	heardAt, downAt time.Time
	users           map[*User]bool
	// recovering says that VMs of an earlier process may use the mount, and not be among users yet.
	recovering, closed bool
}

// Supervise takes up the mount that an earlier process left, or makes one. It replaces
// the server in either case, which is how that is upgraded. Its error may wrap ErrUnsupported.
func Supervise(ctx context.Context, cfg Config) (_ *Supervisor, err error) {
	if err := CheckMachine(); err != nil {
		return nil, err
	}
	s := &Supervisor{cfg: cfg, stopped: make(chan struct{}), users: map[*User]bool{}, logWaits: rate.Sometimes{Interval: waitsLoggedEvery}}
	if err := errors.Join(os.MkdirAll(cfg.Dirs.disks(), 0o700), s.forgetRemovedDisks()); err != nil {
		return nil, err
	}
	if s.mount, err = findMount(cfg.Dirs); err == nil {
		s.recovering = s.mount != nil
		err = s.keepMount(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("start the block server: %w", err)
	}
	// It outlasts ctx, since a hostd that is leaving may still be saving guests.
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	go s.run(ctx)
	return s, nil
}

// Recovered says that every VM of an earlier process has been passed to Use, or has ended.
func (s *Supervisor) Recovered() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.recovering = false
}

// Close stops supervising. It leaves the server running for the VMs that use it, and removes it if there are none.
// Until Recovered, it takes a mount that it found to be in use.
func (s *Supervisor) Close(ctx context.Context) error {
	s.stop()
	<-s.stopped
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	var err error
	if len(s.users) == 0 && !s.recovering {
		err = removeMount(ctx, s.cfg.Dirs)
	}
	if s.mount != nil {
		err = errors.Join(err, s.mount.device.Close())
	}
	return err
}

func (s *Supervisor) run(ctx context.Context) {
	defer close(s.stopped)
	for {
		err := s.runServer(ctx)
		if ctx.Err() != nil {
			return
		}
		slog.Warn("replacing the block server", "error", err, "log", s.cfg.Dirs.own(logFile))
		syncutil.Sleep(ctx, restartPause)
	}
}

// runServer starts a server in place of any other, and follows its reports until it fails.
func (s *Supervisor) runServer(ctx context.Context) error {
	if err := s.keepMount(ctx); err != nil {
		return err
	}
	// Two servers at once could both take one block of a disk.
	if err := endServer(ctx, s.cfg.Dirs); err != nil {
		return err
	}
	server, err := s.startServer()
	if err != nil {
		return err
	}
	defer server.Close()
	s.hear(ctx, server, nil)
	for held := s.mount; ; {
		bounded, cancel := context.WithTimeout(ctx, maxSilence)
		waits, err := call[[]Wait](bounded, server, "Waits", struct{}{})
		if cancel(); err != nil {
			return err
		}
		s.hear(ctx, server, waits)
		if err := s.keepMount(ctx); err != nil || s.mount != held {
			return errors.Join(err, errMountLost)
		}
	}
}

// endServer stops the server before it kills it. A thread that is killed just as the kernel
// copies a request to it loses that request, which then fails and is not sent again.
func endServer(ctx context.Context, dirs Dirs) error {
	server, err := process.Find(dirs.own(serverRecord))
	if errors.Is(err, vmm.ErrGone) {
		return nil
	} else if err != nil {
		return err
	}
	if server.Signal(unix.SIGSTOP) == nil {
		for deadline := time.Now().Add(time.Second); !isStopped(server.PID()) && time.Now().Before(deadline); {
			time.Sleep(time.Millisecond)
		}
	}
	return server.Kill(context.WithoutCancel(ctx))
}

func (s *Supervisor) startServer() (*rpc.Client, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "control"), os.NewFile(uintptr(pair[1]), "control")
	defer theirs.Close()
	log, err := process.CreateLog(s.cfg.Dirs.own(logFile))
	if err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	defer log.Close()
	started, err := process.Start(process.Command{
		Args: s.cfg.Command, Env: os.Environ(), Stdout: log, Stderr: log, Files: []*os.File{s.mount.device, theirs},
	}, s.cfg.Dirs.own(serverRecord))
	if err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	started.BoundLogs(log.Name())
	return rpc.NewClient(ours), nil
}

var errMountLost = errors.New("the block server's file system was unmounted")

// keepMount makes sure that there is a mount, and a keeper that holds it. Only Supervise and run call it.
func (s *Supervisor) keepMount(ctx context.Context) (err error) {
	if s.mount == nil || !s.mount.works(s.cfg.Dirs) {
		if err := s.replaceMount(ctx); err != nil {
			return err
		}
	}
	if s.keeper != nil && !syncutil.Closed(s.keeper.Done()) {
		return nil
	}
	if s.keeper, err = process.Find(s.cfg.Dirs.own(keeperRecord)); err != nil {
		s.keeper, err = process.Start(process.Command{Args: []string{"sleep", "infinity"}, Dir: "/", Files: []*os.File{s.mount.device}}, s.cfg.Dirs.own(keeperRecord))
	}
	return err
}

// replaceMount first ends the VMs of the former mount, whose every read would fail.
func (s *Supervisor) replaceMount(ctx context.Context) error {
	s.mu.Lock()
	former := s.mount
	s.mount, s.keeper = nil, nil
	s.mu.Unlock()
	for _, user := range s.allUsers() {
		user.end(ErrLost)
	}
	if former != nil {
		_ = former.device.Close()
	}
	if err := removeMount(ctx, s.cfg.Dirs); err != nil {
		return err
	}
	made, err := newMount(s.cfg.Dirs)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mount = made
	return err
}
