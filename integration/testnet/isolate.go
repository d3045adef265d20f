// Package testnet is a private internet for tests: a network namespace with no
// way out, a DNS server, a certificate authority and web servers.
//
// The whole test process moves into the namespace, and with it every stack that
// it starts. So no fault in the egress proxy can carry a packet to an address
// that the tests do not own.
package testnet

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strconv"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"sandbar/internal/network"
)

// outsideVariable hands the descriptor of the first namespace across exec.
const outsideVariable = "SANDBAR_TESTNET_OUTSIDE"

// outside is the namespace that the process started in; nil until it has left.
var outside *network.Namespace

// Isolate replaces the process with a copy of itself in a new network namespace,
// and returns in that copy. prepare runs first, while the real network is there.
func Isolate(prepare func() error) error {
	inherited, isCopy := os.LookupEnv(outsideVariable)
	if !isCopy {
		if err := prepare(); err != nil {
			return err
		}
		return fmt.Errorf("move the tests to a network namespace, which needs root: %w", execIsolated())
	}
	fd, err := strconv.Atoi(inherited)
	if err != nil {
		return fmt.Errorf("read %s: %w", outsideVariable, err)
	}
	if outside, err = network.Open("/proc/self/fd/" + inherited); err != nil {
		return err
	}
	return errors.Join(unix.Close(fd), os.Unsetenv(outsideVariable), addRoutes())
}

// execIsolated returns only if it fails. A namespace belongs to a thread, and
// exec is the one way to make that thread the whole process.
func execIsolated() error {
	runtime.LockOSThread()
	self, err := os.Executable()
	if err != nil {
		return err
	}
	fd, err := unix.Open("/proc/thread-self/ns/net", unix.O_RDONLY, 0)
	if err != nil {
		return err
	}
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return err
	}
	return unix.Exec(self, os.Args, append(os.Environ(), outsideVariable+"="+strconv.Itoa(fd)))
}

// addRoutes delivers the zones to this namespace without giving an interface
// their addresses, which hostd would take for its own.
func addRoutes() error {
	links, err := netlink.LinkList()
	if err != nil {
		return fmt.Errorf("list interfaces: %w", err)
	}
	for _, link := range links {
		if link.Attrs().Flags&net.FlagUp != 0 {
			return fmt.Errorf("the network namespace is not new: %s is up", link.Attrs().Name)
		}
	}
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return fmt.Errorf("find loopback: %w", err)
	}
	err = errors.Join(netlink.LinkSetUp(loopback), netlink.AddrAdd(loopback, &netlink.Addr{IPNet: ipNet(HostsOwn)}))
	for _, zone := range []netip.Prefix{Public, Private, Opened, Closed} {
		err = errors.Join(err, netlink.RouteAdd(&netlink.Route{
			LinkIndex: loopback.Attrs().Index, Dst: ipNet(zone),
			Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_LOCAL, Scope: netlink.SCOPE_HOST,
		}))
	}
	if err != nil {
		return fmt.Errorf("set up the test network: %w", err)
	}
	return nil
}

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), 32)}
}

// Outside runs fn on the machine's real network, as for installing a package.
// Processes and sockets that fn makes belong there; goroutines do not.
func Outside(fn func() error) error {
	if outside == nil {
		return fn()
	}
	return outside.Do(fn)
}

// Bridge makes a server on the machine's real loopback, such as an AWS emulator,
// answer at the same "ip:port" in here, for as long as the process lives.
func Bridge(address string) error {
	listener, err := net.Listen("tcp4", address)
	if err != nil {
		return fmt.Errorf("bridge %s, which must be on loopback: %w", address, err)
	}
	go acceptAll(listener, func(inner *net.TCPConn) {
		var outer *net.TCPConn
		err := Outside(func() (err error) {
			outer, err = net.DialTCP("tcp4", nil, listener.Addr().(*net.TCPAddr))
			return err
		})
		if err != nil {
			return
		}
		defer outer.Close()
		var both sync.WaitGroup
		both.Go(func() { pour(outer, inner) })
		pour(inner, outer)
		both.Wait()
	})
	return nil
}

func pour(to, from *net.TCPConn) {
	_, _ = io.Copy(to, from)
	_ = to.CloseWrite()
}

// acceptAll serves each connection and then closes it, until the listener is closed.
func acceptAll(listener net.Listener, serve func(*net.TCPConn)) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			serve(conn.(*net.TCPConn))
		}()
	}
}
