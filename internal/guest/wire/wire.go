// Package wire frames the guest protocol. A frame is a kind byte, a big-endian
// uint32 length and a payload. Both ends bound what they read.
package wire

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/fxamacker/cbor/v2"
)

// Kind says what a frame holds.
type Kind byte

// The kinds of frame.
const (
	Request Kind = 'Q' // version, operation, CBOR header, CBOR arguments
	Reply   Kind = 'R' // CBOR result
	Failure Kind = 'F' // CBOR error; ends the call
	Data    Kind = 'D' // part of a body
	Output  Kind = 'O' // stream byte, uint64 cursor, process output
	Item    Kind = 'I' // one CBOR item of a sequence
	End     Kind = 'E' // ends a body or a sequence
)

const (
	// MaxFrame bounds any payload.
	MaxFrame = 2 << 20
	// DataSize is how much of a body goes into one frame.
	DataSize = 128 << 10

	headerSize = 5
)

// ErrMalformed means that the peer broke the protocol.
var ErrMalformed = errors.New("malformed guest protocol")

// Strings travel as byte strings, because a file name need not be UTF-8. The
// options are constant and valid, so neither constructor can fail.
var (
	encoding, _ = cbor.EncOptions{
		String: cbor.StringToByteString,
		Time:   cbor.TimeRFC3339Nano,
	}.EncMode()
	decoding, _ = cbor.DecOptions{
		ByteStringToString: cbor.ByteStringToStringAllowed,
		ByteStringToTime:   cbor.ByteStringToTimeAllowed,
		MaxNestedLevels:    8,
		MaxArrayElements:   8192,
		MaxMapPairs:        4096,
		IndefLength:        cbor.IndefLengthForbidden,
	}.DecMode()
)

// Marshal encodes a message.
func Marshal(v any) ([]byte, error) { return encoding.Marshal(v) }

// Unmarshal decodes the first message in b and returns what follows it.
func Unmarshal(b []byte, v any) (rest []byte, err error) {
	if rest, err = decoding.UnmarshalFirst(b, v); err != nil {
		// Flattened, so that a short message cannot pass for io.EOF.
		return nil, fmt.Errorf("%w: %.200s", ErrMalformed, err.Error())
	}
	return rest, nil
}

// Conn reads and writes frames. One goroutine may read while another writes.
type Conn struct {
	net.Conn
	// In buffers reads; a tunnel must go on reading from it.
	In      *bufio.Reader
	payload []byte
}

// NewConn wraps c.
func NewConn(c net.Conn) *Conn {
	return &Conn{Conn: c, In: bufio.NewReader(c)}
}

// Receive returns the next frame. The payload is valid until the next call.
// A closed connection is io.ErrUnexpectedEOF: only an End frame ends cleanly.
func (c *Conn) Receive() (Kind, []byte, error) {
	var header [headerSize]byte
	if err := c.fill(header[:]); err != nil {
		return 0, nil, err
	}
	size := binary.BigEndian.Uint32(header[1:])
	if size > MaxFrame {
		return 0, nil, fmt.Errorf("%w: frame of %d bytes, limit %d", ErrMalformed, size, MaxFrame)
	}
	if int(size) > cap(c.payload) {
		c.payload = make([]byte, size)
	}
	payload := c.payload[:size]
	if err := c.fill(payload); err != nil {
		return 0, nil, err
	}
	return Kind(header[0]), payload, nil
}

func (c *Conn) fill(b []byte) error {
	_, err := io.ReadFull(c.In, b)
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// Shrink frees the receive buffer of a connection that is going idle.
func (c *Conn) Shrink() { c.payload = nil }

// Send writes one frame whose payload is the parts, joined.
func (c *Conn) Send(kind Kind, parts ...[]byte) error {
	header := make([]byte, headerSize)
	buffers, size := append(make(net.Buffers, 0, 1+len(parts)), header), 0
	for _, part := range parts {
		if len(part) > 0 {
			buffers = append(buffers, part)
			size += len(part)
		}
	}
	if size > MaxFrame {
		return fmt.Errorf("%w: frame of %d bytes, limit %d", ErrMalformed, size, MaxFrame)
	}
	header[0] = byte(kind)
	binary.BigEndian.PutUint32(header[1:], uint32(size))
	_, err := buffers.WriteTo(c.Conn)
	return err
}

// SendMessage writes v as one frame.
func (c *Conn) SendMessage(kind Kind, v any) error {
	payload, err := Marshal(v)
	if err != nil {
		return err
	}
	return c.Send(kind, payload)
}

// Body writes to a connection as Data frames.
type Body struct{ Conn *Conn }

func (b Body) Write(p []byte) (int, error) {
	for sent := 0; sent < len(p); {
		n := min(len(p)-sent, DataSize)
		if err := b.Conn.Send(Data, p[sent:sent+n]); err != nil {
			return sent, err
		}
		sent += n
	}
	return len(p), nil
}

// Reset closes c so that its peer sees an error, not a clean end.
func Reset(c net.Conn) {
	if tcp, ok := c.(interface{ SetLinger(int) error }); ok {
		_ = tcp.SetLinger(0)
	}
	_ = c.Close()
}
