//go:build linux

// Package machine turns a kernel and an initramfs into a running guest, and
// looks after it. It is for PID 1 of a VM and nothing else.
package machine

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"sandbar/internal/guest"
)

// Paths in the initramfs. They are relative because the agent's working directory
// stays there. That is how it reaches them after the switch of root has hidden
// them, whatever the guest then mounts or unmounts.
const (
	diskDir     = "disk"
	modulesDir  = "moduletree"
	stateDir    = "state/files"
	skeletonDir = "state/skeleton"
	newRoot     = "newroot"
	mergedDir   = "merged" // the root file system, without the mounts on it
	procDir     = "proc"
)

// stateMount is where the guest sees the files that the agent generates. They
// are in memory, so a full disk does not matter and no layer includes them.
const stateMount = "/run/sandbar"

// ballastSize is freed at boot. On a full disk overlayfs could not otherwise
// remake its work directory, and would mount read-only.
const ballastSize = 1 << 20

// Machine is the booted guest.
type Machine struct {
	diskRoot *os.File

	Limits Limits

	mu       sync.Mutex
	hostname string
	trusted  []byte

	finishing sync.Mutex // held for minutes, so apart from mu
	systemd   *systemd   // nil unless it was started
}

// Boot assembles the root file system, moves into it and starts the network.
func Boot() (*Machine, error) {
	if os.Getpid() != 1 {
		return nil, errors.New("guestd runs only as PID 1 of a sandbox")
	}
	m := &Machine{}
	for _, step := range []struct {
		name string
		run  func() error
	}{
		{"mount devices", func() error { return mountAll(ownMounts) }},
		{"load modules", loadModules},
		{"grow disk", func() error { return GrowDisk(guest.GrowDir, "/dev/vda") }},
		{"assemble root", assembleRoot},
		{"enter root", m.enterRoot},
		{"prepare devices", prepareDevices},
		{"tune kernel", tuneKernel},
		{"create cgroups", m.createCgroups},
		{"start network", startNetwork},
		{"name host", func() error { return m.setHostname("sandbox") }},
	} {
		if err := step.run(); err != nil {
			return nil, fmt.Errorf("%s: %w", step.name, err)
		}
	}
	return m, nil
}

type mountSpec struct {
	source, target, kind string
	flags                uintptr
	options              string
}

const inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

var (
	devMount    = mountSpec{"devtmpfs", "/dev", "devtmpfs", unix.MS_NOSUID, "mode=0755"}
	procMount   = mountSpec{"proc", "/proc", "proc", inert, ""}
	cgroupMount = mountSpec{"cgroup2", "/sys/fs/cgroup", "cgroup2", inert, ""}
)

// ownMounts are in the initramfs, and kernelMounts in the guest's root.
var ownMounts = []mountSpec{devMount, procMount, {"cgroup2", cgroupRoot, "cgroup2", inert, ""}}

var kernelMounts = []mountSpec{
	devMount,
	procMount,
	{"sysfs", "/sys", "sysfs", inert, ""},
	cgroupMount,
	{"devpts", "/dev/pts", "devpts", unix.MS_NOSUID | unix.MS_NOEXEC, "gid=5,mode=0620,ptmxmode=0666"},
	{"shm", "/dev/shm", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, "mode=1777"},
	{"mqueue", "/dev/mqueue", "mqueue", inert, ""},
}

func mountAll(mounts []mountSpec) error {
	for _, m := range mounts {
		if err := os.MkdirAll(m.target, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.source, m.target, m.kind, m.flags, m.options); err != nil {
			return fmt.Errorf("mount %s on %s: %w", m.source, m.target, err)
		}
	}
	return nil
}

