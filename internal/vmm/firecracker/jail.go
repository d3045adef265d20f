package firecracker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"time"

	"sandbar/internal/vmm"
	"sandbar/internal/vmm/process"
)

// Files in Spec.Dir, where the monitor cannot reach.
const (
	jailBase       = "jail"
	rootLink       = "root" // to the jail's root, whose real path depends on the release
	startingRecord = "starting.json"
	runningRecord  = "process.json"
	consoleName    = "console"
	logName        = "firecracker"
	// One of these two exists only while the dirty bitmap is known to be relative to it.
	// The second has only the ranges that ownFile lists; see vmm.Capture.Overlay.
	baseFile    = "base.memory"
	overlayFile = "base.overlay"
	ownFile     = "base.own"
)

// Files in the jail. A snapshot reopens its drives by name, so those names must never change.
const (
	socketFile     = "api.sock"
	logFile        = "log"
	kernelFile     = "kernel"
	initramfsFile  = "initramfs"
	diskFile       = "disk"
	loadStateFile  = "load.state"
	loadMemoryFile = "load.memory"
	saveStateFile  = "save.state"
	saveMemoryFile = "save.memory"
)

func readOnlyFile(index int) string { return "ro" + strconv.Itoa(index) }

var validID = regexp.MustCompile(`^[A-Za-z0-9-]{1,64}$`)

// jail is all that one VM has on the host. Once the guest runs, the monitor
// and so the content of the jail's root are not trusted.
type jail struct {
	dir          string
	cgroup       cgroup
	console, log output
}

func jailOf(spec vmm.Spec) (jail, error) {
	if !validID.MatchString(spec.ID) {
		return jail{}, fmt.Errorf("VM id %q is not 1 to 64 letters, digits and dashes", spec.ID)
	}
	if spec.Dir == "" {
		return jail{}, fmt.Errorf("VM %s has no directory", spec.ID)
	}
	return jail{
		dir:     spec.Dir,
		cgroup:  cgroup(filepath.Join(CgroupRoot, cgroupParent, spec.ID)),
		console: output(filepath.Join(spec.Dir, consoleName)),
		log:     output(filepath.Join(spec.Dir, logName)),
	}, nil
}

func (j jail) own(name string) string    { return filepath.Join(j.dir, name) }
func (j jail) inside(name string) string { return filepath.Join(j.dir, rootLink, name) }

// launch starts a monitor that has its drives at hand and awaits its configuration.
func (j jail) launch(ctx context.Context, release Release, spec vmm.Spec, shared map[string]string) (*machine, error) {
	for name, value := range cgroupLimits(spec) {
		if err := j.cgroup.write(name, value); err != nil {
			return nil, err
		}
	}
	uid, err := j.cgroup.uid()
	if err != nil {
		return nil, err
	}
	program := filepath.Base(release.Firecracker)
	served, err := j.furnish(filepath.Join(jailBase, program, spec.ID, "root"), spec, shared, uid)
	if err != nil {
		return nil, err
	}
	// These ends hold the pipes' content until followOutput has opened its own.
	console, err := j.console.create()
	if err != nil {
		return nil, err
	}
	defer console.Close()
	log, err := j.log.create()
	if err != nil {
		return nil, err
	}
	defer log.Close()
	if err := j.give(logFile, j.log.pipe(), uid); err != nil {
		return nil, err
	}
	if err := withBound(served, func() error { return j.runJailer(ctx, release, spec, uid, console, log) }); err != nil {
		return nil, errors.Join(err, j.log.drain())
	}
	monitor, err := j.adopt(program)
	if err == nil {
		err = j.followOutput(monitor)
	}
	if err != nil {
		return nil, errors.Join(err, j.log.drain())
	}
	m := newMachine(j, spec, monitor)
	return m, m.awaitAPI(ctx)
}

