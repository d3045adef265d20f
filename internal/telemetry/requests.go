package telemetry

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/felixge/httpsnoop"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
)

// What stands for the route of a request that has no template.
const (
	// RouteUnknown is a path that matches no route.
	RouteUnknown = "(unknown)"
	// RoutePort is traffic to a guest's port by host name, which meets no router.
	RoutePort = "(port)"
)

// statusCallerLeft is nginx's, for a failure that the caller caused by leaving.
const statusCallerLeft = 499

// Served is a request that has ended. Its strings come from small, fixed sets.
type Served struct {
	Method, Route string
	Status        int
	Took          time.Duration
}

// Faulty says whether the service failed. A 502 is a guest's failure.
func (s Served) Faulty() bool {
	return s.Status >= http.StatusInternalServerError && s.Status != http.StatusBadGateway
}

var methods = []string{
	http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodOptions,
}

// Requests gives each request but a health check one log line, one span and one call of count.
func Requests(next http.Handler, count func(Served)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/readyz" || r.URL.Path == "/healthz" {
			next.ServeHTTP(w, r)
			return
		}
		learned := &notes{values: map[string]string{}}
		ctx := context.WithValue(r.Context(), notesKey{}, learned)
		parent := cmp.Or(r.Header.Get(peerHeader), r.Header.Get(traceparent))
		ctx, span := Resume(ctx, parent, "request", trace.WithSpanKind(trace.SpanKindServer))
		r.Header.Del(peerHeader)

		reply, upgraded, aborted := httpsnoop.Metrics{Code: http.StatusOK}, false, true
		// Deferred, because a handler aborts a reply by panicking.
		defer func() {
			served := Served{"OTHER", cmp.Or(learned.get("route"), RoutePort), reply.Code, reply.Duration}
			if slices.Contains(methods, r.Method) {
				served.Method = r.Method
			}
			if upgraded {
				served.Status = http.StatusSwitchingProtocols
			} else if served.Faulty() && errors.Is(ctx.Err(), context.Canceled) {
				served.Status = statusCallerLeft
			}
			endRequest(span, served, learned)
			slog.InfoContext(ctx, "request", "method", served.Method, "route", served.Route, "status", served.Status,
				"took_ms", served.Took.Milliseconds(), "bytes", reply.Written, "aborted", aborted)
			count(served)
		}()
		reply.CaptureMetrics(onHijack(w, func() { upgraded = true }), func(w http.ResponseWriter) {
			next.ServeHTTP(w, r.WithContext(ctx))
		})
		aborted = false
	})
}

func onHijack(w http.ResponseWriter, notify func()) http.ResponseWriter {
	return httpsnoop.Wrap(w, httpsnoop.Hooks{Hijack: func(hijack httpsnoop.HijackFunc) httpsnoop.HijackFunc {
		return func() (net.Conn, *bufio.ReadWriter, error) {
			notify()
			return hijack()
		}
	}})
}

func endRequest(span trace.Span, served Served, learned *notes) {
	defer span.End()
	if !span.IsRecording() {
		return
	}
	span.SetName(served.Method + " " + served.Route)
	span.SetAttributes(attribute.String("http.request.method", served.Method), attribute.String("http.route", served.Route),
		attribute.Int("http.response.status_code", served.Status))
	for _, attr := range learned.attrs() {
		if attr.Key != "route" {
			span.SetAttributes(attribute.String(attr.Key, attr.Value.String()))
		}
	}
	if served.Faulty() {
		span.SetStatus(codes.Error, learned.get("code"))
	}
}
