package telemetry

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"sandbar/internal/sandbox"
)

// notes are what has been learned of a request. Nil, outside one, takes none.
type notes struct {
	mu     sync.Mutex
	values map[string]string
}

type notesKey struct{}

func notesOf(ctx context.Context) *notes {
	found, _ := ctx.Value(notesKey{}).(*notes)
	return found
}

func (n *notes) set(key, value string) {
	if n == nil || value == "" {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.values[key] = value
}

func (n *notes) get(key string) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.values[key]
}

func (n *notes) attrs() (attrs []slog.Attr) {
	if n == nil {
		return nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, key := range slices.Sorted(maps.Keys(n.values)) {
		attrs = append(attrs, slog.String(key, n.values[key]))
	}
	return attrs
}

// NoteRequest gives the context's request its id.
func NoteRequest(ctx context.Context, id string) { notesOf(ctx).set("request_id", id) }

// NoteRoute names the request's route by its template, and the caller's organization.
func NoteRoute(ctx context.Context, template, org string) {
	notesOf(ctx).set("route", template)
	notesOf(ctx).set("org", org)
}

// NoteCode says how the request was refused.
func NoteCode(ctx context.Context, code sandbox.Code) { notesOf(ctx).set("code", string(code)) }

// NoteSandbox says what the request is about. It ignores what is no id, since
// a caller can put anything in its place.
func NoteSandbox(ctx context.Context, id string) {
	noteID(ctx, "sandbox_id", sandbox.SandboxPrefix, id)
}

// NoteOperation is NoteSandbox for an operation.
func NoteOperation(ctx context.Context, id string) {
	noteID(ctx, "operation_id", sandbox.OperationPrefix, id)
}

func noteID(ctx context.Context, key, prefix, id string) {
	if id != "" && sandbox.CheckID(key, prefix, id) == nil {
		notesOf(ctx).set(key, id)
	}
}
