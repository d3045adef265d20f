package hostsetup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"

	"golang.org/x/sys/unix"

	"sandbar/internal/blockserver"
	"sandbar/internal/settings"
	"sandbar/internal/vmm/firecracker"
	"sandbar/internal/vmm/qemu"
)

// Check is one thing that Doctor looked at.
type Check struct {
	Name string
	// NeededBy lists the VMMs that cannot run without it. If none, it is advice.
	NeededBy []string
	Found    string // what a passed check saw, if that is worth saying
	Problem  error  // nil if it passed
	Remedy   string
}

// Report is what Doctor found.
type Report []Check

// Doctor examines the machine as a host with host's Dir and FirecrackerDir, and leaves it as it was.
func Doctor(ctx context.Context, host settings.Host) Report {
	fc, emulator, both := []string{"firecracker"}, []string{"qemu"}, []string{"firecracker", "qemu"}
	const setup = "run `sudo sandbar host-setup`"
	release, noRelease := firecracker.Inspect(FirecrackerDir(host.FirecrackerDir))
	qemuVersion, noQEMU := inspectQEMU(ctx)
	dir := nearestExisting(host.Dir)
	return Report{
		{Name: "root", NeededBy: both, Problem: checkRoot(), Remedy: "run with sudo; network namespaces and the jailer need root"},
		{Name: "tap devices", NeededBy: both, Problem: checkDevice("/dev/net/tun"), Remedy: "run `sudo modprobe tun`"},
		{
			Name: "hardware virtualization", NeededBy: fc, Problem: HardwareVirtualization(),
			Remedy: "use bare metal or turn nested virtualization on, then " + setup,
		},
		{
			Name: "Firecracker and jailer", NeededBy: fc, Found: release.Version, Problem: noRelease,
			Remedy: setup + ", or set SANDBAR_FIRECRACKER_DIR to a folder that holds both",
		},
		{
			Name: "cgroup v2", NeededBy: fc, Problem: checkCgroups(),
			Remedy: "boot with systemd.unified_cgroup_hierarchy=1 and no cgroup_disable",
		},
		{
			Name: "room for jails", NeededBy: fc, Found: dir, Problem: checkJailMount(dir),
			Remedy: "keep the host's directory on a file system that is mounted without nodev and noexec",
		},
		{Name: "QEMU", NeededBy: emulator, Found: qemuVersion, Problem: noQEMU, Remedy: "install the package qemu-system-x86"},
		{Name: "reflinks", Found: dir, Problem: checkReflinks(dir), Remedy: "give it a blank disk: `sudo sandbar host-setup --device DEVICE`"},
		{
			Name: "loading on demand", Problem: blockserver.CheckMachine(),
			Remedy: "use Linux 6.9 or later, and run `sudo modprobe fuse`; until then a start first fetches all of its files",
		},
		{Name: "swap off", Problem: checkSwap(), Remedy: setup},
		{Name: "KSM off", Problem: checkKSM(), Remedy: setup},
		{
			Name:    "SMT off",
			Problem: checkOff("/sys/devices/system/cpu/smt/active", "SMT is on, so guests that share a core can spy on each other"),
			Remedy:  "boot with nosmt if tenants do not trust each other",
		},
	}
}

// CanRun reports whether all that the named VMM needs is there. "auto" needs either.
func (r Report) CanRun(vmm string) bool {
	if vmm == "auto" {
		return r.CanRun("firecracker") || r.CanRun("qemu")
	}
	known := false
	for _, check := range r {
		if slices.Contains(check.NeededBy, vmm) {
			if check.Problem != nil {
				return false
			}
			known = true
		}
	}
	return known
}

// Print writes the report as a table, then what the machine can run.
func (r Report) Print(w io.Writer) error {
	var text strings.Builder
	for _, check := range r {
		switch {
		case check.Problem == nil:
			fmt.Fprintf(&text, "ok\t%s\t%s\n", check.Name, check.Found)
		case len(check.NeededBy) == 0:
			fmt.Fprintf(&text, "advice\t%s\t%v\n\t\tTo mend: %s.\n", check.Name, check.Problem, check.Remedy)
		default:
			fmt.Fprintf(&text, "missing\t%s\t%v\n\t\tTo mend: %s.\n", check.Name, check.Problem, check.Remedy)
		}
	}
	switch {
	case r.CanRun("firecracker"):
		text.WriteString("\nThis machine can run sandboxes on Firecracker.\n")
	case r.CanRun("qemu"):
		text.WriteString("\nThis machine can run sandboxes only on QEMU emulation, which is slower and is not a security boundary.\n")
	default:
		text.WriteString("\nThis machine cannot run sandboxes.\n")
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	_, err := io.WriteString(table, text.String())
	return errors.Join(err, table.Flush())
}

func inspectQEMU(ctx context.Context) (version string, err error) {
	driver, err := qemu.New(ctx)
	if err != nil {
		return "", err
	}
	return driver.Info().Version, nil
}

func checkCgroups() error {
	listed, err := os.ReadFile(filepath.Join(firecracker.CgroupRoot, "cgroup.controllers"))
	if err != nil {
		return fmt.Errorf("cgroup v2 is not mounted at %s", firecracker.CgroupRoot)
	}
	for _, controller := range []string{"cpu", "memory", "pids"} {
		if !slices.Contains(strings.Fields(string(listed)), controller) {
			return fmt.Errorf("cgroup v2 lacks the %s controller", controller)
		}
	}
	return nil
}

func checkJailMount(dir string) error {
	var info unix.Statfs_t
	if err := unix.Statfs(dir, &info); err != nil {
		return fmt.Errorf("examine %s: %w", dir, err)
	}
	if info.Flags&(unix.ST_NODEV|unix.ST_NOEXEC) != 0 {
		return fmt.Errorf("%s is mounted nodev or noexec", dir)
	}
	return nil
}

func checkReflinks(dir string) error {
	var files [2]int
	for i := range files {
		fd, err := unix.Open(dir, unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return fmt.Errorf("make a file in %s: %w", dir, err)
		}
		defer unix.Close(fd)
		files[i] = fd
	}
	if err := unix.IoctlFileClone(files[0], files[1]); err != nil {
		return fmt.Errorf("%s has none, so every create and snapshot copies files: %w", dir, err)
	}
	return nil
}

func nearestExisting(dir string) string {
	for dir != filepath.Dir(dir) {
		if _, err := os.Stat(dir); err == nil {
			break
		}
		dir = filepath.Dir(dir)
	}
	return dir
}
