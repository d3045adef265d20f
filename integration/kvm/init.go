package main

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"sandbar/internal/hostsetup"
	"sandbar/internal/sparse"
)

// runInit is the emulated machine's first process. It returns only if it fails.
func runInit(ctx context.Context) error {
	if err := enterRoot(); err != nil {
		return err
	}
	port, err := openPort()
	if err != nil {
		return err
	}
	host := &reporter{encoder: gob.NewEncoder(port)}
	var j job
	if err := host.send(report{}); err != nil {
		return err
	}
	if err := gob.NewDecoder(port).Decode(&j); err != nil {
		return fmt.Errorf("receive the command: %w", err)
	}
	go func() { _, _ = io.Copy(io.Discard, port) }() // see keepAwake
	if err := prepareHost(ctx, &j); err != nil {
		return err
	}
	status, err := runJob(j, host)
	if err != nil {
		return err
	}
	if err := host.send(report{Done: true, Status: status}); err != nil {
		return err
	}
	time.Sleep(time.Hour)
	return errors.New("the runner did not end the machine")
}

// enterRoot moves to the outer machine's files, under a layer that takes all writes.
func enterRoot() error {
	modules, err := filepath.Glob("/modules/*.ko")
	if err != nil {
		return err
	}
	for _, path := range modules {
		module, err := os.ReadFile(path)
		if err == nil {
			err = unix.InitModule(module, "")
		}
		if err != nil && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("load %s: %w", path, err)
		}
	}
	if err := errors.Join(mount(hostFilesTag, "/lower", "virtiofs", unix.MS_RDONLY, ""), mount("tmpfs", "/writes", "tmpfs", 0, "")); err != nil {
		return err
	}
	if err := errors.Join(os.Mkdir("/writes/upper", 0o755), os.Mkdir("/writes/work", 0o755)); err != nil {
		return err
	}
	if err := mount("overlay", "/next", "overlay", 0, "lowerdir=/lower,upperdir=/writes/upper,workdir=/writes/work"); err != nil {
		return err
	}
	// The jailer's pivot_root fails unless the root is a mount that covers the initramfs.
	if err := errors.Join(os.Chdir("/next"), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), os.Chdir("/")); err != nil {
		return fmt.Errorf("change the root: %w", err)
	}
	return errors.Join(
		mount("proc", "/proc", "proc", 0, ""),
		mount("sysfs", "/sys", "sysfs", 0, ""),
		mount("devtmpfs", "/dev", "devtmpfs", 0, ""),
		mount("devpts", "/dev/pts", "devpts", 0, ""),
		mount("tmpfs", "/dev/shm", "tmpfs", 0, ""),
		mount("tmpfs", "/run", "tmpfs", 0, ""),
		mount(modulesDevice, "/lib/modules", "erofs", unix.MS_RDONLY, ""),
		os.Symlink("/proc/self/fd", "/dev/fd"),
	)
}

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mount %s at %s: %w", source, target, err)
	}
	return nil
}

// openPort waits, because the kernel adds serial ports in the background.
func openPort() (*os.File, error) {
	for range 600 {
		if ports, _ := filepath.Glob("/dev/vport*p1"); len(ports) > 0 {
			return os.OpenFile(ports[0], os.O_RDWR, 0)
		}
		time.Sleep(100 * time.Millisecond)
	}
	return nil, errors.New("no virtio serial port appeared")
}

