package control

import (
	"cmp"
	"context"
	"time"

	"go.opentelemetry.io/otel/trace"

	"sandbar/internal/sandbox"
	"sandbar/internal/telemetry"
)

// traceNew joins the operations that were enqueued at now to the context's trace.
func traceNew(ctx context.Context, record *sandbox.Sandbox, now time.Time) {
	for i := range record.Line {
		if op := &record.Line[i]; op.Trace == "" && op.CreatedAt.Equal(now) {
			op.Trace = telemetry.Parent(ctx)
		}
	}
}

// traceDispatch starts a span that covers a placed operation's whole wait for its host.
func traceDispatch(ctx context.Context, op *sandbox.Operation) (context.Context, trace.Span) {
	return telemetry.ResumeOperation(ctx, op, "dispatch", trace.WithTimestamp(cmp.Or(op.WaitingSince, time.Now())))
}
