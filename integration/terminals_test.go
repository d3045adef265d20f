package integration

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"sandbar/integration/harness"
)

func TestTerminals(t *testing.T) {
	onBox(t, harness.Shared(t).Create(t, nil),
		boxTest{"a shell", testTerminalShell},
		boxTest{"standard input", testSocketStdin},
		boxTest{"signals pass stuck input", testSocketSignal},
		boxTest{"refusals", testSocketRefusals},
	)
}

// sessionSocket is a WebSocket on which output is collected.
type sessionSocket struct {
	*websocket.Conn
	created *harness.Reply
	output  string
	lastSeq int64
}

type socketFrame struct {
	Type     string `json:"type"`
	Seq      int64  `json:"seq"`
	Data     []byte `json:"data_base64"`
	Code     string `json:"code"`
	Reason   string `json:"reason"`
	ExitCode int    `json:"exit_code"`
}

func dialSocket(t *testing.T, url string, options *websocket.DialOptions) *sessionSocket {
	t.Helper()
	conn, _, err := websocket.Dial(harness.Context(t), url, options) //nolint:bodyclose // Dial does
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.CloseNow() })
	conn.SetReadLimit(-1)
	return &sessionSocket{Conn: conn}
}

func withBearer(token string) *websocket.DialOptions {
	return &websocket.DialOptions{HTTPHeader: http.Header{"Authorization": {"Bearer " + token}}}
}

func openSocket(t *testing.T, box *harness.Sandbox, route string, request harness.Object) *sessionSocket {
	t.Helper()
	created := box.Do(t, http.MethodPost, box.Path(route), request).Expect(t, http.StatusCreated)
	socket := dialSocket(t, created.Text("attach.url"), withBearer(created.Text("attach.token")))
	socket.created = created
	return socket
}

func openTerminal(t *testing.T, box *harness.Sandbox, request harness.Object) *sessionSocket {
	t.Helper()
	return openSocket(t, box, "/terminal-sessions", request)
}

func (s *sessionSocket) send(t *testing.T, frame harness.Object) {
	t.Helper()
	if err := wsjson.Write(harness.Context(t), s.Conn, frame); err != nil {
		t.Fatal(err)
	}
}

// skipTo reads up to a frame of the given type.
func (s *sessionSocket) skipTo(t *testing.T, kind string) socketFrame {
	t.Helper()
	for {
		var frame socketFrame
		if err := wsjson.Read(harness.Context(t), s.Conn, &frame); err != nil {
			t.Fatalf("waiting for %s after %q: %v", kind, s.output, err)
		}
		if frame.Data != nil {
			s.output, s.lastSeq = s.output+string(frame.Data), frame.Seq
		}
		if frame.Type == kind {
			return frame
		}
		if frame.Type == "error" {
			t.Fatalf("waiting for %s: %+v", kind, frame)
		}
	}
}

// run types a line and reads until want has been printed.
func (s *sessionSocket) run(t *testing.T, line, want string) {
	t.Helper()
	s.output = ""
	s.send(t, harness.Object{"type": "input", "seq": 1, "data_base64": []byte(line + "\n")})
	for !strings.Contains(s.output, want) {
		s.skipTo(t, "stdout")
	}
}

func (s *sessionSocket) expectError(t *testing.T, code string) {
	t.Helper()
	if frame := s.skipTo(t, "error"); frame.Code != code {
		t.Errorf("got the error %+v, want %s", frame, code)
	}
}

