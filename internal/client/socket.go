package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/coder/websocket"
)

// dial opens a session's WebSocket. onPing may be nil.
func (c *Client) dial(ctx context.Context, target, token string, onPing func()) (*websocket.Conn, error) {
	if strings.HasPrefix(target, "/") {
		target = c.cfg.DataURL + target
	}
	ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout) // a wake may come first
	defer cancel()
	conn, resp, err := websocket.Dial(ctx, target, &websocket.DialOptions{
		HTTPClient: c.http, HTTPHeader: http.Header{"Authorization": {"Bearer " + token}},
		OnPingReceived: func(context.Context, []byte) bool {
			if onPing != nil {
				onPing()
			}
			return true
		},
	})
	if err == nil {
		conn.SetReadLimit(maxFrameSize)
		return conn, nil
	}
	if resp != nil && resp.Body != nil {
		err = cmp.Or(decodeResponse(resp, nil), err)
	}
	if Status(err) == 0 {
		err = fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	return nil, err
}

// socketSource is one WebSocket's events. It hands the answers to input to that Input.
type socketSource struct {
	ctx      context.Context
	cancel   context.CancelCauseFunc
	watchdog *time.Timer
	conn     *websocket.Conn
	input    *Input
}

func (c *Client) openSocket(ctx context.Context, attach Attach, lastID string, input *Input) (source, error) {
	if err := input.failure(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	s := &socketSource{ctx: ctx, cancel: cancel, input: input, watchdog: time.AfterFunc(silenceLimit, func() { cancel(errSilent) })}
	s.watchdog.Stop()
	var err error
	s.conn, err = c.dial(ctx, attach.URL+"?after_seq="+lastID, attach.Token, func() { s.watchdog.Reset(silenceLimit) })
	if err != nil {
		cancel(nil)
		return nil, err
	}
	return s, nil
}

func (s *socketSource) next() (id string, data []byte, err error) {
	defer s.watchdog.Stop()
	for {
		s.watchdog.Reset(silenceLimit)
		if _, data, err = s.conn.Read(s.ctx); err != nil {
			return "", nil, fmt.Errorf("%w: %w", ErrUnreachable, cmp.Or(context.Cause(s.ctx), err))
		}
		var frame struct {
			Type string `json:"type"`
			Seq  int64  `json:"seq"`
		}
		if err := json.Unmarshal(data, &frame); err != nil {
			return "", nil, fmt.Errorf("parse an event: %w", err)
		}
		switch frame.Type {
		case EventStarted:
			s.input.connected(s.conn)
		case EventStdout, EventStderr:
			id = strconv.FormatInt(frame.Seq, 10)
		case "input_accepted":
			s.input.answered(nil)
			continue
		case "control_accepted":
			continue
		case "error":
			switch refusal := parseError(&Response{Body: data}); refusal.Detail("seq") {
			case "":
			case "0": // a resize or the end of input, which came after the exit
				continue
			default:
				if s.input.answered(refusal); errors.Is(s.input.failure(), ErrInputLost) {
					return "", nil, s.input.failure()
				}
				continue
			}
		}
		return id, data, nil
	}
}

func (s *socketSource) close() {
	s.input.disconnected()
	s.cancel(nil)
	_ = s.conn.CloseNow()
}

func (s *socketSource) finish() { s.close() }
