// Package process runs programs that outlive their parent, and finds them again.
//
// A record file names a process by boot, pid and start time, and a handle holds
// it by pidfd, so a reused pid is never mistaken for it.
package process

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"sandbar/internal/vmm"
)

// Process is a handle on a process that need not be a child. It is released
// when the process ends; a child is reaped then too.
type Process struct {
	pid   int
	pidfd syscall.RawConn
	done  chan struct{}
	// exit is set before done is closed.
	exit string
}

// Command is a program for Start to run.
type Command struct {
	Args []string // the program, then its arguments
	Dir  string
	// Env is the whole environment, but for PATH.
	Env []string
	// Stdout and Stderr may be nil.
	Stdout, Stderr *os.File
	// Files become descriptors 3, 4 and so on.
	Files []*os.File
}

// gate holds the program back until its record is written. If the parent dies
// first, the read meets EOF and nothing runs that could not be found again.
const gate = `read -r _ && exec "$@" </dev/null`

// Start runs c in a session of its own and records it in the file record.
func Start(c Command, record string) (*Process, error) {
	held, release, err := os.Pipe()
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", c.Args[0], err)
	}
	defer held.Close()
	defer release.Close()

	// The process must not end with any context.
	cmd := exec.CommandContext(context.Background(), "/bin/sh", append([]string{"-c", gate, "sh"}, c.Args...)...)
	cmd.Dir, cmd.Stdin, cmd.ExtraFiles = c.Dir, held, c.Files
	cmd.Env = append(slices.Clip(c.Env), "PATH="+os.Getenv("PATH"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if c.Stdout != nil {
		cmd.Stdout = c.Stdout
	}
	if c.Stderr != nil {
		cmd.Stderr = c.Stderr
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start %s: %w", c.Args[0], err)
	}
	p, err := Adopt(cmd.Process.Pid, record)
	if err != nil {
		return nil, errors.Join(err, release.Close(), cmd.Wait())
	}
	_ = cmd.Process.Release() // p reaps it
	if _, err := release.WriteString("\n"); err != nil {
		return nil, fmt.Errorf("start %s: %w", c.Args[0], err)
	}
	return p, nil
}

// Adopt records the process pid in the file record. The caller must know that
// pid is the process it means. The error wraps vmm.ErrGone if it has ended.
func Adopt(pid int, record string) (*Process, error) {
	id, err := identify(pid)
	if err != nil {
		return nil, err
	}
	if err := id.write(record); err != nil {
		return nil, err
	}
	return open(id)
}

// Find returns the process that the file record names. The error wraps
// vmm.ErrGone if there is no such file or the process has ended.
func Find(record string) (*Process, error) {
	id, err := readIdentity(record)
	if err != nil {
		return nil, err
	}
	return open(id)
}

// KillRecorded kills the process that the file record names and waits for its
// end. It succeeds if there is no such file or process.
func KillRecorded(ctx context.Context, record string) error {
	p, err := Find(record)
	if errors.Is(err, vmm.ErrGone) {
		return nil
	}
	if err != nil {
		return err
	}
	return p.Kill(ctx)
}

// PID returns the process's id.
func (p *Process) PID() int { return p.pid }

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Exit says how the process ended, once Done is closed. Only its parent can know.
func (p *Process) Exit() string { return p.exit }

// Signal succeeds also if the process has ended.
func (p *Process) Signal(signal unix.Signal) (err error) {
	// Control fails only once the descriptor is closed, after the process's end.
	_ = p.pidfd.Control(func(fd uintptr) { err = unix.PidfdSendSignal(int(fd), signal, nil, 0) })
	if err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("send %s to process %d: %w", unix.SignalName(signal), p.pid, err)
	}
	return nil
}

// Kill sends SIGKILL and waits for the process's end. It may be repeated.
func (p *Process) Kill(ctx context.Context) error {
	if err := p.Signal(unix.SIGKILL); err != nil {
		return err
	}
	select {
	case <-p.done:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("wait for the end of process %d: %w", p.pid, ctx.Err())
	}
}

// File returns a copy of one of the process's descriptors. Its error wraps ESRCH if the process has ended.
func (p *Process) File(fd int) (*os.File, error) {
	copied, err := -1, error(unix.ESRCH)
	_ = p.pidfd.Control(func(pidfd uintptr) { copied, err = unix.PidfdGetfd(int(pidfd), fd, 0) }) // as in Signal
	if err != nil {
		return nil, fmt.Errorf("copy descriptor %d of process %d: %w", fd, p.pid, err)
	}
	return os.NewFile(uintptr(copied), fmt.Sprintf("descriptor %d of process %d", fd, p.pid)), nil
}

func open(want identity) (*Process, error) {
	gone := fmt.Errorf("process %d: %w", want.PID, vmm.ErrGone)
	fd, err := unix.PidfdOpen(want.PID, unix.PIDFD_NONBLOCK)
	// The last two mean that the pid now belongs to a thread.
	if errors.Is(err, unix.ESRCH) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
		return nil, gone
	}
	if err != nil {
		return nil, fmt.Errorf("open process %d: %w", want.PID, err)
	}
	file := os.NewFile(uintptr(fd), "pidfd")
	// Compare after opening: from here on the pidfd cannot change its meaning.
	got, err := identify(want.PID)
	if err == nil && (got != want || reapIfEnded(uintptr(fd)) != "") {
		err = gone
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	pidfd, err := file.SyscallConn()
	if err != nil {
		return nil, errors.Join(fmt.Errorf("watch process %d: %w", want.PID, err), file.Close())
	}
	p := &Process{pid: want.PID, pidfd: pidfd, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		defer file.Close()
		// This cannot fail: nothing else closes the file or sets a deadline.
		_ = pidfd.Read(func(fd uintptr) bool {
			p.exit = reapIfEnded(fd)
			return p.exit != ""
		})
	}()
	return p, nil
}

// reapIfEnded returns how the process ended, or "" if it has not.
func reapIfEnded(pidfd uintptr) string {
	fds := []unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}
	ready, err := unix.Poll(fds, 0)
	for errors.Is(err, unix.EINTR) {
		ready, err = unix.Poll(fds, 0)
	}
	if ready <= 0 {
		return ""
	}
	// This fails, harmlessly, for a process that is another's child.
	var info unix.Siginfo
	_ = unix.Waitid(unix.P_PIDFD, int(pidfd), &info, unix.WEXITED|unix.WNOHANG, nil)
	switch status := (*childInfo)(unsafe.Pointer(&info)).status; info.Code {
	case 0:
		return "ended"
	case childExited:
		return fmt.Sprintf("exited with %d", status)
	default:
		return "killed by " + unix.SignalName(syscall.Signal(status))
	}
}

// childInfo is a 64-bit kernel's siginfo_t for SIGCHLD, whose fields x/sys does not name.
type childInfo struct {
	_      [6]int32
	status int32
}

// childExited is CLD_EXITED.
const childExited = 1
