package control

import (
	"context"
	"slices"

	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

// Window is part of a list that is ordered by id, newest first.
type Window struct {
	// After is the id of the last item of the part before.
	After string
	// Limit 0 reads all. Fewer come back only at the list's end.
	Limit       int
	OldestFirst bool
}

// Sandbox reads one of an organization's sandboxes.
func (s *Service) Sandbox(ctx context.Context, org, id string) (*sandbox.Sandbox, error) {
	return store.GetSandbox(ctx, s.Store, org, id)
}

// Sandboxes lists an organization's sandboxes that keep accepts; nil accepts all.
func (s *Service) Sandboxes(ctx context.Context, org string, window Window, keep func(*sandbox.Sandbox) bool) ([]*sandbox.Sandbox, error) {
	return s.listSandboxes(ctx, store.SandboxesOf(org), window, keep)
}

func (s *Service) listSandboxes(ctx context.Context, links store.Query, window Window, keep func(*sandbox.Sandbox) bool) ([]*sandbox.Sandbox, error) {
	return gather(links, window, func(each *sandbox.Sandbox) bool {
		return each.State != sandbox.Deleted && (keep == nil || keep(each))
	}, linked(ctx, s.Store, store.Sandboxes, store.SandboxKey))
}

// Activity returns what their hosts last reported of these sandboxes, by id.
func (s *Service) Activity(ctx context.Context, records ...*sandbox.Sandbox) (map[string]sandbox.Activity, error) {
	var ids []string
	for _, record := range records {
		if record.Placed() {
			ids = append(ids, record.ID)
		}
	}
	reports, err := store.Activities.FindAll(ctx, s.Store, ids, store.ActivityKey)
	seen := make(map[string]sandbox.Activity, len(reports))
	for _, report := range reports {
		seen[report.Sandbox] = report.Seen
	}
	return seen, err
}

// Operation reads one of an organization's operations.
func (s *Service) Operation(ctx context.Context, org, id string) (*sandbox.Operation, error) {
	op, err := store.Operations.Get(ctx, s.Store, store.OperationKey(id), id)
	if err == nil && op.Org != org {
		return nil, sandbox.NotFound("operation", id)
	}
	return op, err
}

// OperationsAfter returns a sandbox's operations whose Seq is above seq, in order,
// and whether the sandbox has been deleted.
func (s *Service) OperationsAfter(ctx context.Context, org, id string, seq int64) (ops []*sandbox.Operation, deleted bool, _ error) {
	record, err := store.Sandboxes.Get(ctx, s.Store, store.SandboxKey(id), id)
	if err != nil {
		return nil, false, err
	}
	if record.Org != org {
		return nil, false, sandbox.NotFound("sandbox", id)
	}
	for next, left := record.LastOperation, record.LastSeq-seq; left > 0; left-- {
		op := record.Operation(next)
		if op == nil {
			if op, err = s.Operation(ctx, org, next); err != nil {
				return nil, false, err
			}
		}
		ops, next = append(ops, op), op.Previous
	}
	slices.Reverse(ops)
	return ops, record.State == sandbox.Deleted, nil
}

// batchReader returns the records of one query, and the sort keys that it went over.
type batchReader[T any] func(store.Query) (records []*T, keys []string, err error)

func linked[T any](ctx context.Context, from *store.Store, kind *store.Kind[T], keyOf func(string) store.Key) batchReader[T] {
	return func(q store.Query) ([]*T, []string, error) {
		ids, err := from.Links(ctx, q)
		if err != nil {
			return nil, nil, err
		}
		records, err := kind.FindAll(ctx, from, ids, keyOf)
		return records, ids, err
	}
}

// filterBatch is how many are read at a time once some were passed over.
const filterBatch = 200

// gather reads on until window is full of records that keep accepts.
func gather[T any](q store.Query, window Window, keep func(*T) bool, read batchReader[T]) ([]*T, error) {
	q.After, q.Limit, q.Descending = window.After, window.Limit, !window.OldestFirst
	var found []*T
	for {
		records, keys, err := read(q)
		if err != nil {
			return nil, err
		}
		found = append(found, slices.DeleteFunc(records, func(each *T) bool { return !keep(each) })...)
		switch {
		case window.Limit > 0 && len(found) >= window.Limit:
			return found[:window.Limit], nil
		case window.Limit == 0 || len(keys) < q.Limit:
			return found, nil
		}
		q.After, q.Limit = keys[len(keys)-1], max(q.Limit, filterBatch)
	}
}
