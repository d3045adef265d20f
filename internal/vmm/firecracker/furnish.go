package firecracker

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"sandbar/internal/sparse"
	"sandbar/internal/vmm"
)

// furnish makes the jail's root, with the VM's drives and the shared files. For each that is
// served it only makes a place. It returns those files' paths by their places, for withBound.
func (j jail) furnish(root string, spec vmm.Spec, shared map[string]string, uid int) (served map[string]string, err error) {
	if err := os.MkdirAll(j.own(root), 0o700); err != nil {
		return nil, err
	}
	if err := os.Symlink(root, j.own(rootLink)); err != nil {
		return nil, err
	}
	files, served := map[string]string{diskFile: spec.Disk}, map[string]string{}
	maps.Copy(files, shared)
	for i, path := range spec.ReadOnly {
		files[readOnlyFile(i)] = path
	}
	for name, path := range files {
		switch {
		case spec.Serves(path):
			served[j.inside(name)], err = path, os.WriteFile(j.inside(name), nil, 0o600)
		case name == diskFile:
			err = j.give(name, path, uid)
		default:
			err = j.share(name, path)
		}
		if err != nil {
			return nil, err
		}
	}
	return served, nil
}

// withBound calls run in a mount namespace of its own, where each served file is bound to its
// place. The jailer takes those mounts along, and the host's own table never has them.
func withBound(served map[string]string, run func() error) error {
	if len(served) == 0 {
		return run()
	}
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread() // never unlocked, so that the thread ends with its namespace
		if unix.Gettid() == os.Getpid() {
			// The main thread cannot end, and /proc/self shows its namespace. While we occupy it, the next goroutine gets another.
			defer runtime.UnlockOSThread()
			result <- withBound(served, run)
			return
		}
		err := unix.Unshare(unix.CLONE_NEWNS)
		if err == nil {
			err = unix.Mount("", "/", "", unix.MS_SLAVE|unix.MS_REC, "")
		}
		for place, path := range served {
			if err == nil {
				err = unix.Mount(path, place, "", unix.MS_BIND, "")
			}
		}
		if err != nil {
			result <- fmt.Errorf("bind the served files into the jail: %w", err)
			return
		}
		result <- run()
	}()
	return <-result
}

// give links a file that is this VM's alone into the jail, for it to write.
func (j jail) give(name, path string, uid int) error {
	if err := link(path, j.inside(name)); err != nil {
		return err
	}
	return os.Chown(j.inside(name), uid, jailGroup)
}

// share puts a file into the jail, for it to read only. A link lets all VMs use
// one copy in the page cache; a file on another file system has to be copied.
func (j jail) share(name, path string) error {
	shared := j.inside(name)
	err := link(path, shared)
	if errors.Is(err, unix.EXDEV) {
		err = sparse.Clone(shared, path)
	}
	if err != nil {
		return err
	}
	info, err := os.Stat(shared)
	if err != nil {
		return err
	}
	mode := info.Mode().Perm() &^ 0o022
	if mode&0o004 == 0 {
		mode |= 0o040
		if err := os.Chown(shared, -1, jailGroup); err != nil {
			return err
		}
	}
	return os.Chmod(shared, mode)
}

// link differs from os.Link in following a symbolic link, which would dangle in the jail.
func link(from, to string) error {
	if err := unix.Linkat(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.AT_SYMLINK_FOLLOW); err != nil {
		return &os.LinkError{Op: "link", Old: from, New: to, Err: err}
	}
	return nil
}