func loadModules() error {
	paths, err := filepath.Glob("/modules/*.ko")
	if err != nil {
		return err
	}
	for _, path := range paths {
		image, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		// ENODEV is an accelerated variant that this CPU cannot run.
		if err := unix.InitModule(image, ""); err != nil && !errors.Is(err, unix.EEXIST) && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return os.RemoveAll("/modules") // the initramfs is memory
}

func assembleRoot() error {
	mounts := []mountSpec{
		{"/dev/vda", diskDir, "ext4", unix.MS_NOATIME, "discard,noinit_itable"},
		{"/dev/vdb", modulesDir, "erofs", unix.MS_RDONLY, ""},
		{"sandbar", filepath.Dir(stateDir), "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, "mode=0755"},
	}
	lower := []string{"/" + skeletonDir}
	for i := range guest.MaxLayers {
		device := fmt.Sprintf("/dev/vd%c", 'c'+i)
		if _, err := os.Stat(device); err != nil {
			break
		}
		lower = append(lower, fmt.Sprintf("/layers/%d", i))
		mounts = append(mounts, mountSpec{device, lower[i+1], "erofs", unix.MS_RDONLY, ""})
	}
	slices.Reverse(lower)
	if err := mountAll(mounts); err != nil {
		return err
	}
	if err := makeSkeleton(); err != nil {
		return err
	}

	ballast := diskDir + "/ballast"
	_ = os.Truncate(ballast, 0)
	for _, dir := range []string{"upper", "work"} {
		if err := os.MkdirAll(filepath.Join(diskDir, dir), 0o755); err != nil {
			return err
		}
	}
	if err := makeContainerDirs(); err != nil {
		return err
	}
	options := fmt.Sprintf("lowerdir=%s,upperdir=/%s/upper,workdir=/%[2]s/work,redirect_dir=on,metacopy=on,index=on,xino=on",
		strings.Join(lower, ":"), diskDir)
	if err := mountAll([]mountSpec{
		{"overlay", newRoot, "overlay", unix.MS_NOATIME, options},
		{newRoot, mergedDir, "", unix.MS_BIND, ""},
	}); err != nil {
		return err
	}
	if fd, err := unix.Open(ballast, unix.O_CREAT|unix.O_WRONLY|unix.O_CLOEXEC, 0o600); err == nil {
		_ = unix.Fallocate(fd, 0, 0, ballastSize) // takes what there is
		_ = unix.Close(fd)
	}
	return nil
}

var generatedFiles = map[string]string{
	"hosts":       "",
	"hostname":    "",
	"resolv.conf": "nameserver " + guest.GatewayIP + "\n",
}

var skeletonDirs = []string{
	"/dev", "/proc", "/sys", "/tmp", "/etc", stateMount, "/lib/modules", "/usr/lib/modules",
	"/var/lib/docker", "/var/lib/containerd",
}

// makeSkeleton fills the bottom layer with the mount points that an image may
// lack. Anything that the image has, such as a link for /lib, covers them.
func makeSkeleton() error {
	err := os.MkdirAll(stateDir, 0o755)
	for _, dir := range skeletonDirs {
		err = errors.Join(err, os.MkdirAll(filepath.Join(skeletonDir, dir), 0o755))
	}
	for name, content := range generatedFiles {
		err = errors.Join(err,
			writePublic(filepath.Join(skeletonDir, "etc", name), nil),
			writePublic(filepath.Join(stateDir, name), []byte(content)))
	}
	return errors.Join(err, os.Chmod(skeletonDir+"/tmp", os.ModeSticky|0o777))
}

func writePublic(path string, content []byte) error {
	return os.WriteFile(path, content, 0o644)
}

func (m *Machine) enterRoot() error {
	initramfs, err := os.Open(".")
	if err != nil {
		return err
	}
	defer initramfs.Close()
	if m.diskRoot, err = os.Open(diskDir); err != nil {
		return err
	}
	// pivot_root refuses to leave an initramfs.
	if err := errors.Join(os.Chdir(newRoot), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), initramfs.Chdir()); err != nil {
		return err
	}
	if err := errors.Join(mountAll(kernelMounts), attachOwnMounts()); err != nil {
		return err
	}
	for name, target := range map[string]string{"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"} {
		err = errors.Join(err, os.Symlink("/proc/self/fd"+target, "/dev/"+name))
	}
	return err
}

// ownSources returns the parts of the initramfs that are meant for the guest, by where it sees them.
func ownSources() map[string]string {
	sources := map[string]string{"/lib/modules": modulesDir, stateMount: stateDir}
	for _, name := range containerDirs {
		sources["/var/lib/"+name] = filepath.Join(diskDir, name)
	}
	for name := range generatedFiles {
		sources["/etc/"+name] = filepath.Join(stateDir, name)
	}
	return sources
}

// attachOwnMounts shows the guest those of ownSources that it does not have already.
func attachOwnMounts() error {
	for target, source := range ownSources() {
		if sameFile(target, source) {
			continue
		}
		fd, err := cloneMount(source)
		if err != nil {
			return err
		}
		// An odd image loses that one mount, not its sandbox.
		if err := attachMount(fd, target); err != nil {
			slog.Warn("cannot mount", "target", target, "error", err)
		}
	}
	return nil
}

func sameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

func cloneMount(path string) (int, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return 0, fmt.Errorf("clone mount of %s: %w", path, err)
	}
	return fd, nil
}

// attachMount covers a file even if it is a dangling link, as resolv.conf
// often is, and follows a link to a directory.
func attachMount(fd int, target string) error {
	flags := unix.MOVE_MOUNT_F_EMPTY_PATH
	if filepath.Dir(target) != "/etc" {
		flags |= unix.MOVE_MOUNT_T_SYMLINKS
		_ = os.MkdirAll(target, 0o755) // there already, unless a layer hides the skeleton
	}
	return errors.Join(unix.MoveMount(fd, "", unix.AT_FDCWD, target, flags), unix.Close(fd))
}

func tuneKernel() error {
	for name, value := range map[string]string{
		"kernel/panic":                        "-1", // reboot at once, which ends the VMM
		"kernel/panic_on_oops":                "1",
		"kernel/pid_max":                      "4194304", // in a large guest, the default runs out before the cgroups' limits
		"vm/oom_dump_tasks":                   "0",       // the console is slow
		"fs/inotify/max_user_watches":         "131072",
		"fs/inotify/max_user_instances":       "1024",
		"net/ipv4/ip_unprivileged_port_start": "0",
		"net/ipv4/ping_group_range":           "0 2147483647",
		"net/ipv6/conf/eth0/disable_ipv6":     "1",
	} {
		if err := writePublic("/proc/sys/"+name, []byte(value)); err != nil {
			slog.Warn("cannot set kernel parameter", "error", err)
		}
	}
	return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 1 << 16, Max: 1 << 20})
}
