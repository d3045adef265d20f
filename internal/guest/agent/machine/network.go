//go:build linux

package machine

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"sandbar/internal/guest"
)

const device = "eth0"

func startNetwork() error {
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	link, err := netlink.LinkByName(device)
	if err != nil {
		return fmt.Errorf("%s: %w", device, err)
	}
	gatewayMAC, err := net.ParseMAC(guest.GatewayMAC)
	if err != nil {
		return err
	}
	index, gateway := link.Attrs().Index, net.ParseIP(guest.GatewayIP)
	address := &net.IPNet{IP: net.ParseIP(guest.IP), Mask: net.CIDRMask(guest.PrefixBits, 32)}
	return errors.Join(
		netlink.LinkSetUp(loopback),
		netlink.AddrAdd(link, &netlink.Addr{IPNet: address}),
		netlink.LinkSetUp(link),
		netlink.NeighSet(&netlink.Neigh{LinkIndex: index, IP: gateway, HardwareAddr: gatewayMAC, State: netlink.NUD_PERMANENT}),
		netlink.RouteAdd(&netlink.Route{LinkIndex: index, Gw: gateway}),
	)
}

// Listen opens the agent's port, on the device that leads to the host only.
func Listen() (*net.TCPListener, error) {
	config := net.ListenConfig{KeepAlive: -1, Control: func(_, _ string, raw syscall.RawConn) error {
		var bindErr error
		err := raw.Control(func(fd uintptr) { bindErr = unix.BindToDevice(int(fd), device) })
		return errors.Join(err, bindErr)
	}}
	config.SetMultipathTCP(false)
	listener, err := config.Listen(context.Background(), "tcp4", net.JoinHostPort(guest.IP, strconv.Itoa(guest.AgentPort)))
	tcp, _ := listener.(*net.TCPListener)
	return tcp, err
}

// destroyStaleConnections aborts TCP connections to the outside. Their other
// ends did not survive the snapshot, and an idle one would never find out.
func destroyStaleConnections() error {
	own := net.ParseIP(guest.IP)
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} { // the latter for mapped addresses
		sockets, err := netlink.SocketDiagTCP(family)
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
			return err
		}
		for _, socket := range sockets {
			id := socket.ID
			if !id.Source.Equal(own) || id.Destination.Equal(own) || id.Destination.IsLoopback() ||
				id.SourcePort == guest.AgentPort || socket.State == netlink.TCP_LISTEN {
				continue
			}
			// It may have closed meanwhile.
			_ = netlink.SocketDestroy(
				&net.TCPAddr{IP: id.Source, Port: int(id.SourcePort)},
				&net.TCPAddr{IP: id.Destination, Port: int(id.DestinationPort)})
		}
	}
	return nil
}
