package firecracker

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"sandbar/internal/vmm/process"
)

// drainPause bounds what a guest that floods its console can cost hostd.
const drainPause = 100 * time.Millisecond

// output is the path, less its suffix, of a named pipe and of the log that it
// drains into. The monitor holds the pipe for reading too and never waits for
// it, so while hostd is down nothing blocks, breaks or grows: what does not fit
// is dropped.
type output string

func (o output) pipe() string { return string(o) + ".pipe" }
func (o output) file() string { return string(o) + ".log" }

// create returns the monitor's end of the pipe.
func (o output) create() (*os.File, error) {
	if err := os.WriteFile(o.file(), nil, 0o600); err != nil {
		return nil, err
	}
	if err := unix.Mkfifo(o.pipe(), 0o600); err != nil {
		return nil, fmt.Errorf("make pipe %s: %w", o.pipe(), err)
	}
	fd, err := o.open()
	if err != nil {
		return nil, err
	}
	// A pipe takes memory only as it fills. If this is refused, it just holds less.
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, process.LogLimit)
	// Unlike one from os.OpenFile, this file stays non-blocking when a child inherits it.
	return os.NewFile(uintptr(fd), o.pipe()), nil
}

func (o output) open() (int, error) {
	fd, err := unix.Open(o.pipe(), unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, fmt.Errorf("open pipe %s: %w", o.pipe(), err)
	}
	return fd, nil
}

// follow drains the pipe and calls drained, at once and then whenever it has content, until done.
func (o output) follow(done <-chan struct{}, drained func()) error {
	fd, err := o.open()
	if err != nil {
		return err
	}
	pipe := os.NewFile(uintptr(fd), o.pipe())
	raw, err := pipe.SyscallConn()
	if err != nil {
		return errors.Join(err, pipe.Close())
	}
	drain := func() {
		if err := o.drain(); err != nil {
			slog.Warn("cannot keep a VM's output", "path", o.file(), "error", err)
		}
	}
	go func() {
		// Read calls back each time that the pipe becomes readable, until it is closed.
		_ = raw.Read(func(uintptr) bool {
			drain()
			drained()
			time.Sleep(drainPause)
			return false
		})
	}()
	go func() {
		<-done
		drain()
		_ = pipe.Close()
	}()
	return nil
}

// drain moves one pipeful at most into the log. It does nothing once either is removed.
func (o output) drain() error {
	log, err := os.OpenFile(o.file(), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return ignoreAbsent(err)
	}
	defer log.Close()
	// Keeps the bytes in order when several handles drain at once.
	if err := unix.Flock(int(log.Fd()), unix.LOCK_EX); err != nil {
		return fmt.Errorf("lock %s: %w", o.file(), err)
	}
	pipe, err := o.open()
	if err != nil {
		return ignoreAbsent(err)
	}
	defer unix.Close(pipe)
	waiting, err := unix.IoctlGetInt(pipe, unix.TIOCINQ)
	if err != nil || waiting == 0 {
		return err
	}
	content := make([]byte, min(waiting, process.LogLimit))
	n, err := unix.Read(pipe, content)
	if err != nil {
		return fmt.Errorf("read %s: %w", o.pipe(), err)
	}
	_, err = log.Write(content[:n])
	return err
}

func (o output) tail() ([]byte, error) {
	if err := o.drain(); err != nil {
		return nil, err
	}
	return process.ReadLog(o.file())
}

func (o output) remove() error {
	return errors.Join(ignoreAbsent(os.Remove(o.pipe())), ignoreAbsent(os.Remove(o.file())))
}

func ignoreAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
