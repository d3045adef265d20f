package testnet

import (
	"cmp"
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
)

// EchoPort is where every server sends back what it is sent.
const EchoPort = 7

// Site describes a server.
type Site struct {
	// Names resolve to it and are in its certificate.
	Names []string
	// Zone defaults to Public.
	Zone netip.Prefix
	// Handler defaults to one that answers "hello from " and the request's Host.
	Handler http.Handler
}

// Request is what a server has been asked.
type Request struct {
	Method, Host, Path string
	Header             http.Header
}

// Server has an address to itself, with HTTP on port 80, HTTPS on 443, and EchoPort.
type Server struct {
	Addr netip.Addr

	connections atomic.Int64
	mu          sync.Mutex
	requests    []Request
}

// Serve runs a server until the test ends.
func (n *Internet) Serve(t testing.TB, site Site) *Server {
	t.Helper()
	s := &Server{Addr: n.nextAddr(cmp.Or(site.Zone, Public))}
	certificate, err := n.certify(s.Addr, site.Names)
	if err != nil {
		t.Fatal(err)
	}
	if site.Handler == nil {
		site.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { io.WriteString(w, "hello from "+r.Host) })
	}
	newWeb := func() *http.Server {
		web := &http.Server{Handler: s.recording(site.Handler), ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)}
		t.Cleanup(func() { _ = web.Close() })
		return web
	}
	plain, secure := newWeb(), newWeb()
	secure.TLSConfig = &tls.Config{Certificates: []tls.Certificate{certificate}}
	port80, port443 := s.listen(t, 80), s.listen(t, 443)
	go func() { _ = plain.Serve(port80) }()
	go func() { _ = secure.ServeTLS(port443, "", "") }()
	// Not conn itself: io.Copy would splice, and hold a pipe for each connection.
	go acceptAll(s.listen(t, EchoPort), func(conn *net.TCPConn) { _, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn}) })
	for _, name := range site.Names {
		n.Point(t, name, s.Addr)
	}
	return s
}

// Connections counts those accepted so far, on all ports.
func (s *Server) Connections() int { return int(s.connections.Load()) }

// Requests returns those received so far, oldest first.
func (s *Server) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

func (s *Server) recording(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		s.requests = append(s.requests, Request{Method: r.Method, Host: r.Host, Path: r.URL.Path, Header: r.Header.Clone()})
		s.mu.Unlock()
		next.ServeHTTP(w, r)
	})
}

func (s *Server) listen(t testing.TB, port uint16) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp4", netip.AddrPortFrom(s.Addr, port).String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return countingListener{listener, &s.connections}
}

type countingListener struct {
	net.Listener
	accepted *atomic.Int64
}

func (l countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		l.accepted.Add(1)
	}
	return conn, err
}
