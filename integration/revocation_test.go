package integration

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"sandbar/integration/harness"
	"sandbar/internal/auth"
)

func TestRevocationEndsWhatIsOpen(t *testing.T) {
	stack := harness.Shared(t)
	box := stack.NewOrg(t).Create(t, nil)
	keys := "/admin/api/v1/organizations/" + box.Get(t, "/v1/usage").Text("org_id") + "/keys"
	key := stack.Admin.Do(t, http.MethodPost, keys, harness.Object{"scopes": []string{"exec"}}).Expect(t, http.StatusCreated)
	_, other := guestHosts(t, box)
	doomed := &harness.Sandbox{Caller: box.WithKey(key.Text("key")).Via(other), ID: box.ID}

	// The server outlives the key, and holds each connection open.
	session := doomed.Command(t, harness.Object{"command": []string{"python3", "-uc", `
import socket
server, held = socket.create_server(("", 8000)), []
print("listening")
while True:
    held.append(server.accept()[0])
    held[-1].sendall(b"hello")`}})
	stream := session.Attach(t, "")
	skipToEvent(t, stream, "stdout")
	terminal, kept := openTerminal(t, doomed, harness.Object{}), openTerminal(t, box, harness.Object{})
	terminal.run(t, "echo $((6 * 7))", "42")
	port := openSocket(t, doomed, "/port-sessions", harness.Object{"port": 8000, "protocol": "tcp"})
	if _, greeting, err := port.Read(harness.Context(t)); err != nil || string(greeting) != "hello" {
		t.Fatalf("the port sent %q, %v", greeting, err)
	}

	stack.Admin.Do(t, http.MethodDelete, keys+"/"+key.Text("id"), nil).Expect(t, http.StatusNoContent)
	revokedAt := time.Now()
	skipToEvent(t, stream, "error")
	skipToEvent(t, stream, "closed")
	if _, err := stream.Next(); !errors.Is(err, io.EOF) {
		t.Errorf("after its last event the stream gave %v", err)
	}
	for name, socket := range map[string]*sessionSocket{"terminal": terminal, "port connection": port} {
		ctx := harness.Context(t)
		var err error
		for err == nil {
			_, _, err = socket.Read(ctx)
		}
		if ctx.Err() != nil {
			t.Errorf("the %s stayed open", name)
		}
	}
	t.Logf("all ended within %v; the bound is %v", time.Since(revokedAt), auth.StreamBound)
	getEvents(t, session).Expect(t, http.StatusUnauthorized)
	kept.run(t, "echo $((6 * 8))", "48")

	// The request passed through the Lambda and one or two hosts, and is recorded once.
	count := func() int { return strings.Count(string(box.Get(t, "/v1/audit-log").Body), `"createPortSession"`) }
	harness.Eventually(t, "the audit log has the port session", func() bool { return count() > 0 })
	if got := count(); got != 1 {
		t.Errorf("the audit log has the port session %d times", got)
	}
}
