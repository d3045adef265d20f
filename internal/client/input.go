package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
)

const (
	inputChunk = 256 << 10
	// inputWindow is how many chunks may be unanswered. It is below what the service queues.
	inputWindow = 4
)

// ErrInputLost means that a process may have missed some input. The stream
// ends with it, since to go on would pass a part off as the whole.
var ErrInputLost = errors.New("some of the command's input may not have reached it")

// TerminalSize is in characters.
type TerminalSize struct {
	Cols int `json:"cols"`
	Rows int `json:"rows"`
}

type inputFrame struct {
	Type string `json:"type"`
	Seq  int    `json:"seq,omitempty"`
	Data []byte `json:"data_base64,omitempty"`
	*TerminalSize
}

// Input is a process's standard input or keyboard. It flows only while the
// stream is being read. One goroutine may write while another resizes.
type Input struct {
	ctx context.Context
	// lossy lets a terminal go on after an outage: its user sees what arrived.
	lossy bool

	mu         sync.Mutex
	changed    *sync.Cond
	conn       *websocket.Conn // nil during an outage
	seq        int
	unanswered int
	standing   map[string]inputFrame // said again on each connection
	unwanted   bool
	lost       error
}

// Interact is Stream for a command made with Stdin or PTY.
func (cmd *Command) Interact(ctx context.Context) (*Stream, *Input) {
	stream := cmd.Stream(ctx)
	in := &Input{ctx: ctx, lossy: cmd.terminal, standing: map[string]inputFrame{}}
	in.changed, stream.input = sync.NewCond(&in.mu), in
	context.AfterFunc(ctx, func() { in.update(func() {}) })
	return stream, in
}

// Write waits while the process is behind. It returns io.ErrClosedPipe once the
// process takes no more.
func (in *Input) Write(p []byte) (written int, err error) {
	for chunk := range slices.Chunk(p, inputChunk) {
		conn, seq, err := in.awaitTurn()
		if err != nil {
			return written, err
		}
		in.send(conn, inputFrame{Type: "input", Seq: seq, Data: chunk})
		written += len(chunk)
	}
	return written, nil
}

// Close ends the input, after all that was written. A terminal's cannot be ended.
func (in *Input) Close() error {
	in.declare(inputFrame{Type: "close_stdin"})
	return nil
}

// Resize sets the size of the process's terminal.
func (in *Input) Resize(size TerminalSize) {
	in.declare(inputFrame{Type: "resize", TerminalSize: &size})
}

func (in *Input) awaitTurn() (*websocket.Conn, int, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for ; ; in.changed.Wait() {
		switch {
		case in.lost != nil:
			return nil, 0, in.lost
		case in.unwanted:
			return nil, 0, io.ErrClosedPipe
		case in.ctx.Err() != nil:
			return nil, 0, in.ctx.Err()
		case in.conn != nil && in.unanswered < inputWindow:
			in.seq++
			in.unanswered++
			return in.conn, in.seq, nil
		}
	}
}

func (in *Input) declare(frame inputFrame) {
	var conn *websocket.Conn
	in.update(func() { in.standing[frame.Type], conn = frame, in.conn })
	if conn != nil {
		in.send(conn, frame)
	}
}

func (in *Input) send(conn *websocket.Conn, frame inputFrame) {
	_ = wsjson.Write(in.ctx, conn, frame) // the reader notices a broken connection
}

func (in *Input) update(change func()) {
	in.mu.Lock()
	defer in.mu.Unlock()
	change()
	in.changed.Broadcast()
}

func (in *Input) connected(conn *websocket.Conn) {
	in.update(func() {
		in.conn = conn
		for _, frame := range in.standing {
			in.send(conn, frame)
		}
	})
}

func (in *Input) answered(refusal *Error) {
	in.update(func() {
		switch in.unanswered--; {
		case refusal == nil || in.lossy:
		case refusal.Detail("reason") == "" && (refusal.Code == CodeConflict || refusal.Code == CodeInvalidRequest):
			in.unwanted = true // it has exited, or closed its input
		default:
			in.lost = fmt.Errorf("%w: %s", ErrInputLost, refusal.Message)
		}
	})
}

func (in *Input) disconnected() {
	in.update(func() {
		if in.unanswered > 0 && !in.lossy && !in.unwanted && in.lost == nil {
			in.lost = fmt.Errorf("%w: the connection broke", ErrInputLost)
		}
		in.conn, in.unanswered = nil, 0
	})
}

func (in *Input) failure() error {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.lost
}
