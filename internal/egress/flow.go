package egress

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"
)

const (
	// How long a guest has to say a name when its destination gives none. An
	// alias is probably allowed; a denied address probably is not.
	aliasPatience   = 15 * time.Second
	addressPatience = 2 * time.Second

	connectTimeout  = 30 * time.Second
	fallbackTimeout = 4 * time.Second
)

// flow is one connection from the guest.
type flow struct {
	gate        *Gate
	guest       *net.TCPConn
	destination netip.AddrPort
	cancel      context.CancelFunc
	opening     *future[opening]

	// route is written by the flow's own goroutine, under gate.mu.
	route route
}

func (g *Gate) serveConnections(ctx context.Context) {
	for {
		conn, destination, err := g.listeners.TCP.Accept()
		if err != nil {
			if g.retry(ctx, err) {
				continue
			}
			return
		}
		flowCtx, cancel := context.WithCancel(ctx)
		f := &flow{gate: g, guest: conn, destination: destination, cancel: cancel}
		if !g.track(f) {
			g.refusals.add(g.tooMany(destination))
			f.reset()
			continue
		}
		g.workers.Go(func() {
			context.AfterFunc(flowCtx, f.reset)
			// Recorded first, so that whoever sees the reset can find the reason.
			if err := f.serve(flowCtx); flowCtx.Err() == nil {
				g.refusals.add(err)
			}
			g.mu.Lock()
			delete(g.flows, f)
			g.mu.Unlock()
			f.reset()
		})
	}
}

func (g *Gate) track(f *flow) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.flows) >= g.service.config.MaxConnections {
		return false
	}
	g.flows[f] = struct{}{}
	return true
}

func (g *Gate) tooMany(server netip.AddrPort) error {
	return refuse(KindConnection, "", server, fmt.Sprintf("the sandbox has %d connections open, which is the limit", g.service.config.MaxConnections))
}

// reset ends the flow. The guest sees a reset unless a clean end was marked.
func (f *flow) reset() {
	f.cancel()
	_ = f.guest.Close()
}

// adopt makes r the flow's route, if the current rules allow it.
func (f *flow) adopt(r route) error {
	f.gate.mu.Lock()
	defer f.gate.mu.Unlock()
	err := f.gate.check(r)
	if err == nil {
		f.route = r
	}
	return err
}

func (f *flow) serve(ctx context.Context) error {
	strict := f.gate.rules.Load().readsNames()
	f.opening = start(func() (opening, error) { return readOpening(f.guest, strict) })
	routes, err := f.findRoutes(ctx)
	if err != nil {
		return err
	}
	server, err := f.connect(ctx, routes)
	if err != nil {
		return err
	}
	// The server is read meanwhile: in some protocols it speaks first.
	greeting := start(func() ([]byte, error) {
		buffer := make([]byte, 1024)
		n, err := server.Read(buffer)
		return buffer[:n], err
	})
	greeted := &prefixedConn{Conn: server, early: greeting}
	select {
	case <-greeting.done:
		return f.relay(greeted, server)
	case <-f.opening.done:
	}

	first, err := f.checkOpening()
	if err != nil {
		return err
	}
	rules := f.gate.rules.Load()
	switch {
	case first.protocol == secureTLS && rules.Policy.Intercepts(first.name, f.route.server):
		return f.intercept(ctx, greeted)
	// Each request names its own site, and the server may have others.
	case first.protocol == plainHTTP && !rules.decide("", f.route.server.Addr()).Allowed:
		return f.proxyHTTP(ctx, f.replayed(), greeted, "")
	}
	return f.relay(greeted, server)
}

// findRoutes returns the servers to try, in order.
func (f *flow) findRoutes(ctx context.Context) ([]route, error) {
	g, addr, port := f.gate, f.destination.Addr(), f.destination.Port()
	rules := g.rules.Load()
	var name string
	if aliasRange.Contains(addr) {
		if name = g.aliases.name(addr, rules.domains); name == "" {
			name = f.awaitName(aliasPatience)
		}
		if name == "" {
			return nil, refuse(KindConnection, "", f.destination, "the address came from an old DNS answer; look the name up again")
		}
	} else {
		direct := route{server: f.destination}
		refused := g.check(direct)
		if refused == nil {
			return []route{direct}, nil
		}
		if len(rules.domains) == 0 || g.service.fenced.Load() || g.service.ranges.closed(addr) != "" {
			return nil, refused
		}
		// The guest may have learnt the address under wider rules. It is not
		// dialled: the name is resolved afresh.
		if name = f.awaitName(addressPatience); name == "" {
			return nil, refused
		}
	}

	addrs, err := g.resolve(ctx, KindConnection, name, port)
	if _, refused := errors.AsType[*refusedError](err); err != nil && !refused {
		err = refuse(KindConnection, name, netip.AddrPortFrom(netip.Addr{}, port), "the name could not be resolved")
	}
	if err == nil && aliasOf(name) == addr {
		g.aliases.assign(name) // The next connection need not say it.
	}
	routes := make([]route, len(addrs))
	for i, addr := range addrs {
		routes[i] = route{name: name, server: netip.AddrPortFrom(addr, port)}
	}
	return routes, err
}

func (f *flow) awaitName(patience time.Duration) string {
	select {
	case <-f.opening.done:
		return f.opening.value.name
	case <-time.After(patience):
		return ""
	}
}

// connect returns a connection to the first route that answers.
func (f *flow) connect(ctx context.Context, routes []route) (server *serverConn, err error) {
	deadline := time.Now().Add(connectTimeout)
	for i, r := range routes {
		if err = f.adopt(r); err != nil {
			continue
		}
		timeout := time.Until(deadline)
		if i < len(routes)-1 {
			timeout = min(timeout, fallbackTimeout)
		}
		if server, err = f.gate.dial(ctx, r, timeout); err == nil {
			break
		}
	}
	return server, err
}

// checkOpening waits for the guest's first bytes, and judges the name in them.
func (f *flow) checkOpening() (opening, error) {
	first, err := f.opening.wait()
	if errors.Is(err, errBadOpening) {
		return first, refuse(KindConnection, f.route.name, f.route.server, err.Error())
	}
	if err != nil {
		return first, err
	}
	r := f.route
	r.claim = first.name
	return first, f.adopt(r)
}

// replayed is the guest's connection from its first byte. Closing it is a clean end.
func (f *flow) replayed() net.Conn {
	return &prefixedConn{Conn: gracefulConn{f.guest}, pending: f.opening.value.consumed}
}

// relay copies both ways. Each side's clean end is passed on as one, and
// anything else as a reset.
func (f *flow) relay(fromServer io.Reader, server *serverConn) error {
	done := make(chan error, 2)
	go func() {
		_, err := io.Copy(struct{ io.Writer }{f.guest}, fromServer)
		if err == nil {
			err = errors.Join(f.guest.SetLinger(-1), f.guest.CloseWrite())
		}
		done <- err
	}()
	go func() { done <- f.send(server) }()
	if err := <-done; err != nil {
		return err
	}
	return <-done
}

func (f *flow) send(server *serverConn) error {
	first, err := f.checkOpening()
	if err != nil {
		return err
	}
	r := f.route
	r.passesTLS = first.protocol == secureTLS
	if err := f.adopt(r); err != nil {
		return err
	}
	if _, err := io.Copy(server, io.MultiReader(bytes.NewReader(first.consumed), f.guest)); err != nil {
		return err
	}
	return server.CloseWrite()
}
