package blockserver

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"sandbar/internal/vmm/process"
)

const devicePath = "/dev/fuse"

// Files in the server's directory.
const (
	keeperRecord = "keeper.json"
	serverRecord = "server.json"
	mountIDFile  = "mount-id"
	logFile      = "server.log"
)

// ErrUnsupported means that this machine cannot serve files in a way that outlasts the server.
var ErrUnsupported = errors.New("this machine cannot load files on demand")

// mount is the file system, as hostd holds it.
type mount struct {
	device *os.File
	// id differs for each mount, so that a VM can tell whether the one that it has open is still there.
	id string
}

// CheckMachine refuses one without FUSE, or without FUSE_NOTIFY_RESEND: there, a read that
// was under way when the server died would never end. Its error wraps ErrUnsupported.
func CheckMachine() error {
	var system unix.Utsname
	if err := unix.Uname(&system); err != nil {
		return err
	}
	release := unix.ByteSliceToString(system.Release[:])
	var major, minor int
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err != nil || major < 6 || major == 6 && minor < 9 {
		return fmt.Errorf("%w: it runs Linux %s, and needs 6.9", ErrUnsupported, release)
	}
	if _, err := os.Stat(devicePath); err != nil {
		return fmt.Errorf("%w: %w", ErrUnsupported, err)
	}
	return nil
}

// findMount returns the mount that an earlier hostd left, or nil if it is gone.
func findMount(dirs Dirs) (*mount, error) {
	for _, record := range []string{keeperRecord, serverRecord} {
		holder, err := process.Find(dirs.own(record))
		if err != nil {
			continue
		}
		device, err := holder.File(deviceFD)
		if errors.Is(err, unix.ESRCH) || errors.Is(err, unix.EBADF) {
			continue // it is ending
		} else if err != nil {
			return nil, err
		}
		id, err := os.ReadFile(dirs.own(mountIDFile))
		if found := (&mount{device, string(id)}); err == nil && found.works(dirs) {
			return found, nil
		}
		return nil, device.Close()
	}
	return nil, nil
}

// works is false once somebody has unmounted it, or has aborted its connection. It asks the server nothing.
func (m *mount) works(dirs Dirs) bool {
	state := []unix.PollFd{{Fd: int32(m.device.Fd())}}
	if _, err := unix.Poll(state, 0); err == nil && state[0].Revents&unix.POLLERR != 0 {
		return false
	}
	var stat unix.Statx_t
	return unix.Statx(unix.AT_FDCWD, dirs.mount(), unix.AT_STATX_DONT_SYNC, 0, &stat) == nil && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

// newMount comes after removeMount.
func newMount(dirs Dirs) (*mount, error) {
	id := rand.Text()
	if err := errors.Join(os.MkdirAll(dirs.mount(), 0o700), os.WriteFile(dirs.own(mountIDFile), []byte(id), 0o600)); err != nil {
		return nil, err
	}
	// os.Open would make the descriptor non-blocking, for the server too.
	fd, err := unix.Open(devicePath, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("%w: open %s: %w", ErrUnsupported, devicePath, err)
	}
	device := os.NewFile(uintptr(fd), devicePath)
	options := fmt.Sprintf("fd=%d,rootmode=40000,user_id=%d,group_id=%d,allow_other,max_read=%d", fd, os.Geteuid(), os.Getegid(), maxRequestBytes)
	if err := unix.Mount("sandbar", dirs.mount(), "fuse.sandbar", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC|unix.MS_NOATIME, options); err != nil {
		return nil, errors.Join(fmt.Errorf("%w: mount %s: %w", ErrUnsupported, dirs.mount(), err), device.Close())
	}
	return &mount{device, id}, nil
}

// removeMount ends the keeper and the server, and unmounts. It copes with whatever is left of them.
func removeMount(ctx context.Context, dirs Dirs) error {
	for _, record := range []string{keeperRecord, serverRecord} {
		if err := process.KillRecorded(ctx, dirs.own(record)); err != nil {
			return err
		}
	}
	if err := unix.Unmount(dirs.mount(), unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("unmount %s: %w", dirs.mount(), err)
	}
	return nil
}
