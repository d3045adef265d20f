package harness

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
)

// Session is a command that has been created. It starts at its first Attach.
type Session struct {
	// Caller holds the session's attach token.
	*Caller
	ID string
}

// Event is one frame of a session's event stream.
type Event struct {
	// ID is what Last-Event-ID resumes after. Only output has one.
	ID       string `json:"-"`
	Type     string `json:"type"`
	Data     []byte `json:"data_base64"`
	ExitCode int    `json:"exit_code"`
	Status   string `json:"status"`
	// JSON is the whole frame.
	JSON string `json:"-"`
}

// Result is what a command printed and how it ended.
type Result struct {
	Stdout, Stderr string
	ExitCode       int
	// Status is "exited", "signaled" or "timed_out".
	Status string
}

// Command creates a command from the request's fields.
func (s *Sandbox) Command(t testing.TB, fields Object) *Session {
	t.Helper()
	created := s.Do(t, http.MethodPost, s.Path("/commands"), fields).Expect(t, http.StatusCreated)
	return &Session{Caller: s.WithKey(created.Text("attach.token")), ID: created.Text("session_id")}
}

// Run runs argv to its end, whatever its exit code.
func (s *Sandbox) Run(t testing.TB, argv ...string) Result {
	t.Helper()
	return s.Command(t, Object{"command": argv}).Attach(t, "").Finish(t)
}

// Sh runs a bash script that must succeed, and returns its stdout without the last line break.
func (s *Sandbox) Sh(t testing.TB, script string) string {
	t.Helper()
	result := s.Run(t, "bash", "-euo", "pipefail", "-c", script)
	if result.ExitCode != 0 {
		t.Fatalf("%q ended with %+v", script, result)
	}
	return strings.TrimSuffix(result.Stdout, "\n")
}

// Stream is an open event stream. It is closed when the test ends.
type Stream struct {
	io.Closer
	lines *bufio.Reader
}

// Attach opens the session's stream on the data plane, after lastEventID unless
// that is empty. Like a real client it tries again while the refusal is
// temporary: a host is restarting, or has not yet seen the last reader leave.
func (s *Session) Attach(t testing.TB, lastEventID string) *Stream {
	t.Helper()
	var stream *Stream
	Eventually(t, "session "+s.ID+" can be attached", func() bool {
		request := s.Request(t, http.MethodGet, s.DataURL+"/v1/sessions/"+s.ID+"/events", nil,
			"Accept", "text/event-stream", "Last-Event-ID", lastEventID)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		if response.StatusCode == http.StatusOK {
			stream = &Stream{Closer: response.Body, lines: bufio.NewReader(response.Body)}
			return true
		}
		defer response.Body.Close()
		refusal := &Reply{Status: response.StatusCode, request: "attach " + s.ID}
		refusal.Body, _ = io.ReadAll(response.Body)
		fromBalancer := refusal.Value("error") == nil && refusal.Status >= http.StatusBadGateway
		if !fromBalancer && refusal.Value("error.retryable") != true {
			t.Fatal(refusal)
		}
		return false
	})
	return stream
}

// Next returns the next event, or io.EOF if the response has ended cleanly.
func (s *Stream) Next() (Event, error) {
	var event Event
	for {
		line, err := s.lines.ReadString('\n')
		if err != nil {
			return Event{}, err
		}
		switch field, value, _ := strings.Cut(strings.TrimRight(line, "\r\n"), ":"); {
		case field == "id":
			event.ID = strings.TrimSpace(value)
		case field == "data":
			event.JSON += strings.TrimSpace(value)
		case field == "" && value == "" && event.JSON != "":
			if err := json.Unmarshal([]byte(event.JSON), &event); err != nil {
				return Event{}, fmt.Errorf("event %.200s: %w", event.JSON, err)
			}
			return event, nil
		}
	}
}

// Finish reads the rest of the stream, which must report an exit, with no output
// after it and no gap.
func (s *Stream) Finish(t testing.TB) Result {
	t.Helper()
	defer s.Close()
	var result Result
	var stdout, stderr []byte
	for {
		event, err := s.Next()
		switch {
		case errors.Is(err, io.EOF) && result.Status != "":
			result.Stdout, result.Stderr = string(stdout), string(stderr)
			return result
		case err != nil:
			t.Fatalf("the stream broke off: %v; stdout %.500q, stderr %.500q", err, stdout, stderr)
		case event.Type == "error" || event.Type == "resync_required" || (event.Data != nil && result.Status != ""):
			t.Fatalf("unexpected event %.500s", event.JSON)
		case event.Type == "stdout":
			stdout = append(stdout, event.Data...)
		case event.Type == "stderr":
			stderr = append(stderr, event.Data...)
		case event.Type == "process_exited":
			result.ExitCode, result.Status = event.ExitCode, event.Status
		}
	}
}
