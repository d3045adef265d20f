package network

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"sandbar/internal/guest"
)

// VMMGroup is the gid that a VMM without CAP_NET_ADMIN needs to open the tap.
const VMMGroup = 1 << 31

var (
	gatewayIP = netip.MustParseAddr(guest.GatewayIP)
	guestIP   = netip.MustParseAddr(guest.IP)
)

// sysctls are set in each namespace, under /proc/sys/net.
var sysctls = map[string]string{
	// A new namespace inherits forwarding from the host.
	"ipv4/ip_forward": "0",
	// Every refused datagram gets its answer, however many came before.
	"ipv4/icmp_ratemask": "0",
	// Data sent to a paused guest is retried for hours rather than minutes.
	"ipv4/tcp_retries2": "255",
	// A late segment would count as invalid, escape translation and be reset.
	"netfilter/nf_conntrack_tcp_be_liberal": "1",
	// All namespaces share one hash table, so finished flows should leave it soon.
	"netfilter/nf_conntrack_tcp_timeout_time_wait": "10",
	"netfilter/nf_conntrack_tcp_timeout_syn_sent":  "10",
	"netfilter/nf_conntrack_tcp_timeout_syn_recv":  "10",
	"netfilter/nf_conntrack_udp_timeout":           "15",
	"netfilter/nf_conntrack_udp_timeout_stream":    "15",
}

// configure furnishes the calling thread's namespace.
func configure() error {
	// The setting is absent from a kernel that has no IPv6.
	if err := setSysctl("ipv6/conf/default/disable_ipv6", "1"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// The rules come first: they load the module that owns the conntrack settings.
	if err := installRules(); err != nil {
		return fmt.Errorf("install nftables rules: %w", err)
	}
	for name, value := range sysctls {
		if err := setSysctl(name, value); err != nil {
			return err
		}
	}
	if err := createTap(); err != nil {
		return fmt.Errorf("create %s: %w", guest.TapName, err)
	}
	if err := addressTap(); err != nil {
		return fmt.Errorf("configure %s: %w", guest.TapName, err)
	}
	return nil
}

func setSysctl(name, value string) error {
	return os.WriteFile("/proc/sys/net/"+name, []byte(value), 0o600)
}

// createTap gives the tap a group but no owner, which the netlink library
// cannot do, so that a jailed VMM can open it whatever its uid. With neither,
// some kernels demand CAP_NET_ADMIN.
func createTap() error {
	// A child forked now would hold the tap, and keep it busy, until its exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open /dev/net/tun: %w", err)
	}
	defer func() { _ = unix.Close(fd) }()
	request, err := unix.NewIfreq(guest.TapName)
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		return os.NewSyscallError("TUNSETIFF", err)
	}
	if err := unix.IoctlSetInt(fd, unix.TUNSETGROUP, VMMGroup); err != nil {
		return os.NewSyscallError("TUNSETGROUP", err)
	}
	return os.NewSyscallError("TUNSETPERSIST", unix.IoctlSetInt(fd, unix.TUNSETPERSIST, 1))
}

func addressTap() error {
	gatewayMAC, err := net.ParseMAC(guest.GatewayMAC)
	if err != nil {
		return err
	}
	guestMAC, err := net.ParseMAC(guest.MAC)
	if err != nil {
		return err
	}
	tap, err := netlink.LinkByName(guest.TapName)
	if err != nil {
		return err
	}
	if err := netlink.LinkSetHardwareAddr(tap, gatewayMAC); err != nil {
		return fmt.Errorf("set MAC: %w", err)
	}
	address := &net.IPNet{IP: gatewayIP.AsSlice(), Mask: net.CIDRMask(guest.PrefixBits, 32)}
	if err := netlink.AddrAdd(tap, &netlink.Addr{IPNet: address}); err != nil {
		return fmt.Errorf("add address: %w", err)
	}
	if err := netlink.LinkSetUp(tap); err != nil {
		return fmt.Errorf("set up: %w", err)
	}
	// A paused guest answers no ARP, which would fail its open connections.
	neighbour := &netlink.Neigh{
		LinkIndex: tap.Attrs().Index, State: netlink.NUD_PERMANENT,
		IP: guestIP.AsSlice(), HardwareAddr: guestMAC,
	}
	if err := netlink.NeighSet(neighbour); err != nil {
		return fmt.Errorf("add neighbour: %w", err)
	}
	return nil
}
