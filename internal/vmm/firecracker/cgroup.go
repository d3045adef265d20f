package firecracker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"sandbar/internal/network"
)

const (
	// CgroupRoot is where cgroup v2 must be mounted.
	CgroupRoot = "/sys/fs/cgroup"
	// cgroupParent lies outside hostd's own cgroup, so that its service manager spares the VMs.
	cgroupParent = "sandbar"

	// jailGroup is the gid of every jail. It opens the tap and the shared files.
	jailGroup = network.VMMGroup
	// uidBase is above the ids that distributions give to users and containers.
	uidBase = 1 << 31
)

// PrepareCgroups makes the parent of the VMs' cgroups and enables the
// controllers that limit them. It may be repeated.
func PrepareCgroups() error {
	var mounted unix.Statfs_t
	if err := unix.Statfs(CgroupRoot, &mounted); err != nil || mounted.Type != unix.CGROUP2_SUPER_MAGIC {
		return fmt.Errorf("cgroup v2 is not mounted at %s", CgroupRoot)
	}
	for _, dir := range []string{CgroupRoot, filepath.Join(CgroupRoot, cgroupParent)} {
		if err := os.MkdirAll(dir, 0o750); err != nil {
			return fmt.Errorf("make the VMs' cgroup: %w", err)
		}
		if err := cgroup(dir).write("cgroup.subtree_control", "+cpu +memory +pids"); err != nil {
			return fmt.Errorf("enable the cpu, memory and pids controllers: %w", err)
		}
	}
	return nil
}

// cgroup is the path of a control group.
type cgroup string

func (c cgroup) create() error {
	if err := PrepareCgroups(); err != nil {
		return err
	}
	if err := os.Mkdir(string(c), 0o750); err != nil {
		return fmt.Errorf("make cgroup: %w", err)
	}
	return nil
}

func (c cgroup) write(name, value string) error {
	file, err := os.OpenFile(filepath.Join(string(c), name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}

// uid returns a user id that is the cgroup's alone. The kernel keeps the low 31
// bits of a cgroup's inode number unique and above zero while it exists, so
// several daemons on one machine need no registry, and a crash leaks nothing.
func (c cgroup) uid() (int, error) {
	var info unix.Stat_t
	if err := unix.Stat(string(c), &info); err != nil {
		return 0, fmt.Errorf("stat %s: %w", c, err)
	}
	return uidBase + int(info.Ino%uidBase), nil
}

// destroy kills every process in the cgroup, waits for their end and removes it.
func (c cgroup) destroy(ctx context.Context) error {
	return poll(ctx, func() (bool, error) {
		// ENODEV means that another caller has just removed the cgroup.
		err := c.write("cgroup.kill", "1")
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ENODEV) {
			return false, err
		}
		switch err := unix.Rmdir(string(c)); {
		case err == nil, errors.Is(err, fs.ErrNotExist):
			return true, nil
		case errors.Is(err, unix.EBUSY):
			return false, nil
		default:
			return false, fmt.Errorf("remove %s: %w", c, err)
		}
	})
}
