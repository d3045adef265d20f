package native

import (
	"context"
	"math"
	"net/http"
	"time"

	"sandbar/internal/api/rest"
	"sandbar/internal/dataplane"
	"sandbar/internal/sandbox"
)

type terminalSize struct {
	Cols int `json:"cols"`
	Rows int `json:"rows"`
}

func (s terminalSize) check(field string) (cols, rows uint16, err error) {
	if min(s.Cols, s.Rows) < 1 || max(s.Cols, s.Rows) > math.MaxUint16 {
		return 0, 0, sandbox.Invalid(field, "cols and rows must be from 1 to 65535")
	}
	return uint16(s.Cols), uint16(s.Rows), nil
}

type commandRequest struct {
	Command []string          `json:"command" doc:"The program and its arguments. No shell reads them."`
	Cwd     string            `json:"cwd,omitempty" doc:"The user's home by default."`
	User    string            `json:"user,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	Timeout *string           `json:"timeout,omitempty" doc:"Such as 30s. When it expires the process tree is killed."`
	Stdin   bool              `json:"stdin,omitempty" doc:"Needs the WebSocket."`
	PTY     *terminalSize     `json:"pty,omitempty" doc:"Needs the WebSocket."`
}

func (in *commandRequest) session() (_ sandbox.Session, err error) {
	command := &sandbox.Command{Argv: in.Command, Cwd: in.Cwd, User: in.User, Env: in.Env, Stdin: in.Stdin}
	err = command.Check()
	if err == nil && in.Timeout != nil {
		command.Timeout, err = rest.Duration("timeout", *in.Timeout)
	}
	if err == nil && in.PTY != nil {
		command.Cols, command.Rows, err = in.PTY.check("pty")
	}
	return sandbox.Session{Kind: sandbox.SessionProcess, Command: command}, err
}

type terminalRequest struct {
	Command []string          `json:"command,omitempty" doc:"/bin/sh by default."`
	Cwd     string            `json:"cwd,omitempty"`
	User    string            `json:"user,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	Size    *terminalSize     `json:"size,omitempty" doc:"80 by 24 by default."`
}

func (in *terminalRequest) session() (_ sandbox.Session, err error) {
	command := &sandbox.Command{Argv: in.Command, Cwd: in.Cwd, User: in.User, Env: in.Env, Stdin: true, Cols: 80, Rows: 24}
	if len(in.Command) == 0 {
		command.Argv = []string{"/bin/sh"}
	}
	if err = command.Check(); err == nil && in.Size != nil {
		command.Cols, command.Rows, err = in.Size.check("size")
	}
	return sandbox.Session{Kind: sandbox.SessionTerminal, Command: command}, err
}

type portSessionRequest struct {
	Port     int    `json:"port"`
	Protocol string `json:"protocol" enum:"http,tcp"`
}

func (in *portSessionRequest) session() (sandbox.Session, error) {
	return sandbox.Session{Kind: sandbox.SessionPort, Port: in.Port, Protocol: in.Protocol}, sandbox.CheckPort("port", in.Port)
}

type protocolSessionRequest struct {
	Port     int    `json:"port"`
	Protocol string `json:"protocol" enum:"cdp"`
}

func (in *protocolSessionRequest) session() (sandbox.Session, error) {
	return sandbox.Session{Kind: sandbox.SessionProtocol, Port: in.Port, Protocol: in.Protocol}, sandbox.CheckPort("port", in.Port)
}

type watchSessionRequest struct {
	Path      string `json:"path"`
	Recursive bool   `json:"recursive,omitempty"`
}

func (in *watchSessionRequest) session() (sandbox.Session, error) {
	return sandbox.Session{Kind: sandbox.SessionWatch, Path: in.Path, Recursive: in.Recursive}, sandbox.CheckPath("path", in.Path)
}

type sessionAttach struct {
	URL            string    `json:"url"`
	EventsURL      *string   `json:"events_url"`
	Token          string    `json:"token"`
	ExpiresAt      time.Time `json:"expires_at"`
	TokenTransport []string  `json:"token_transport"`
}

