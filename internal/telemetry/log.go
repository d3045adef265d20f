// Package telemetry is how the service is watched: JSON logs, traces, and one
// record of each request. It takes ids, route templates and error codes, and
// nothing that a tenant wrote or a guest said.
package telemetry

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"strings"

	"go.opentelemetry.io/otel/trace"

	"sandbar/internal/guest"
)

// NewLogger returns a JSON logger whose lines name their context's request and trace.
func NewLogger(out io.Writer) *slog.Logger {
	return slog.New(contextHandler{slog.NewJSONHandler(out, &slog.HandlerOptions{ReplaceAttr: hideGuestText})})
}

// hideGuestText keeps only the kind of an agent's error, whose message can quote a path or a command.
func hideGuestText(_ []string, attr slog.Attr) slog.Attr {
	if attr.Value.Kind() != slog.KindAny {
		return attr
	}
	err, _ := attr.Value.Any().(error)
	if said, ok := errors.AsType[*guest.Error](err); ok && said.Message != "" {
		attr.Value = slog.StringValue(strings.ReplaceAll(err.Error(), said.Message, "the agent's error "+guest.ErrorCode(said)))
	}
	return attr
}

type contextHandler struct{ slog.Handler }

func (h contextHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return contextHandler{h.Handler.WithAttrs(attrs)}
}

func (h contextHandler) WithGroup(name string) slog.Handler {
	return contextHandler{h.Handler.WithGroup(name)}
}

func (h contextHandler) Handle(ctx context.Context, record slog.Record) error {
	record = record.Clone()
	present := map[string]bool{}
	for attr := range record.Attrs {
		present[attr.Key] = true
	}
	for _, attr := range notesOf(ctx).attrs() {
		if !present[attr.Key] {
			record.AddAttrs(attr)
		}
	}
	if span := trace.SpanContextFromContext(ctx); span.IsValid() {
		record.AddAttrs(slog.String("trace_id", span.TraceID().String()))
	}
	return h.Handler.Handle(ctx, record)
}