func prepareHost(ctx context.Context, j *job) error {
	if err := os.Setenv("PATH", "/usr/sbin:/usr/bin:/sbin:/bin"); err != nil {
		return err
	}
	loopback, err := netlink.LinkByName("lo")
	if err == nil {
		err = netlink.LinkSetUp(loopback)
	}
	if err != nil {
		return fmt.Errorf("bring loopback up: %w", err)
	}
	// Tests mount images and hosts their block servers, and this machine has no udev to load drivers on demand.
	if output, err := exec.CommandContext(ctx, "modprobe", "-a", "loop", "fuse").CombinedOutput(); err != nil {
		return fmt.Errorf("load the drivers for loop devices and FUSE: %w: %s", err, output)
	}
	if j.Bare {
		j.Images, j.Env = nil, append(j.Env, "SANDBAR_KVM_BLANK_DEVICES="+strings.Join(blankDevices, " "))
	} else if err := hostsetup.Prepare(ctx); err != nil {
		return err
	}
	if err := (hostsetup.Volume{Device: scratchDevice, Dir: scratchDir}).Mount(ctx); err != nil {
		return err
	}
	if err := os.MkdirAll(scratchTemp, 0o755); err != nil {
		return err
	}
	for _, dir := range j.Images {
		if err := moveToScratch(dir, len(j.Ledger) == 0); err != nil {
			return fmt.Errorf("copy %s: %w", dir, err)
		}
	}
	unix.Sync() // A power cut must not take the images.
	return nil
}

// moveToScratch puts a directory's files beside the jails, which can then link to them.
func moveToScratch(dir string, firstBoot bool) error {
	moved := filepath.Join(scratchDir, filepath.Base(dir))
	if firstBoot {
		if err := copyFiles(moved, dir); err != nil {
			return err
		}
	}
	// This changes only the layer over the outer machine's files.
	return errors.Join(os.RemoveAll(dir), os.Symlink(moved, dir))
}

func copyFiles(to, from string) error {
	files, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	if err := os.Mkdir(to, 0o755); err != nil {
		return err
	}
	for _, file := range files {
		if err := sparse.Clone(filepath.Join(to, file.Name()), filepath.Join(from, file.Name())); err != nil {
			return err
		}
	}
	return nil
}

func runJob(j job, host *reporter) (status int, err error) {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return 0, err
	}
	stdout, finishStdout, err := host.pipe(func(b []byte) report { return report{Stdout: b} })
	if err != nil {
		return 0, err
	}
	defer finishStdout()
	stderr, finishStderr, err := host.pipe(func(b []byte) report { return report{Stderr: b} })
	if err != nil {
		return 0, err
	}
	defer finishStderr()
	ledger, finishLedger, err := host.pipe(func(b []byte) report { return report{Ledger: b} })
	if err != nil {
		return 0, err
	}
	defer finishLedger()
	if err := os.WriteFile(earlierLedger, j.Ledger, 0o600); err != nil {
		return 0, err
	}
	// A path, unlike an inherited descriptor, does not leak into the command's children.
	j.Env = append(j.Env, fmt.Sprintf("SANDBAR_KVM_LEDGER=/proc/1/fd/%d", ledger.Fd()), "SANDBAR_KVM_EARLIER_LEDGER="+earlierLedger)
	command, err := os.StartProcess(j.Program, j.Args, &os.ProcAttr{Dir: j.Dir, Env: j.Env, Files: []*os.File{null, stdout, stderr}})
	if err != nil {
		return 0, err
	}
	// Every monitor is an orphan that init must reap.
	for {
		var ended unix.WaitStatus
		pid, err := unix.Wait4(-1, &ended, 0, nil)
		switch {
		case err != nil && !errors.Is(err, unix.EINTR):
			return 0, fmt.Errorf("wait for %s: %w", j.Program, err)
		case pid == command.Pid && ended.Signaled():
			return 128 + int(ended.Signal()), nil
		case pid == command.Pid:
			return ended.ExitStatus(), nil
		}
	}
}

// reporter sends reports to the runner from several goroutines.
type reporter struct {
	mu      sync.Mutex
	encoder *gob.Encoder
}

func (r *reporter) send(message report) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.encoder.Encode(message)
}

// pipe returns a file whose content is reported. finish waits for the rest of
// it, but not for ever: a daemon that the command left may hold the file too.
func (r *reporter) pipe(wrap func([]byte) report) (file *os.File, finish func(), err error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		for buffer := make([]byte, 64<<10); ; {
			n, err := reader.Read(buffer)
			if err != nil || r.send(wrap(buffer[:n])) != nil {
				return
			}
		}
	}()
	return writer, func() {
		_, _ = writer.Close(), reader.SetReadDeadline(time.Now().Add(10*time.Second))
		<-done
	}, nil
}
