// Package network gives each VM a network namespace that holds one tap device
// and no route. The only way out is through the sockets that Listen opens.
package network

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

const threadNamespace = "/proc/thread-self/ns/net"

// Namespace is a handle on a VM's network namespace, which outlives both the
// handle and this process. It is safe for concurrent use.
type Namespace struct {
	path string

	mu   sync.RWMutex
	file *os.File // nil once closed
}

// Create makes a namespace and binds it at path, whose directory must exist.
// The error wraps fs.ErrExist if a namespace is bound there already.
func Create(path string) (*Namespace, error) {
	if bound, err := Open(path); err == nil {
		return nil, errors.Join(fmt.Errorf("create network namespace %s: %w", path, fs.ErrExist), bound.Close())
	}
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return nil, fmt.Errorf("create network namespace: %w", err)
	}
	unshare := func() error { return unix.Unshare(unix.CLONE_NEWNET) }
	err := onThread(unshare, func() error {
		if err := configure(); err != nil {
			return err
		}
		// Bound last, so that whatever Open finds after a crash is complete.
		return os.NewSyscallError("mount", unix.Mount(threadNamespace, path, "", unix.MS_BIND, ""))
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("create network namespace %s: %w", path, err), Destroy(path))
	}
	return Open(path)
}

// Open returns the namespace that Create bound at path. The error wraps
// fs.ErrNotExist if there is none, as after a reboot or an interrupted Create.
func Open(path string) (*Namespace, error) {
	file, err := os.Open(path) //nolint:gosec // The path is in hostd's own directory.
	if err != nil {
		return nil, fmt.Errorf("open network namespace: %w", err)
	}
	var stat unix.Statfs_t
	if err = unix.Fstatfs(int(file.Fd()), &stat); err == nil && stat.Type != unix.NSFS_MAGIC {
		err = fs.ErrNotExist
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open network namespace %s: %w", path, err), file.Close())
	}
	return &Namespace{path: path, file: file}, nil
}

// Destroy unbinds and removes path; it succeeds if that is done already. The
// kernel frees the namespace with its last process, handle and socket.
func Destroy(path string) error {
	err := unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	if err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("unbind network namespace %s: %w", path, err)
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("remove network namespace: %w", err)
	}
	return nil
}

// Path is where the namespace is bound.
func (ns *Namespace) Path() string { return ns.path }

// Close releases the handle. Open connections and listeners go on working.
func (ns *Namespace) Close() error {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	file := ns.file
	if file == nil {
		return nil
	}
	ns.file = nil
	return file.Close()
}

// Do runs fn on a thread that is inside the namespace meanwhile. Sockets and
// processes that fn makes belong to the namespace; goroutines do not.
func (ns *Namespace) Do(fn func() error) error {
	ns.mu.RLock()
	defer ns.mu.RUnlock()
	if ns.file == nil {
		return fmt.Errorf("enter network namespace %s: %w", ns.path, fs.ErrClosed)
	}
	return onThread(func() error { return setns(ns.file) }, fn)
}

func setns(namespace *os.File) error {
	return os.NewSyscallError("setns", unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET))
}

// onThread runs enter and then fn on one thread, and brings the thread home.
func onThread(enter, fn func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		home, err := os.Open(threadNamespace)
		if err != nil {
			runtime.UnlockOSThread()
			done <- err
			return
		}
		if err = enter(); err == nil {
			err = fn()
		}
		// A thread that cannot return stays locked, and so ends with this goroutine.
		returnErr := setns(home)
		if returnErr == nil {
			runtime.UnlockOSThread()
		}
		done <- errors.Join(err, returnErr, home.Close())
	}()
	return <-done
}