// runJailer returns when the jailer has forked the monitor into a pid namespace.
func (j jail) runJailer(ctx context.Context, release Release, spec vmm.Spec, uid int, console, log *os.File) error {
	disk, err := os.Stat(spec.Disk)
	if err != nil {
		return err
	}
	largestFile := max(disk.Size(), int64(spec.MemoryMiB)<<20)
	group, err := os.Open(string(j.cgroup))
	if err != nil {
		return err
	}
	defer group.Close()

	cmd := exec.CommandContext(ctx, release.Jailer,
		"--id", spec.ID, "--exec-file", release.Firecracker,
		"--uid", strconv.Itoa(uid), "--gid", strconv.Itoa(jailGroup),
		"--chroot-base-dir", j.own(jailBase), "--netns", spec.NetNS, "--new-pid-ns",
		"--cgroup-version", "2", "--parent-cgroup", filepath.Join(cgroupParent, spec.ID),
		"--resource-limit", fmt.Sprintf("fsize=%d", largestFile+1<<20),
		"--resource-limit", fmt.Sprintf("no-file=%d", maxOpenFiles),
		"--", "--api-sock", "/"+socketFile, "--log-path", "/"+logFile, "--level", "Warn")
	cmd.Env = []string{}
	cmd.Stdout, cmd.Stderr = console, log
	// Born in its cgroup, the jailer is within Destroy's reach whenever hostd dies.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, UseCgroupFD: true, CgroupFD: int(group.Fd())}
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("run the jailer: %w", errors.Join(err, ctx.Err()))
	}
	return nil
}

// adopt may trust the jailer's pid file, because no guest has run yet.
func (j jail) adopt(program string) (*process.Process, error) {
	text, err := os.ReadFile(j.inside(program + ".pid"))
	if err != nil {
		return nil, err
	}
	pid, err := strconv.Atoi(string(bytes.TrimSpace(text)))
	if err != nil {
		return nil, fmt.Errorf("read the jailer's pid file: %w", err)
	}
	return process.Adopt(pid, j.own(startingRecord))
}

func (j jail) followOutput(monitor *process.Process) error {
	err := errors.Join(j.console.follow(monitor.Done(), func() { j.endIfHalted(monitor) }), j.log.follow(monitor.Done(), func() {}))
	if err != nil {
		return err
	}
	monitor.BoundLogs(j.console.file(), j.log.file())
	return nil
}

var haltNotice = regexp.MustCompile(`\] reboot: (Power down|(Power off not available: )?System halted( instead)?)\r?\n$`)

// endIfHalted kills the monitor if the kernel's last words say that it has
// stopped. On x86 Firecracker has no power switch, and would idle for ever.
// Only the guest's root can write to the console, and root may halt it anyway.
func (j jail) endIfHalted(monitor *process.Process) {
	console, err := process.ReadLog(j.console.file())
	if err != nil || !haltNotice.Match(console[max(0, len(console)-100):]) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
	defer cancel()
	if err := monitor.Kill(ctx); err != nil {
		slog.Warn("cannot end a halted VM", "pid", monitor.PID(), "error", err)
	}
}

// lastWords returns the end of the monitor's log, as a suffix for an error.
func (j jail) lastWords() string {
	log, _ := j.log.tail() // the error that it explains matters more
	if log = bytes.TrimSpace(log); len(log) == 0 {
		return ""
	}
	return fmt.Sprintf(" (Firecracker's log ends %q)", log[max(0, len(log)-600):])
}

// dismantle ends the VM and removes all but its output.
func (j jail) dismantle(ctx context.Context) error {
	// The cgroup empties a moment before the process has wholly ended.
	for _, record := range []string{runningRecord, startingRecord} {
		if err := process.KillRecorded(ctx, j.own(record)); err != nil {
			return err
		}
	}
	if err := j.cgroup.destroy(ctx); err != nil {
		return fmt.Errorf("empty %s: %w", j.cgroup, err)
	}
	// The disk outlives the uid that it was lent to.
	if err := os.Lchown(j.inside(diskFile), os.Geteuid(), os.Getegid()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, name := range []string{jailBase, rootLink, baseFile, overlayFile, ownFile, startingRecord, runningRecord} {
		if err := os.RemoveAll(j.own(name)); err != nil {
			return err
		}
	}
	return nil
}

// poll calls done until it says so or fails; at first often, since most waits are short.
func poll(ctx context.Context, done func() (bool, error)) error {
	for start := time.Now(); ; {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(min(time.Millisecond+time.Since(start)/10, 100*time.Millisecond)):
		}
	}
}
