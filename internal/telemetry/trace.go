package telemetry

import (
	"context"
	"net/http"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"sandbar/internal/sandbox"
)

const (
	traceparent = "traceparent"
	// peerHeader carries a trace between our own processes. The caller's
	// traceparent may be meant for a server in the guest, so it is left alone.
	peerHeader = "Sandbar-Traceparent"
)

// Parent returns the context's span as a W3C traceparent, or "". There is no
// tracestate or baggage: those are the caller's text.
func Parent(ctx context.Context) string {
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier[traceparent]
}

// Resume starts a span below parent, which came from Parent. If that is empty
// or malformed, the span is below the context's, or begins a trace.
func Resume(ctx context.Context, parent, name string, options ...trace.SpanStartOption) (context.Context, trace.Span) {
	ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{traceparent: parent})
	return otel.Tracer("sandbar").Start(ctx, name, options...)
}

// ResumeOperation starts a span below the request that asked for op.
func ResumeOperation(ctx context.Context, op *sandbox.Operation, name string, options ...trace.SpanStartOption) (context.Context, trace.Span) {
	return Resume(ctx, op.Trace, name, append(options, trace.WithSpanKind(trace.SpanKindConsumer), trace.WithAttributes(
		attribute.String("sandbox_id", op.Sandbox), attribute.String("operation_id", op.ID), attribute.String("request_id", op.RequestID),
	))...)
}

// Step starts a span below the context's, and none outside a trace.
func Step(ctx context.Context, name string, options ...trace.SpanStartOption) (context.Context, trace.Span) {
	return trace.SpanFromContext(ctx).TracerProvider().Tracer("sandbar").Start(ctx, name, options...)
}

// Peers is a transport to other hosts, whose spans then join the sender's trace.
type Peers struct{ *http.Transport }

// RoundTrip implements http.RoundTripper.
func (p Peers) RoundTrip(r *http.Request) (*http.Response, error) {
	if parent := Parent(r.Context()); parent != "" {
		r = r.Clone(r.Context())
		r.Header.Set(peerHeader, parent)
	}
	return p.Transport.RoundTrip(r)
}