func testTerminalShell(t *testing.T, box *harness.Sandbox) {
	shell := openTerminal(t, box, harness.Object{"command": []string{"bash", "--norc"}, "size": harness.Object{"cols": 100, "rows": 30}})
	shell.run(t, "stty size", "30 100")
	shell.send(t, harness.Object{"type": "resize", "cols": 120, "rows": 40})
	shell.run(t, "stty size", "40 120")
	shell.run(t, `kept=$((6 * 7)); sh -c 'echo asleep$((1 + 1)); exec sleep 600'`, "asleep2")
	shell.run(t, "\x03", "^C")
	shell.run(t, "echo awake$kept", "awake42")
	shell.send(t, harness.Object{"type": "resize", "cols": 0, "rows": 40})
	shell.expectError(t, "invalid_resize")
	shell.send(t, harness.Object{"type": "close"})
	if closed := shell.skipTo(t, "closed"); closed.Reason != "client_closed" {
		t.Errorf("closed for %q", closed.Reason)
	}

	_, other := guestHosts(t, box)
	id, token := shell.created.Text("id"), shell.created.Text("attach.token")
	url := other.URL + "/v1/sessions/" + id + "/attach"
	resumed := dialSocket(t, fmt.Sprint(url, "?after_seq=", shell.lastSeq), nil)
	resumed.send(t, harness.Object{"type": "attach", "token": token})
	if resumed.run(t, "echo again$kept", "again42"); strings.Contains(resumed.output, "awake42") {
		t.Errorf("output was repeated: %q", resumed.output)
	}
	dialSocket(t, url, withBearer(token)).expectError(t, "session_already_attached")
	_ = resumed.CloseNow()

	replayed := dialSocket(t, url, &websocket.DialOptions{Subprotocols: []string{"bearer", token}})
	if replayed.run(t, "echo third$kept", "third42"); !strings.Contains(replayed.output, "30 100") || replayed.Subprotocol() != "bearer" {
		t.Errorf("with subprotocol %q the replay is %q", replayed.Subprotocol(), replayed.output)
	}
	harness.Eventually(t, "two reconnects are counted", func() bool {
		return box.Get(t, box.Path("/sessions?kind=terminal")).Value("data.0.reconnect_count") == 2.0
	})
	box.Do(t, http.MethodDelete, box.Path("/sessions/"+id), nil).Expect(t, 200)
	if closed := replayed.skipTo(t, "closed"); closed.Reason != "revoked" {
		t.Errorf("closed for %q", closed.Reason)
	}
}

func testSocketStdin(t *testing.T, box *harness.Sandbox) {
	cat := openSocket(t, box, "/process-sessions", harness.Object{"command": []string{"cat"}, "stdin": true})
	want := strings.Repeat("\x00\xff\r\n€", 50_000)
	cat.send(t, harness.Object{"type": "input", "seq": 7, "data_base64": []byte(want)})
	if accepted := cat.skipTo(t, "input_accepted"); accepted.Seq != 7 {
		t.Errorf("accepted %+v", accepted)
	}
	cat.send(t, harness.Object{"type": "resize", "cols": 80, "rows": 24})
	cat.expectError(t, "resize_not_supported")
	for seq, kind := range []string{"heartbeat", "close_stdin"} {
		cat.send(t, harness.Object{"type": kind, "seq": seq + 8})
		if accepted := cat.skipTo(t, "control_accepted"); accepted.Seq != int64(seq+8) {
			t.Errorf("%s: accepted %+v", kind, accepted)
		}
	}
	if exit := cat.skipTo(t, "process_exited"); exit.ExitCode != 0 || cat.output != want {
		t.Errorf("cat ended with %+v after %d of %d bytes", exit, len(cat.output), len(want))
	}
	cat.skipTo(t, "closed")
	if _, _, err := cat.Read(harness.Context(t)); websocket.CloseStatus(err) != websocket.StatusNormalClosure {
		t.Errorf("the socket ended with %v", err)
	}
}

func testSocketSignal(t *testing.T, box *harness.Sandbox) {
	deaf := openSocket(t, box, "/process-sessions", harness.Object{"command": []string{"sleep", "600"}, "stdin": true})
	for seq := range 6 {
		deaf.send(t, harness.Object{"type": "input", "seq": seq, "data_base64": make([]byte, 1<<20)})
	}
	deaf.send(t, harness.Object{"type": "signal", "seq": 9, "signal": 15})
	var frame socketFrame
	for frame.Type != "process_exited" {
		if err := wsjson.Read(harness.Context(t), deaf.Conn, &frame); err != nil {
			t.Fatal(err)
		}
	}
	if frame.ExitCode != 128+15 {
		t.Errorf("sleep ended with %+v", frame)
	}
}

func testSocketRefusals(t *testing.T, box *harness.Sandbox) {
	created := box.Do(t, http.MethodPost, box.Path("/terminal-sessions"), nil).Expect(t, http.StatusCreated)
	url, token := created.Text("attach.url"), created.Text("attach.token")
	unknown := box.DataURL + "/v1/sessions/term_00000000-0000-7000-8000-000000000000/attach"
	for _, tt := range []struct {
		url   string
		first harness.Object
		code  string
	}{
		{url, harness.Object{"type": "input"}, "attach_frame_invalid"},
		{url, harness.Object{"type": "attach"}, "unauthenticated"},
		{url, harness.Object{"type": "attach", "token": box.Key}, "invalid_token"},
		{unknown, harness.Object{"type": "attach", "token": token}, "session_not_found"},
	} {
		socket := dialSocket(t, tt.url, nil)
		socket.send(t, tt.first)
		socket.expectError(t, tt.code)
	}
	expectRefusal(t, box.WithKey(token).Do(t, http.MethodGet, url, nil), 400, "invalid_request", "field=Upgrade")
}
