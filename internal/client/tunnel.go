package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
)

// Tunnel carries TCP connections to one port of a guest. It is safe for concurrent use.
type Tunnel struct {
	client    *Client
	sandboxID string
	port      int

	mu      sync.Mutex
	key     string
	session portSession
}

type portSession struct {
	ID     string `json:"id"`
	Attach Attach `json:"attach"`
}

// OpenTunnel makes a session for a port. Nothing need listen there yet.
func (c *Client) OpenTunnel(ctx context.Context, sandboxID string, port int) (*Tunnel, error) {
	t := &Tunnel{client: c, sandboxID: sandboxID, port: port, key: rand.Text()}
	_, err := t.attach(ctx, "", false)
	return t, err
}

// attach renews the token if it is the stale one. A session that has ended, as
// after a rollback, is replaced.
func (t *Tunnel) attach(ctx context.Context, stale string, ended bool) (Attach, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.session.Attach.Token != stale {
		return t.session.Attach, nil
	}
	if ended {
		t.key = rand.Text()
	}
	body := map[string]any{"port": t.port, "protocol": "tcp"}
	session, err := call[portSession](ctx, t.client, http.MethodPost, SandboxPath(t.sandboxID)+"/port-sessions", body, WithKey(t.key))
	if err == nil {
		t.session = session
	}
	return session.Attach, err
}

func (t *Tunnel) dial(ctx context.Context) (*websocket.Conn, error) {
	stale, ended := "", false
	for attempt := 1; ; attempt++ {
		attach, err := t.attach(ctx, stale, ended)
		if err != nil {
			return nil, err
		}
		conn, err := t.client.dial(ctx, attach.URL, attach.Token, nil)
		refusal, refused := errors.AsType[*Error](err)
		ended = refused && refusal.Detail("reason") == "session_ended"
		if stale = attach.Token; attempt == 3 || !ended && Status(err) != http.StatusUnauthorized {
			return conn, err
		}
	}
}

// Carry joins local to a new connection to the port, until the server ends its
// half or ctx ends. It closes local: with a reset, if the connection failed.
func (t *Tunnel) Carry(ctx context.Context, local *net.TCPConn) (err error) {
	defer func() {
		if err != nil {
			_ = local.SetLinger(0)
		}
		_ = local.Close()
	}()
	remote, err := t.dial(ctx)
	if err != nil {
		return err
	}
	defer remote.CloseNow() //nolint:errcheck // it may be closed already
	defer context.AfterFunc(ctx, func() { _ = local.Close() })()
	remote.SetReadLimit(-1) // messages are streamed
	go func() {
		if _, err := io.Copy(binaryWriter{ctx, remote}, local); err == nil {
			_ = wsjson.Write(ctx, remote, inputFrame{Type: "close_stdin"})
		} else if _, ours := errors.AsType[socketError](err); !ours {
			_ = remote.CloseNow()
		}
	}()
	for {
		kind, message, err := remote.Reader(ctx)
		switch {
		case websocket.CloseStatus(err) == websocket.StatusNormalClosure:
			return nil
		case err != nil:
		case kind == websocket.MessageBinary:
			_, err = io.Copy(local, message)
		default:
			text, _ := io.ReadAll(io.LimitReader(message, maxFrameSize))
			return parseError(&Response{Body: text})
		}
		if err != nil {
			return fmt.Errorf("the connection was cut: %w", err)
		}
	}
}

// socketError is a failed write, after which the server's last words are still to be read.
type socketError struct{ error }

type binaryWriter struct {
	ctx  context.Context
	conn *websocket.Conn
}

func (w binaryWriter) Write(p []byte) (int, error) {
	if err := w.conn.Write(w.ctx, websocket.MessageBinary, p); err != nil {
		return 0, socketError{err}
	}
	return len(p), nil
}

// Close revokes the session, which ends its connections.
func (t *Tunnel) Close(ctx context.Context) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.client.Do(ctx, http.MethodDelete, SandboxPath(t.sandboxID)+"/sessions/"+url.PathEscape(t.session.ID), nil, nil)
}
