package dataplane

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"sandbar/internal/guest"
	"sandbar/internal/host/access"
	"sandbar/internal/sandbox"
)

const (
	// maxPortConnections bounds what one sandbox's traffic costs its host.
	maxPortConnections = 1024
	maxGuestHeaders    = 256 << 10
)

// Port is one request's or connection's use of a TCP port in a guest.
type Port struct {
	// Context ends when the caller leaves, the VM stops running, the port is
	// closed or the session is revoked.
	Context context.Context
	// Release also releases the guest.
	Release func()

	client *guest.Client
	number int
}

// UsePort takes over local, even if it fails. session may be nil. A lasting
// connection ends as soon as the sandbox is asked to pause; a request may finish.
func (s *Service) UsePort(ctx context.Context, local *access.Guest, port int, session *sandbox.Session, lasting bool) (*Port, error) {
	limit := local.Context
	if lasting {
		limit = local.Drain
	}
	ctx, cancel := Bound(ctx, limit)
	releases := []func(){local.Release, cancel}
	release := func() {
		for _, each := range releases {
			each()
		}
	}
	keys := []string{local.Sandbox.ID, portKey(local.Sandbox.ID, port)}
	if session != nil {
		keys = append(keys, session.ID)
	}
	for _, key := range keys {
		held, drop, ok := s.holds.take(ctx, key, maxPortConnections)
		if !ok {
			release()
			return nil, sandbox.Errorf(sandbox.CodeRateLimited, "the sandbox already has %d open port connections", maxPortConnections)
		}
		ctx, releases = held, append(releases, drop)
	}
	// It may have been revoked while the caller waited for the guest, with no hold to end.
	if session != nil && lasting {
		if err := s.checkRevoked(ctx, session.ID); err != nil {
			release()
			return nil, err
		}
	}
	if session != nil {
		s.attachedBefore.Add(session.ID, true)
	}
	return &Port{Context: ctx, Release: release, client: local.Client, number: port}, nil
}

// PortTarget is TargetOf for a port session.
func PortTarget(session *sandbox.Session) Target {
	target := TargetOf(session)
	target.Admit = func(record *sandbox.Sandbox) error {
		if record.Ingress.Port(session.Port).Closed {
			return portClosed(session.Port)
		}
		if record.State == sandbox.Running {
			return sameBoot(session.Boot)(record)
		}
		return nil
	}
	return target
}

// DialSession connects to a port session's port, for a request that can no longer be forwarded.
func (s *Service) DialSession(ctx context.Context, session *sandbox.Session) (*Port, net.Conn, error) {
	found, err := s.locateSoon(ctx, &search{Target: PortTarget(session), fresh: true})
	if err != nil {
		return nil, nil, err
	}
	if found.guest == nil {
		return nil, nil, sandbox.Errorf(CodeNotReady, "the sandbox is starting on another host; connect again")
	}
	port, err := s.UsePort(ctx, found.guest, session.Port, session, true)
	if err != nil {
		return nil, nil, err
	}
	conn, err := port.Dial()
	if err != nil {
		port.Release()
	}
	return port, conn, err
}

// Dial connects to the port. The connection closes with p.Context.
func (p *Port) Dial() (net.Conn, error) {
	conn, err := p.client.DialPort(p.Context, p.number)
	if errors.Is(err, guest.ErrNotListening) {
		return nil, fmt.Errorf("%w: %w", sandbox.Errorf(CodeUpstream, "nothing is listening on port %d", p.number).
			With("port", strconv.Itoa(p.number)), err)
	}
	if err != nil {
		return nil, Explain(err)
	}
	context.AfterFunc(p.Context, func() { _ = conn.Close() })
	return conn, nil
}

// Proxy passes an HTTP request or upgrade to the port, less the service's
// credentials. rewrite and respond may be nil. After an error nothing has been
// written to w.
func (p *Port) Proxy(w http.ResponseWriter, r *http.Request, rewrite func(*http.Request), respond func(*http.Response)) error {
	// A pooled connection would outlive the holds that count and end it.
	via := &http.Transport{
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return p.Dial() },
		DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxGuestHeaders,
		// The tunnel leads only to this guest, whose certificate nobody vouches for.
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
	}
	err := proxy(w, r.WithContext(p.Context), via, func(out *httputil.ProxyRequest) {
		out.Out.URL.Scheme, out.Out.URL.Host = "http", "localhost:"+strconv.Itoa(p.number)
		stripCredentials(out.Out.Header)
		if rewrite != nil {
			rewrite(out.Out)
		}
	}, func(response *http.Response) error {
		response.Header.Del(staleHeader)
		filter(response.Header, "Set-Cookie", "", isOurCookie)
		if respond != nil {
			respond(response)
		}
		return nil
	})
	if cause := context.Cause(p.Context); err != nil && cause != nil {
		return Explain(cause)
	}
	if err != nil && sandbox.CodeOf(err) == sandbox.CodeInternal {
		// The cause may quote what the guest sent, so it stays out of the log.
		return sandbox.Errorf(CodeUpstream, "the server on port %d sent no valid HTTP response", p.number)
	}
	return err
}

// stripCredentials leaves the application's own Authorization and cookies alone.
func stripCredentials(header http.Header) {
	for name := range header {
		if strings.HasPrefix(name, "Sandbar-") {
			delete(header, name)
		}
	}
	filter(header, "Authorization", "", holdsCredential)
	filter(header, "X-Api-Key", "", holdsCredential)
	filter(header, "Sec-Websocket-Protocol", ",", holdsCredential)
	filter(header, "Cookie", ";", isOurCookie)
	filter(header, "Referer", "", func(value string) bool { return strings.Contains(value, linkPath) })
}

var apiKeyPattern = regexp.MustCompile(`\b(e2b|sba)_[0-9a-f]{40}\b`)

func holdsCredential(value string) bool {
	return AttachTokenIn(value) != "" || apiKeyPattern.MatchString(value)
}

// filter drops a header's values, or with a separator their parts, that unwanted picks.
func filter(header http.Header, name, separator string, unwanted func(string) bool) {
	values := header.Values(name)
	header.Del(name)
	for _, value := range values {
		parts := []string{value}
		if separator != "" {
			parts = strings.Split(value, separator)
		}
		if parts = slices.DeleteFunc(parts, unwanted); len(parts) > 0 {
			header.Add(name, strings.TrimSpace(strings.Join(parts, separator)))
		}
	}
}
