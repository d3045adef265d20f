package network

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Dial connects to a TCP port of the guest. The connection is a *net.TCPConn
// without keepalives, which would end it while the guest is paused.
func (ns *Namespace) Dial(ctx context.Context, port int) (net.Conn, error) {
	conn, err := ns.dial(ctx, port)
	if err != nil {
		return nil, fmt.Errorf("dial guest port %d: %w", port, err)
	}
	return conn, nil
}

// dial only makes the socket inside, so that a slow guest holds no thread.
func (ns *Namespace) dial(ctx context.Context, port int) (net.Conn, error) {
	var socket *os.File
	defer func() { _ = socket.Close() }()
	err := ns.Do(func() error {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		if err == nil {
			socket = os.NewFile(uintptr(fd), "guest") //nolint:gosec // A descriptor is not negative.
		}
		return os.NewSyscallError("socket", err)
	})
	if err != nil {
		return nil, err
	}
	if err := connect(ctx, socket, &unix.SockaddrInet4{Addr: guestIP.As4(), Port: port}); err != nil {
		return nil, err
	}
	conn, err := net.FileConn(socket)
	if err != nil {
		return nil, err
	}
	if tcp, ok := conn.(*net.TCPConn); ok {
		if err := tcp.SetKeepAlive(false); err != nil {
			return nil, errors.Join(err, conn.Close())
		}
	}
	return conn, nil
}

func connect(ctx context.Context, socket *os.File, address unix.Sockaddr) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = socket.SetWriteDeadline(time.Now()) })()
	// On Linux, repeating connect reports how the first call ended.
	var outcome error
	err = raw.Write(func(fd uintptr) bool {
		outcome = unix.Connect(int(fd), address)
		return !errors.Is(outcome, unix.EINPROGRESS) && !errors.Is(outcome, unix.EALREADY)
	})
	if err != nil {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return err
	}
	return os.NewSyscallError("connect", outcome)
}

// Diverted accepts connections that the guest aimed at other addresses.
type Diverted interface {
	// Accept returns a connection and where the guest meant it to go. The
	// connection is reset when it closes, even by the death of this process,
	// unless SetLinger(-1) has marked a clean end.
	Accept() (*net.TCPConn, netip.AddrPort, error)
	io.Closer
}

// Listeners receive all that a guest can send. While they are closed, its new
// connections and queries wait.
type Listeners struct {
	TCP Diverted
	// DNSOverUDP and DNSOverTCP get port 53 of every address.
	DNSOverUDP net.PacketConn
	DNSOverTCP net.Listener
}

// Listen opens the namespace's listeners. Only one set can be open at a time.
func (ns *Namespace) Listen() (*Listeners, error) {
	var (
		listeners Listeners
		ctx       = context.Background()
		dns       = netip.AddrPortFrom(gatewayIP, dnsPort).String()
		plain     = net.ListenConfig{KeepAlive: -1}
	)
	plain.SetMultipathTCP(false)
	abortive := plain
	abortive.Control = resetOnClose
	err := ns.Do(func() error {
		proxy, err := abortive.Listen(ctx, "tcp4", netip.AddrPortFrom(gatewayIP, proxyPort).String())
		if err != nil {
			return err
		}
		listeners.TCP = redirected{proxy.(*net.TCPListener)}
		if listeners.DNSOverUDP, err = plain.ListenPacket(ctx, "udp4", dns); err != nil {
			return err
		}
		listeners.DNSOverTCP, err = plain.Listen(ctx, "tcp4", dns)
		return err
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("listen in %s: %w", ns.path, err), listeners.Close())
	}
	return &listeners, nil
}

// Close closes whichever listeners are still open.
func (l *Listeners) Close() error {
	var failures []error
	for _, listener := range []io.Closer{l.TCP, l.DNSOverUDP, l.DNSOverTCP} {
		if listener == nil {
			continue
		}
		if err := listener.Close(); !errors.Is(err, net.ErrClosed) {
			failures = append(failures, err)
		}
	}
	return errors.Join(failures...)
}

// resetOnClose sets an option that accepted sockets inherit.
func resetOnClose(_, _ string, raw syscall.RawConn) error {
	var err error
	controlErr := raw.Control(func(fd uintptr) {
		err = unix.SetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	})
	return errors.Join(controlErr, err)
}

type redirected struct{ *net.TCPListener }

func (l redirected) Accept() (*net.TCPConn, netip.AddrPort, error) {
	for {
		conn, err := l.AcceptTCP()
		if err != nil {
			return nil, netip.AddrPort{}, err
		}
		if destination, err := originalDestination(conn); err == nil {
			return conn, destination, nil
		}
		// The guest has already reset the connection, and its flow is forgotten.
		_ = conn.Close()
	}
}

func originalDestination(conn *net.TCPConn) (netip.AddrPort, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return netip.AddrPort{}, err
	}
	// The option is a sockaddr_in; this getter is merely one with room for it.
	var option *unix.IPv6Mreq
	controlErr := raw.Control(func(fd uintptr) {
		option, err = unix.GetsockoptIPv6Mreq(int(fd), unix.SOL_IP, unix.SO_ORIGINAL_DST)
	})
	if err := errors.Join(controlErr, err); err != nil {
		return netip.AddrPort{}, err
	}
	sockaddr := option.Multiaddr
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte(sockaddr[4:8])), binary.BigEndian.Uint16(sockaddr[2:4])), nil
}
