package guest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"time"

	"sandbar/internal/guest/wire"
)

const (
	clockTolerance = 250 * time.Millisecond
	clockRetries   = 4
)

// Config is what a guest must be told after every boot, restore and resume.
// Each call replaces the one before.
type Config struct {
	Entropy   []byte    // reseeds the kernel; the client draws some if empty
	Now       time.Time // the time when Configure is called; zero is time.Now()
	Hostname  string    // unchanged if empty
	Env       map[string]string
	User      string // the default user; root if empty
	Workdir   string // the default directory; the user's home if empty
	TrustedCA []byte // PEM
	// Restored ends every connection that the guest had to the outside, and
	// every call by an earlier client.
	Restored bool
}

// Stats is the guest's own account of itself. Sizes are bytes.
type Stats struct {
	CPUs        int
	CPUUsec     uint64 // busy time of all CPUs since boot
	MemoryUsed  uint64 // total less available
	MemoryTotal uint64
	MemoryCache uint64
	DiskUsed    uint64
	DiskTotal   uint64
	Pids        uint64 // threads of the processes that the agent started
	PidsMax     uint64
	NetRxBytes  uint64
	NetTxBytes  uint64
}

// Ping returns the agent's protocol version. One newer than Version is
// ErrUnsupported.
func (c *Client) Ping(ctx context.Context) (int, error) {
	version, err := ask[int](ctx, c, wire.OpPing, As{}, nil)
	if err == nil && (version < 1 || version > Version) {
		err = fmt.Errorf("agent speaks protocol %d, this host up to %d: %w", version, Version, ErrUnsupported)
	}
	return version, err
}

// Configure applies cfg in one round trip, and learns the agent's features. If
// that trip was slow enough to leave the clock behind, it sets the clock again.
func (c *Client) Configure(ctx context.Context, cfg Config) error {
	called := time.Now()
	if cfg.Now.IsZero() {
		cfg.Now = called
	}
	if len(cfg.Entropy) == 0 {
		cfg.Entropy = make([]byte, 64)
		_, _ = rand.Read(cfg.Entropy) // never fails
	}
	base, op := cfg.Now, wire.OpConfigure
	for range 1 + clockRetries {
		k, err := c.connect(ctx)
		if err != nil {
			return err
		}
		sent := time.Now()
		cfg.Now = base.Add(sent.Sub(called))
		if err := k.send(op, c.header(ctx, As{}), cfg); err != nil {
			return err
		}
		var set wire.ClockSet[Feature]
		if err := k.reply(&set); err != nil {
			return err
		}
		k.finish(true)
		if op == wire.OpConfigure {
			c.features.Store(&set.Features)
		}
		if time.Since(sent)-set.Busy <= clockTolerance {
			break
		}
		op, cfg = wire.OpSetClock, Config{}
	}
	return nil
}

// SetClock sets the guest's clock, and nothing else.
func (c *Client) SetClock(ctx context.Context) error {
	return c.do(ctx, wire.OpSetClock, As{}, Config{Now: time.Now()}, nil)
}

// Sync writes the guest's dirty pages to its disk.
func (c *Client) Sync(ctx context.Context) error {
	return c.do(ctx, wire.OpSync, As{}, nil, nil)
}

// Stats reports the guest's use of resources.
func (c *Client) Stats(ctx context.Context) (Stats, error) {
	return ask[Stats](ctx, c, wire.OpStats, As{}, nil)
}

// ExportLayer streams all that was written over the template since the disk
// was new, as an uncompressed OCI layer. The caller bounds its size.
func (c *Client) ExportLayer(ctx context.Context) (io.ReadCloser, error) {
	k, err := c.begin(ctx, wire.OpExportLayer, As{}, nil, nil)
	if err != nil {
		return nil, err
	}
	return &download{call: k, left: math.MaxInt64}, nil
}

// DialPort connects to a TCP port in the guest, also one bound to loopback, or
// fails with ErrNotListening. As with a net.Dialer, ctx bounds only the dial.
// The connection has CloseWrite, and DropConnections resets it.
func (c *Client) DialPort(ctx context.Context, port int) (net.Conn, error) {
	k, err := c.begin(ctx, wire.OpDialPort, As{}, wire.Args{Port: port}, nil)
	if err != nil {
		return nil, err
	}
	if !k.disarm() {
		return nil, k.fail(ctx.Err())
	}
	return &tunnel{Conn: k.conn.Conn, framed: k.conn, client: c}, nil
}

type tunnel struct {
	net.Conn
	framed *wire.Conn
	client *Client
}

func (t *tunnel) Read(p []byte) (int, error) { return t.framed.In.Read(p) }

// CloseWrite tells the guest's server that no more will be sent.
func (t *tunnel) CloseWrite() error {
	if half, ok := t.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

func (t *tunnel) Close() error {
	t.client.mu.Lock()
	delete(t.client.open, t.framed)
	t.client.mu.Unlock()
	return t.Conn.Close()
}
