// Package faults is a reverse proxy for an AWS emulator that adds what
// emulators hide, and records every call.
package faults

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync"
	"time"
)

// Options configures a Proxy.
type Options struct {
	// Upstream returns a service's endpoint. It is asked at every call, so the
	// emulator may start later or move.
	Upstream func(service string) string
	// Seed fixes the sequence of chances that calls draw as they arrive.
	Seed uint64
	// SerializeDynamoDB sends one DynamoDB call upstream at a time. moto's
	// transactions are not atomic otherwise.
	SerializeDynamoDB bool
	// Unrecorded keeps no Calls, for a proxy that runs without end.
	Unrecorded bool
}

// Rule injects a Fault into the calls that match.
type Rule struct {
	Match Match
	Fault Fault
	// Probability is the share of matching calls that meet the fault; zero is all.
	Probability float64
	// Times ends the rule after so many faults; zero is never.
	Times int
}

// Proxy is safe for concurrent use.
type Proxy struct {
	// URL is the endpoint to give the SDK.
	URL string

	options   Options
	server    *http.Server
	transport *http.Transport
	dynamoDB  sync.Mutex
	history   history
	buffers   copyBuffers

	mu     sync.Mutex
	random *rand.Rand
	rules  []*Rule
	calls  []Call
}

// Start serves on a free loopback port, at first with no rules.
func Start(options Options) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("listen for the fault proxy: %w", err)
	}
	p := &Proxy{
		URL:       "http://" + listener.Addr().String(),
		options:   options,
		transport: &http.Transport{MaxIdleConnsPerHost: 64, DisableCompression: true},
		random:    rand.New(rand.NewPCG(options.Seed, 0)),
	}
	p.history.ask = p.askDynamoDB
	p.server = &http.Server{Handler: http.HandlerFunc(p.serve), ReadHeaderTimeout: time.Minute}
	go func() { _ = p.server.Serve(listener) }()
	return p, nil
}

// Close stops the proxy and cuts calls in flight.
func (p *Proxy) Close() error {
	defer p.transport.CloseIdleConnections()
	if err := p.server.Close(); err != nil && !errors.Is(err, net.ErrClosed) {
		return fmt.Errorf("stop the fault proxy: %w", err)
	}
	return nil
}

// Add puts a rule in force until remove is called. A call meets the newest rule
// first, and goes on to the others unless that one refuses it.
func (p *Proxy) Add(rule Rule) (remove func()) {
	p.history.keep(rule.Fault.lag)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rules = slices.Insert(p.rules, 0, &rule)
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.rules = slices.DeleteFunc(p.rules, func(r *Rule) bool { return r == &rule })
	}
}

// Calls returns the calls that match, in the order they arrived. One that is
// still in flight has no End.
func (p *Proxy) Calls(match Match) []Call {
	p.mu.Lock()
	defer p.mu.Unlock()
	var calls []Call
	for i := range p.calls {
		if match.matches(&p.calls[i]) {
			calls = append(calls, p.calls[i])
		}
	}
	return calls
}

// exchange is one call on its way through the rules.
type exchange struct {
	proxy   *Proxy
	request *http.Request
	call    *Call
	// chance, in [0, 1), settles a fault's own choices.
	chance float64
	// cut ends the connection with no reply.
	cut bool
}

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	call, err := describe(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	p.mu.Lock()
	index, rules := len(p.calls), slices.Clone(p.rules)
	if !p.options.Unrecorded {
		p.calls = append(p.calls, *call)
	}
	x := &exchange{proxy: p, request: r, call: call, chance: p.random.Float64()}
	p.mu.Unlock()

	// The record is current before the caller can see any of the reply.
	record := func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if !p.options.Unrecorded {
			p.calls[index] = *call
		}
	}
	defer func() {
		call.End = time.Now()
		record()
	}()
	x.apply(&meter{ResponseWriter: w, call: call, record: record}, rules)
	if x.cut {
		record()
		panic(http.ErrAbortHandler) // net/http's way to drop a connection.
	}
}

func (x *exchange) apply(w http.ResponseWriter, rules []*Rule) {
	for i, rule := range rules {
		if x.proxy.fires(rule, x.call) {
			x.call.Faults = append(x.call.Faults, rule.Fault.name)
			rule.Fault.serve(x, w, func(w http.ResponseWriter) { x.apply(w, rules[i+1:]) })
			return
		}
	}
	if x.call.Service != DynamoDB {
		x.forward(x.request.Context(), w)
		return
	}
	if x.proxy.options.SerializeDynamoDB {
		x.proxy.dynamoDB.Lock()
		defer x.proxy.dynamoDB.Unlock()
	}
	// The upstream works on when a caller leaves, so the lock must outlast it.
	ctx := context.WithoutCancel(x.request.Context())
	x.proxy.history.observe(ctx, x.call, w, func(w http.ResponseWriter) { x.forward(ctx, w) })
}

func (p *Proxy) fires(rule *Rule, call *Call) bool {
	if !rule.Match.matches(call) || (rule.Fault.suits != nil && !rule.Fault.suits(call)) {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !slices.Contains(p.rules, rule) || (rule.Probability > 0 && p.random.Float64() >= rule.Probability) {
		return false
	}
	if rule.Times == 1 {
		p.rules = slices.DeleteFunc(p.rules, func(r *Rule) bool { return r == rule })
	}
	rule.Times = max(rule.Times-1, 0)
	return true
}

func (x *exchange) forward(ctx context.Context, w http.ResponseWriter) {
	upstream, err := url.Parse(x.proxy.options.Upstream(x.call.Service))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	// The upstream may answer before the proxy has seen the end of the request's body.
	_ = http.NewResponseController(w).EnableFullDuplex()
	proxy := httputil.ReverseProxy{
		Rewrite:    func(r *httputil.ProxyRequest) { r.SetURL(upstream) },
		Transport:  x.proxy.transport,
		BufferPool: &x.proxy.buffers,
		ErrorLog:   log.New(io.Discard, "", 0),
	}
	proxy.ServeHTTP(w, x.request.WithContext(ctx))
}

// meter notes a reply's status and size in its Call.
type meter struct {
	http.ResponseWriter
	call   *Call
	record func()
}

func (m *meter) WriteHeader(status int) {
	m.call.Status = status
	m.record()
	m.ResponseWriter.WriteHeader(status)
}

func (m *meter) Write(data []byte) (int, error) {
	m.call.ResponseBytes += int64(len(data))
	m.record()
	return m.ResponseWriter.Write(data)
}

func (m *meter) Unwrap() http.ResponseWriter { return m.ResponseWriter }
