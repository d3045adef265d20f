package guest

import (
	"context"
	"encoding/binary"
	"io"

	"sandbar/internal/guest/wire"
)

// A cursor counts the bytes of a process's output, all streams together.
const (
	FromStart int64 = 0
	FromNow   int64 = -1
	// MaxCursor is the largest integer that JavaScript holds exactly.
	MaxCursor int64 = 1<<53 - 1
)

// Stream says where a chunk of output came from.
type Stream byte

// The streams of a process.
const (
	// Gap has no data. The cursor that was asked for is evicted or beyond the
	// output, and reading goes on from the oldest byte kept.
	Gap    Stream = 0
	Stdout Stream = 1
	Stderr Stream = 2
	PTY    Stream = 3
)

// Chunk is a piece of output.
type Chunk struct {
	Stream Stream
	Data   []byte // valid until the next call of Next
	Cursor int64  // resumes right after this chunk
}

// Output reads one process's output in order. The slowest open Output sets the
// pace of the process.
type Output struct {
	// Process is the record as it was when reading began.
	Process Process

	call   *call
	cursor int64
	begun  bool
	exit   Exit
	err    error
}

// Run is Start and Output in one round trip. Repeat it with the last cursor
// to resume.
func (c *Client) Run(ctx context.Context, spec ProcessSpec, cursor int64) (*Output, error) {
	return c.attach(ctx, wire.OpRun, spec.ID, cursor, wire.Run[ProcessSpec]{Spec: spec, Cursor: cursor})
}

// Output reads a process's output after cursor.
func (c *Client) Output(ctx context.Context, id string, cursor int64) (*Output, error) {
	return c.attach(ctx, wire.OpOutput, id, cursor, wire.Args{ID: id, Cursor: cursor})
}

func (c *Client) attach(ctx context.Context, op wire.Op, id string, cursor int64, args any) (*Output, error) {
	k, err := c.connect(ctx)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	c.readers[k] = id
	c.mu.Unlock()
	if err := k.send(op, c.header(ctx, As{}), args); err != nil {
		return nil, err
	}
	var attached wire.Attached[Process]
	if err := k.reply(&attached); err != nil {
		return nil, err
	}
	if cursor == FromNow {
		if cursor = attached.Cursor; cursor < 0 || cursor > MaxCursor {
			return nil, k.fail(malformed("output starts at %d", cursor))
		}
	}
	return &Output{Process: attached.Process, call: k, cursor: cursor}, nil
}

// Detach says that a reader left for good. Until then a process whose buffer
// is full waits, however its readers' connections ended; afterwards it runs
// on and its oldest output is evicted. The next reader undoes this.
//
// Close the Output first: while this client has one open on the process,
// somebody is still reading, and Detach does nothing.
func (c *Client) Detach(ctx context.Context, id string) error {
	// Numbered before the check, so that a reader who slips past is newer.
	header := c.header(ctx, As{})
	if c.isReading(id) {
		return nil
	}
	k, err := c.connect(ctx)
	if err != nil {
		return err
	}
	if err := k.send(wire.OpDetach, header, wire.Args{ID: id}); err != nil {
		return err
	}
	if err := k.reply(nil); err != nil {
		return err
	}
	k.finish(true)
	return nil
}

func (c *Client) isReading(id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for k, process := range c.readers {
		if process == id && k.ctx.Err() == nil {
			return true
		}
	}
	return false
}

// Next returns the next chunk, or io.EOF once the process has exited and all
// of its output was read. After any other error, resume from Cursor.
func (o *Output) Next() (Chunk, error) {
	if o.err != nil {
		return Chunk{}, o.err
	}
	var chunk Chunk
	chunk, o.err = o.next()
	return chunk, o.err
}

func (o *Output) next() (Chunk, error) {
	payload, ended, err := o.call.receive(wire.Output, true)
	if err != nil {
		return Chunk{}, err
	}
	if ended {
		if err := o.call.decode(payload, &o.exit); err != nil {
			return Chunk{}, err
		}
		if s := o.exit.Status; s != StatusExited && s != StatusSignaled && s != StatusTimedOut {
			return Chunk{}, o.call.fail(malformed("exit status %.32q", s))
		}
		o.call.finish(true)
		return Chunk{}, io.EOF
	}
	if len(payload) < 9 {
		return Chunk{}, o.call.fail(malformed("output frame of %d bytes", len(payload)))
	}
	chunk := Chunk{Stream: Stream(payload[0]), Cursor: int64(binary.BigEndian.Uint64(payload[1:])), Data: payload[9:]}
	if !o.follows(chunk) {
		return Chunk{}, o.call.fail(malformed("%d bytes of stream %d end at %d, after %d",
			len(chunk.Data), chunk.Stream, chunk.Cursor, o.cursor))
	}
	o.cursor, o.begun = chunk.Cursor, true
	return chunk, nil
}

func (o *Output) follows(chunk Chunk) bool {
	switch {
	case chunk.Cursor < 0 || chunk.Cursor > MaxCursor || chunk.Stream > PTY:
		return false
	case chunk.Stream == Gap:
		// An open reader holds its place, so a gap can only come first.
		return len(chunk.Data) == 0 && !o.begun
	}
	return len(chunk.Data) > 0 && chunk.Cursor == o.cursor+int64(len(chunk.Data))
}

// Cursor returns where to resume.
func (o *Output) Cursor() int64 { return o.cursor }

// Exit says how the process ended, once Next has returned io.EOF.
func (o *Output) Exit() Exit { return o.exit }

// Close ends the read. It does not Detach.
func (o *Output) Close() error {
	o.call.finish(false)
	return nil
}
