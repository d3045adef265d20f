package egress

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"

	"sandbar/internal/sandbox"
)

// maxOpening bounds a TLS hello, and a request's line and headers.
const maxOpening = 64 << 10

type protocol int

const (
	opaque protocol = iota
	plainHTTP
	secureTLS
)

// opening is how a guest begins a connection.
type opening struct {
	protocol protocol
	// name is the canonical SNI or Host; it is empty if there is none, or it is an address.
	name string
	// consumed was read from the guest, and is still to be passed on.
	consumed []byte
}

var (
	errBadOpening = errors.New("the TLS hello or HTTP request is malformed or too long")
	errHelloRead  = errors.New("the hello has been read")

	requestLinePattern = regexp.MustCompile(`^[A-Za-z-]+ \S+ HTTP/1\.[01]\r?\n$`)
	// Other protocols start with a word too, so only these are waited for.
	commonMethods = []string{"GET ", "HEAD ", "POST ", "PUT ", "PATCH ", "DELETE ", "OPTIONS ", "CONNECT ", "TRACE "}
)

// recorder keeps what is read through it, up to maxOpening.
type recorder struct {
	source io.Reader
	seen   []byte
}

func (r *recorder) Read(p []byte) (int, error) {
	if len(r.seen) >= maxOpening {
		return 0, errBadOpening
	}
	n, err := r.source.Read(p[:min(len(p), maxOpening-len(r.seen))])
	r.seen = append(r.seen, p[:n]...)
	return n, err
}

func (r *recorder) readMore() error {
	_, err := r.Read(make([]byte, 2048))
	return err
}

// replay reads the stream from its start.
func (r *recorder) replay() io.Reader { return io.MultiReader(bytes.NewReader(r.seen), r) }

// readOpening reads no more than it needs to tell the protocol and the name:
// a client of another protocol may be waiting for an answer.
//
// Unless strict, it reads just once and takes what it cannot parse for opaque.
func readOpening(guest io.Reader, strict bool) (opening, error) {
	if strict {
		return parseOpening(guest)
	}
	buffer := make([]byte, 4096)
	n, err := guest.Read(buffer)
	if err != nil && !errors.Is(err, io.EOF) {
		return opening{}, err
	}
	first, _ := parseOpening(bytes.NewReader(buffer[:n]))
	first.consumed = buffer[:n]
	return first, nil
}

func parseOpening(guest io.Reader) (opening, error) {
	stream := &recorder{source: guest}
	kind, err := detect(stream)
	var host string
	switch {
	case errors.Is(err, io.EOF):
		err = nil
	case kind == secureTLS:
		host, err = serverName(stream.replay())
	case kind == plainHTTP:
		host, err = requestHost(stream.replay())
	}
	if err != nil {
		return opening{}, err
	}
	name, ok := claimedName(host)
	if !ok {
		return opening{}, errBadOpening
	}
	return opening{protocol: kind, name: name, consumed: stream.seen}, nil
}

func detect(stream *recorder) (protocol, error) {
	// A handshake record, whose sixth byte says that it holds a hello.
	const tlsHandshake, helloOffset, clientHello = "\x16\x03", 5, 1
	for {
		if err := stream.readMore(); err != nil {
			return opaque, err
		}
		start := string(stream.seen[:min(len(stream.seen), len("OPTIONS "))])
		if strings.HasPrefix(start, tlsHandshake) {
			if len(start) <= helloOffset {
				continue
			}
			if start[helloOffset] == clientHello {
				return secureTLS, nil
			}
		}
		if end := bytes.IndexByte(stream.seen, '\n'); end >= 0 {
			if requestLinePattern.Match(stream.seen[:end+1]) {
				return plainHTTP, nil
			}
			return opaque, nil
		}
		undecided := strings.HasPrefix(tlsHandshake, start)
		for _, method := range commonMethods {
			undecided = undecided || strings.HasPrefix(method, start) || strings.HasPrefix(start, method)
		}
		if !undecided {
			return opaque, nil
		}
	}
}

// serverName lets crypto/tls parse the hello, and stops it there.
func serverName(stream io.Reader) (string, error) {
	var name string
	config := &tls.Config{
		MinVersion: tls.VersionTLS12,
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			name = hello.ServerName
			return nil, errHelloRead
		},
	}
	err := tls.Server(muteConn{stream: stream}, config).Handshake() //nolint:noctx // Closing the stream ends it.
	if !errors.Is(err, errHelloRead) {
		return "", errBadOpening
	}
	return name, nil
}

func requestHost(stream io.Reader) (string, error) {
	request, err := http.ReadRequest(bufio.NewReader(stream))
	if err != nil {
		return "", errBadOpening
	}
	return request.Host, nil
}

// muteConn is as much of a connection as reading a hello needs.
type muteConn struct {
	net.Conn

	stream io.Reader
}

func (c muteConn) Read(p []byte) (int, error) { return c.stream.Read(p) }
func (muteConn) Write(p []byte) (int, error)  { return len(p), nil }

// claimedName reads an SNI or a Host. It gives "" for an address or for
// nothing, and false for what is neither these nor a domain.
func claimedName(host string) (string, bool) {
	if bare, _, err := net.SplitHostPort(host); err == nil {
		host = bare
	}
	if host == "" || net.ParseIP(strings.Trim(host, "[]")) != nil {
		return "", true
	}
	return sandbox.CanonicalDomain(host)
}
