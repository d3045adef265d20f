package native

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"

	"sandbar/internal/api/rest"
	"sandbar/internal/dataplane"
	"sandbar/internal/guest"
	"sandbar/internal/sandbox"
)

// An event's id is the session's tag and then the output's cursor, below 2^53
// in all. The tag tells an id from another session's stream.
const (
	cursorBits = 41
	idTags     = 1<<(53-cursorBits) - 2
	noEventID  = -1
)

func firstEventID(sessionID string) int64 {
	return int64(crc32.ChecksumIEEE([]byte(sessionID))%idTags+1) << cursorBits
}

// frameSink is an event stream or a WebSocket. frame is valid until send returns.
type frameSink interface {
	send(id int64, kind string, frame []byte) error
}

type frameFields map[string]any

func sendFrame(sink frameSink, id int64, kind string, fields frameFields) error {
	fields["type"] = kind
	frame, err := json.Marshal(fields)
	if err != nil {
		return err
	}
	return sink.send(id, kind, frame)
}

func sendProblem(sink frameSink, problem rest.Problem) error {
	fields := frameFields{"code": problem.Code, "message": problem.Message, "retryable": problem.Retryable}
	if len(problem.Details) > 0 {
		fields["details"] = problem.Details
	}
	return sendFrame(sink, noEventID, "error", fields)
}

func sendClosed(sink frameSink, reason string) error {
	return sendFrame(sink, noEventID, "closed", frameFields{"reason": reason})
}

// narrator turns one attach's events into frames.
type narrator struct {
	data    *dataplane.Service
	session *sandbox.Session
	sink    frameSink
	cursor  int64
	// resumed says that the client was attached before, and foreign that its id is not ours.
	resumed, foreign bool

	attached bool
	changes  int64
	buffer   []byte
}

// resumeAfter takes a Last-Event-ID.
func (n *narrator) resumeAfter(text string) error {
	if text == "" {
		return nil
	}
	id, err := strconv.ParseInt(text, 10, 64)
	if err != nil && !errors.Is(err, strconv.ErrRange) {
		return sandbox.Invalid("Last-Event-ID", "must be an integer")
	}
	first := firstEventID(n.session.ID)
	ours := id >= first && id-first < 1<<cursorBits
	if n.resumed, n.foreign = id != 0, id != 0 && !ours; ours {
		n.cursor = id - first
	}
	return nil
}

func (n *narrator) feed(interactive bool) dataplane.Feed {
	feed := dataplane.FeedOf(n.session, interactive)
	feed.Cursor = n.cursor
	return feed
}

func (n *narrator) tell(ctx context.Context, event dataplane.Event) error {
	switch event.Kind {
	case dataplane.Attached:
		return n.tellAttached(ctx, event)
	case dataplane.Output:
		return n.tellOutput(event.Chunk)
	case dataplane.Exited:
		return sendFrame(n.sink, noEventID, "process_exited", frameFields{
			"process_id": n.session.ID, "exit_code": event.Exit.Code, "status": event.Exit.Status, "output_truncated": event.Exit.Truncated,
		})
	case dataplane.FileChanged:
		if event.File.Kind == guest.Overflow {
			return n.tellWatchRestarted()
		}
		n.changes++
		return sendFrame(n.sink, noEventID, "file_event", frameFields{"seq": n.changes, "path": event.File.Path, "kind": event.File.Kind})
	case dataplane.Reconnecting:
		return sendFrame(n.sink, noEventID, "backend_reconnecting", frameFields{"reason": "sandbox_interrupted", "route_generation": event.Epoch})
	case dataplane.Reconnected:
		err := sendFrame(n.sink, noEventID, "backend_reconnected", frameFields{"route_generation": event.Epoch, "current_node_id": event.Host})
		if err == nil && n.session.Command == nil {
			err = n.tellWatchRestarted()
		}
		return err
	}
	return nil
}

func (n *narrator) tellAttached(ctx context.Context, event dataplane.Event) error {
	n.attached = true
	again := n.data.NoteAttach(ctx, n.session.ID, n.resumed)
	err := sendFrame(n.sink, noEventID, "attached", frameFields{
		"session_id": n.session.ID, "route_generation": event.Epoch, "current_node_id": event.Host,
	})
	switch {
	case err != nil:
		return err
	case event.Process == nil && again:
		return n.tellWatchRestarted()
	case event.Process == nil:
		return nil
	}
	err = sendFrame(n.sink, noEventID, "process_started", frameFields{"process_id": n.session.ID, "pid": event.Process.PID})
	if err == nil && n.foreign {
		err = sendFrame(n.sink, firstEventID(n.session.ID), "resync_required", frameFields{"reason": "cursor_replay_unavailable"})
	}
	return err
}

func (n *narrator) tellWatchRestarted() error {
	return sendFrame(n.sink, noEventID, "resync_required", frameFields{"reason": "file_watch_restarted"})
}

// tellOutput builds its frame by hand, in one reused buffer: nearly all bytes take this path.
func (n *narrator) tellOutput(chunk guest.Chunk) error {
	id, kind := firstEventID(n.session.ID)+chunk.Cursor, "stdout"
	switch chunk.Stream {
	case guest.Gap:
		return sendFrame(n.sink, id, "resync_required", frameFields{"reason": "cursor_out_of_window"})
	case guest.Stderr:
		kind = "stderr"
	}
	n.buffer = fmt.Appendf(n.buffer[:0], `{"type":"%s","seq":%d,"data_base64":"`, kind, id)
	n.buffer = append(base64.StdEncoding.AppendEncode(n.buffer, chunk.Data), `"}`...)
	return n.sink.send(id, kind, n.buffer)
}

// finish sends the last frames, given how the stream ended. A client that left hears nothing.
func (n *narrator) finish(err error) {
	switch {
	case err == nil:
		_ = sendClosed(n.sink, "backend_closed")
	case dataplane.Reason(err) == dataplane.ReasonRevoked:
		_ = sendClosed(n.sink, "revoked")
	default:
		_ = sendProblem(n.sink, n.describe(err))
		_ = sendClosed(n.sink, "error")
	}
}

func (n *narrator) describe(err error) rest.Problem {
	problem := rest.Describe(guestError(pathError(err)))
	if !n.attached {
		return problem
	}
	if problem.Code == sandbox.CodeNotFound && !errors.Is(err, guest.ErrGone) && !errors.Is(err, guest.ErrNotFound) {
		problem.Message = "sandbox " + n.session.Sandbox + " was deleted"
		problem.Details = []sandbox.Detail{{Key: "reason", Value: dataplane.ReasonNotRunning}, {Key: "state", Value: string(sandbox.Deleted)}}
	}
	problem.Code = "backend_stream_error"
	return problem
}