type commandSession struct {
	SessionID string         `json:"session_id"`
	ProcessID string         `json:"process_id"`
	SandboxID string         `json:"sandbox_id"`
	State     string         `json:"state"`
	Attach    *sessionAttach `json:"attach"`
	CreatedAt time.Time      `json:"created_at"`
	UpdatedAt time.Time      `json:"updated_at"`
	ExpiresAt *time.Time     `json:"expires_at"`
}

type guestSession struct {
	ID                  string         `json:"id"`
	SandboxID           string         `json:"sandbox_id"`
	Kind                string         `json:"kind"`
	State               string         `json:"state"`
	ReconnectCount      int            `json:"reconnect_count"`
	LastReconnectReason *string        `json:"last_reconnect_reason"`
	Scopes              []string       `json:"scopes"`
	TargetPort          *int           `json:"target_port"`
	TargetProtocol      *string        `json:"target_protocol"`
	TargetPath          *string        `json:"target_path"`
	Attach              *sessionAttach `json:"attach"`
	CreatedAt           time.Time      `json:"created_at"`
	UpdatedAt           time.Time      `json:"updated_at"`
	ExpiresAt           *time.Time     `json:"expires_at"`
}

func showSession(session *sandbox.Session, state dataplane.SessionState) *guestSession {
	view := &guestSession{
		ID: session.ID, SandboxID: session.Sandbox, Kind: string(session.Kind), State: string(state),
		ReconnectCount: session.Reconnects, Scopes: []string{string(session.Kind) + ":connect"},
		TargetPort: rest.OrNull(session.Port), TargetProtocol: rest.OrNull(session.Protocol), TargetPath: rest.OrNull(session.Path),
		CreatedAt: session.CreatedAt, UpdatedAt: session.UpdatedAt, ExpiresAt: new(session.ExpiresAt()),
	}
	if session.Reconnects > 0 {
		view.LastReconnectReason = new("client_reconnected")
	}
	return view
}

func (g guestAPI) showAttach(c *rest.Call, session *sandbox.Session, token string) *sessionAttach {
	base := "/v1/sessions/" + session.ID
	if g.data.Relayed(c.R) {
		base = g.data.DataURL() + base
	}
	attach := &sessionAttach{
		URL: base + "/attach", Token: token, ExpiresAt: session.TokenExpiresAt,
		TokenTransport: []string{"first_frame", "sec_websocket_protocol", "authorization_header"},
	}
	switch {
	case session.Port != 0:
		if attach.URL = base + "/proxy"; session.Protocol != "tcp" {
			attach.TokenTransport = attach.TokenTransport[1:] // the first frame would be the guest's
		}
	case session.Kind != sandbox.SessionTerminal:
		attach.EventsURL = new(base + "/events")
	}
	return attach
}

func (g guestAPI) addSessions(router *rest.Router) {
	rest.JSON(router, guestRoute(rest.Route{
		Method: http.MethodPost, Path: guestRoot + "/commands", ID: "createCommand", Tier: rest.Core, Keyed: true,
		Status: http.StatusCreated, Produces: []string{eventStream}, Summary: "Register a command, which starts at its first attach",
	}), g.createCommand)

	create := func(path, id, summary string) rest.Route {
		return guestRoute(rest.Route{
			Method: http.MethodPost, Path: guestRoot + path, ID: id, Summary: summary, Keyed: true, Status: http.StatusCreated, OptionalBody: true,
		})
	}
	rest.JSON(router, create("/process-sessions", "createProcessSession", "Make a session for a process"), createSession[*commandRequest](g))
	rest.JSON(router, create("/terminal-sessions", "createTerminalSession", "Make a session for a terminal"), createSession[*terminalRequest](g))
	rest.JSON(router, create("/port-sessions", "createPortSession", "Make a session for a port, and open it"), createSession[*portSessionRequest](g))
	rest.JSON(router, create("/protocol-sessions", "createProtocolSession", "Make a session for a browser's debugging port"), createSession[*protocolSessionRequest](g))
	rest.JSON(router, create("/file-watch-sessions", "createFileWatchSession", "Make a session that watches a directory"), createSession[*watchSessionRequest](g))

	rest.JSON(router, guestRoute(rest.Route{
		Method: http.MethodGet, Path: guestRoot + "/sessions", ID: "listSessions", Summary: "List sessions",
		Params: append([]rest.Param{{Name: "kind", Doc: "terminal, process, file_watch, port or protocol."}}, rest.PageParams...),
	}), g.listSessions)
	one := guestRoot + "/sessions/{session_id}"
	rest.JSON(router, guestRoute(rest.Route{Method: http.MethodGet, Path: one, ID: "getSession", Summary: "Get a session"}),
		g.oneSession(g.data.Session))
	rest.JSON(router, guestRoute(rest.Route{Method: http.MethodDelete, Path: one, ID: "revokeSession", Summary: "Revoke a session"}),
		g.oneSession(g.data.Revoke))
}

