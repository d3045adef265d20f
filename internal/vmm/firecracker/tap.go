package firecracker

import (
	"errors"
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"

	"sandbar/internal/guest"
	"sandbar/internal/network"
)

// giveTap lets uid open the tap in the namespace at path. On some kernels,
// Debian's 6.12 among them, a tap that has no owner opens only for root.
func giveTap(path string, uid int) error {
	namespace, err := network.Open(path)
	if err != nil {
		return err
	}
	if err := errors.Join(namespace.Do(func() error { return setTapOwner(uid) }), namespace.Close()); err != nil {
		return fmt.Errorf("give %s to uid %d: %w", guest.TapName, uid, err)
	}
	return nil
}

func setTapOwner(uid int) error {
	request, err := unix.NewIfreq(guest.TapName)
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	// A child forked meanwhile would keep the tap busy until its exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		return err
	}
	return unix.IoctlSetInt(fd, unix.TUNSETOWNER, uid)
}
