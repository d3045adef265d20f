package hostsetup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"sandbar/internal/vmm/firecracker"
)

const ksmSwitch = "/sys/kernel/mm/ksm/run"

// Prepare sets the running kernel up for Firecracker. It may be repeated, and
// must be after each boot.
func Prepare(ctx context.Context) error {
	if err := checkRoot(); err != nil {
		return fmt.Errorf("prepare the host: %w", err)
	}
	// First, so that a machine that can never be a host is left as it was.
	kvm, err := kvmModule()
	if err != nil {
		return fmt.Errorf("prepare the host: %w", err)
	}
	if _, err := run(ctx, "modprobe", "--all", kvm, "tun", "nf_tables"); err != nil {
		return fmt.Errorf("load kernel modules: %w", err)
	}
	if err := prepareCgroups(); err != nil {
		return err
	}
	// Swap would put guests' memory on disk, and KSM lets one guest probe another's.
	if checkSwap() != nil {
		if _, err := run(ctx, "swapoff", "--all"); err != nil {
			return fmt.Errorf("turn swap off: %w", err)
		}
	}
	if checkKSM() != nil {
		const stopAndUnmerge = "2"
		if err := os.WriteFile(ksmSwitch, []byte(stopAndUnmerge), 0o600); err != nil {
			return fmt.Errorf("turn KSM off: %w", err)
		}
	}
	return nil
}

func prepareCgroups() error {
	const flags = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	mount, err := mountAt(firecracker.CgroupRoot)
	if err != nil {
		return err
	}
	options := "rw"
	if mount != nil {
		options = mount.VFSOptions
	} else if err := unix.Mount("cgroup2", firecracker.CgroupRoot, "cgroup2", flags, ""); err != nil {
		return fmt.Errorf("mount cgroup v2 at %s: %w", firecracker.CgroupRoot, err)
	}
	if err := firecracker.PrepareCgroups(); err != nil {
		return err
	}
	// Without this option each VM's start waits for the kernel to move a thread.
	if !strings.Contains(options, "favordynmods") {
		if err := unix.Mount("", firecracker.CgroupRoot, "", flags|unix.MS_REMOUNT, options+",favordynmods"); err != nil {
			slog.Warn("cannot remount cgroups with favordynmods, so VMs start more slowly", "error", err)
		}
	}
	return nil
}

// mountAt returns what is uppermost at the mount point path, or nil.
func mountAt(path string) (*mountinfo.Info, error) {
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != path, false })
	if err != nil {
		return nil, fmt.Errorf("list mounts: %w", err)
	}
	var uppermost *mountinfo.Info
	if len(mounts) > 0 {
		uppermost = mounts[len(mounts)-1]
	}
	return uppermost, nil
}

func checkSwap() error {
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return fmt.Errorf("measure swap: %w", err)
	}
	if info.Totalswap > 0 {
		return errors.New("swap is on, so guests' memory may reach the disk")
	}
	return nil
}

func checkKSM() error {
	return checkOff(ksmSwitch, "KSM is on, so one guest can probe another's memory")
}

// checkOff fails with problem if the kernel has the switch at path and it reads 1.
func checkOff(path, problem string) error {
	value, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if string(bytes.TrimSpace(value)) == "1" {
		return errors.New(problem)
	}
	return nil
}

// run returns a program's output. Its error holds what the program said.
func run(ctx context.Context, name string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, name, args...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", name, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), nil
}