type sessionRequest interface {
	session() (sandbox.Session, error)
}

// newSession returns no session if the request was forwarded.
func (g guestAPI) newSession(c *rest.Call, in sessionRequest) (*sandbox.Session, string, error) {
	wanted, err := in.session()
	if err != nil {
		return nil, "", err
	}
	target := guestTarget(c, dataplane.TargetOf(&wanted).Source)
	record, err := g.data.RouteCreate(c.W, c.R, target)
	if dataplane.Reason(err) == dataplane.ReasonNotRunning {
		return g.data.ReplaySession(c.Context(), target, c.Idempotency(in), err)
	}
	if record == nil {
		return nil, "", err
	}
	return g.data.CreateSession(c.Context(), record, wanted, c.Idempotency(in))
}

func createSession[In sessionRequest](g guestAPI) func(*rest.Call, In) (*guestSession, error) {
	return func(c *rest.Call, in In) (*guestSession, error) {
		session, token, err := g.newSession(c, in)
		if session == nil {
			return nil, err
		}
		view := showSession(session, dataplane.SessionPending)
		view.Attach = g.showAttach(c, session, token)
		return view, nil
	}
}

func (g guestAPI) createCommand(c *rest.Call, in *commandRequest) (*commandSession, error) {
	streaming := c.Accepts(eventStream)
	if streaming && in.PTY != nil {
		return nil, errTerminalOverEvents
	}
	session, token, err := g.newSession(c, in)
	if session == nil {
		return nil, err
	}
	view := &commandSession{
		SessionID: session.ID, ProcessID: session.ID, SandboxID: session.Sandbox, State: string(dataplane.SessionPending),
		Attach:    g.showAttach(c, session, token),
		CreatedAt: session.CreatedAt, UpdatedAt: session.UpdatedAt, ExpiresAt: new(session.ExpiresAt()),
	}
	if !streaming || g.data.Relayed(c.R) {
		return view, nil
	}
	return nil, g.streamEvents(c, session, view)
}

func (g guestAPI) listSessions(c *rest.Call, _ *rest.None) (*rest.Page[*guestSession], error) {
	kind := sandbox.SessionKind(c.R.URL.Query().Get("kind"))
	if kind != "" && kind.Prefix() == "" {
		return nil, sandbox.Invalid("kind", "must be terminal, process, file_watch, port or protocol")
	}
	paging, err := c.Paging()
	if err != nil {
		return nil, err
	}
	return onRecord(g, c, func(record *sandbox.Sandbox) (*rest.Page[*guestSession], error) {
		sessions, err := g.data.Sessions(c.Context(), record, kind, paging.After, paging.Limit+1)
		return rest.NewPage(paging, sessions, func(s *sandbox.Session) string { return s.ID }, func(s *sandbox.Session) *guestSession {
			return showSession(s, g.data.StateOf(c.Context(), record, s))
		}), err
	})
}

func (g guestAPI) oneSession(get func(context.Context, *sandbox.Sandbox, string) (*sandbox.Session, error)) func(*rest.Call, *rest.None) (*guestSession, error) {
	return func(c *rest.Call, _ *rest.None) (*guestSession, error) {
		id := c.Param("session_id")
		if err := sandbox.CheckSessionID("session_id", id); err != nil {
			return nil, err
		}
		return onRecord(g, c, func(record *sandbox.Sandbox) (*guestSession, error) {
			session, err := get(c.Context(), record, id)
			if err != nil {
				return nil, err
			}
			return showSession(session, g.data.StateOf(c.Context(), record, session)), nil
		})
	}
}
