package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The types of Event that matter to most readers.
const (
	EventStarted = "process_started"
	EventStdout  = "stdout"
	EventStderr  = "stderr"
	EventExited  = "process_exited"
	EventResync  = "resync_required"
)

// A connection that lasts this long has ended an outage, even with no output.
const steadyAfter = 5 * time.Second

// ErrOutOfOrder means that the service repeated output instead of resuming it.
var ErrOutOfOrder = errors.New("the stream did not resume where it broke off")

// Event is one frame of a command's stream.
type Event struct {
	Type   string `json:"type"`
	ID     string `json:"-"`           // on output and EventResync
	Data   []byte `json:"data_base64"` // on output
	PID    int    `json:"pid"`         // on EventStarted
	Reason string `json:"reason"`
	Exit   Exit   `json:"-"` // on EventExited
}

// parse decodes output itself where it can, which is several times faster than encoding/json.
func (e *Event) parse(frame []byte) error {
	head, rest, _ := bytes.Cut(frame, []byte(`,"data_base64":"`))
	if encoded, last := bytes.CutSuffix(bytes.TrimSpace(rest), []byte(`"}`)); last {
		if data, err := base64.StdEncoding.AppendDecode(nil, encoded); err == nil {
			e.Data, frame = data, append(slices.Clip(head), '}')
		}
	}
	return json.Unmarshal(frame, e)
}

// source is one connection's events.
type source interface {
	next() (id string, data []byte, err error)
	// finish is close after the last event.
	finish()
	close()
}

// Stream reads a command's events across as many connections as that takes. It
// is not for concurrent use; its context interrupts it.
type Stream struct {
	ctx     context.Context
	cmd     *Command
	source  source
	opened  time.Time
	input   *Input // nil on an event stream
	retry   backoff
	lastID  string
	started bool
	gap     bool
	exit    *Exit
}

// Stream returns the command's events from the first. Close it after use.
func (cmd *Command) Stream(ctx context.Context) *Stream { return cmd.StreamAfter(ctx, "") }

// StreamAfter returns the events that follow the one with this ID.
func (cmd *Command) StreamAfter(ctx context.Context, lastID string) *Stream {
	return &Stream{ctx: ctx, cmd: cmd, lastID: lastID, retry: backoff{limit: cmd.client.cfg.RetryFor}}
}

// LastID returns the ID of the latest output.
func (s *Stream) LastID() string { return s.lastID }

// Close drops the connection and leaves the process running. A later Next
// connects again.
func (s *Stream) Close() {
	if s.source != nil {
		s.source.close()
		s.source = nil
	}
}

// Next returns the next event, and io.EOF after EventExited. It hides lost
// connections and expired tokens. After an error, such as one for which
// IsNotRunning holds, it may be called again and goes on from the same place.
func (s *Stream) Next() (Event, error) {
	for s.exit == nil {
		event, err := s.read()
		if err == nil {
			repeat := event.Type == EventStarted && s.started
			s.started = s.started || event.Type == EventStarted
			if repeat || event.Type == "attached" {
				continue
			}
			return event, nil
		}
		if s.source != nil && time.Since(s.opened) > steadyAfter {
			s.retry.reset()
		}
		s.Close()
		// While a host restarts, others answer for it with these.
		hostDown := Status(err) == http.StatusBadGateway || Status(err) == http.StatusServiceUnavailable
		if hostDown || s.cmd.client.transient(err, true) {
			err = s.retry.wait(s.ctx, err)
		}
		if err != nil {
			s.retry.reset()
			return Event{}, fmt.Errorf("stream %s: %w", s.cmd.SessionID, err)
		}
	}
	return Event{}, io.EOF
}

// Copy writes the rest of the output and returns how the process ended. A nil
// writer discards.
func (s *Stream) Copy(stdout, stderr io.Writer) (Exit, error) {
	writers := map[string]io.Writer{EventStdout: stdout, EventStderr: stderr}
	for s.exit == nil {
		event, err := s.Next()
		if err != nil {
			return Exit{}, err
		}
		if w := writers[event.Type]; w != nil {
			if _, err := w.Write(event.Data); err != nil {
				return Exit{}, fmt.Errorf("copy %s: %w", event.Type, err)
			}
		}
	}
	return *s.exit, nil
}

func (s *Stream) read() (event Event, err error) {
	if s.source == nil {
		if err := s.connect(); err != nil {
			return Event{}, err
		}
	}
	id, data, err := s.source.next()
	if err != nil {
		return Event{}, err
	}
	if err := event.parse(data); err != nil {
		return Event{}, fmt.Errorf("parse an event: %w", err)
	}
	switch event.ID = id; event.Type {
	case EventStdout, EventStderr:
		err = s.advance(id)
	case EventResync:
		s.gap = true
	case EventExited:
		if err := json.Unmarshal(data, &event.Exit); err != nil {
			return Event{}, fmt.Errorf("parse an exit: %w", err)
		}
		event.Exit.OutputTruncated = event.Exit.OutputTruncated || s.gap
		s.source.finish()
		s.exit, s.source = &event.Exit, nil
	case "error":
		err = parseError(&Response{Body: data})
	case "closed":
		// If the session is over for good, the next attach says why.
		err = &Error{Code: "stream_closed", Message: "the stream closed: " + event.Reason, Retryable: true}
	}
	return event, err
}

// advance moves the cursor to id, which must lie beyond it.
func (s *Stream) advance(id string) error {
	next, err := strconv.ParseInt(id, 10, 64)
	if err != nil {
		return fmt.Errorf("output has the id %q, which is not an integer", id)
	}
	if last, err := strconv.ParseInt(s.lastID, 10, 64); err == nil && next <= last {
		return fmt.Errorf("%w: event %d came after %d", ErrOutOfOrder, next, last)
	}
	s.lastID = id
	s.retry.reset()
	return nil
}

func (s *Stream) connect() error {
	err := s.attach()
	if Status(err) != http.StatusUnauthorized {
		return err
	}
	renewed, err := s.cmd.replay(s.ctx)
	if err != nil {
		return fmt.Errorf("renew the attach token: %w", err)
	}
	if renewed.SessionID != s.cmd.SessionID {
		// Attaching to the new session would run the command a second time.
		return errors.New("the session has expired")
	}
	s.cmd.Attach = renewed.Attach
	return s.attach()
}

func (s *Stream) attach() (err error) {
	c, attach := s.cmd.client, s.cmd.Attach
	if s.opened = time.Now(); s.input != nil {
		s.source, err = c.openSocket(s.ctx, attach, s.lastID, s.input)
		return err
	}
	target := cmp.Or(attach.EventsURL, "/v1/sessions/"+url.PathEscape(s.cmd.SessionID)+"/events")
	if strings.HasPrefix(target, "/") {
		target = c.cfg.DataURL + target
	}
	s.source, err = c.openEvents(s.ctx, target,
		WithHeader("Authorization", "Bearer "+attach.Token), WithHeader("Last-Event-ID", s.lastID))
	return err
}
