package client

import (
	"context"
	"fmt"
	"strings"
)

const (
	uuidLength    = 36
	maxCandidates = 10
)

// Named is the id and the name, if it has one, of something that users refer to.
type Named struct{ ID, Name string }

// MatchError says that a reference fits nothing, or several Candidates.
type MatchError struct {
	Kind, Reference string
	Candidates      []Named
}

func (e *MatchError) Error() string {
	if len(e.Candidates) == 0 {
		return fmt.Sprintf("no %s has the name or id %q", e.Kind, e.Reference)
	}
	var text strings.Builder
	fmt.Fprintf(&text, "%q fits more than one %s:", e.Reference, e.Kind)
	for _, candidate := range e.Candidates[:min(len(e.Candidates), maxCandidates)] {
		if fmt.Fprintf(&text, "\n  %s", candidate.ID); candidate.Name != "" {
			fmt.Fprintf(&text, "  %q", candidate.Name)
		}
	}
	if more := len(e.Candidates) - maxCandidates; more > 0 {
		fmt.Fprintf(&text, "\n  and %d more", more)
	}
	return text.String()
}

// Match returns the one item that reference names: by its whole id, else by its
// name, else by the start of its id, with or without a prefix such as "sbx_".
// Its error is a *MatchError.
func Match[T any](kind, reference string, items []T, name func(T) Named) (found T, err error) {
	failure := &MatchError{Kind: kind, Reference: reference}
	for _, fits := range []func(Named) bool{
		func(n Named) bool { return n.ID == reference },
		func(n Named) bool { return n.Name == reference },
		func(n Named) bool {
			prefix := n.ID[:strings.Index(n.ID, "_")+1]
			start := strings.TrimPrefix(reference, prefix)
			return start != "" && strings.HasPrefix(n.ID, prefix+start)
		},
	} {
		for _, item := range items {
			// An unset variable in a script must not name the sandbox that has no name.
			if reference != "" && fits(name(item)) {
				found, failure.Candidates = item, append(failure.Candidates, name(item))
			}
		}
		if len(failure.Candidates) == 1 {
			return found, nil
		}
		if len(failure.Candidates) > 1 {
			break
		}
	}
	return *new(T), failure
}

// IsWholeID reports whether reference has the form of an id with this prefix, and so needs no search.
func IsWholeID(prefix, reference string) bool {
	rest, ok := strings.CutPrefix(reference, prefix)
	return ok && len(rest) == uuidLength && strings.Trim(rest, "0123456789abcdef-") == ""
}

// Named returns the sandbox's id and name.
func (s Sandbox) Named() Named { return Named{s.ID, s.Name} }

// Named returns the snapshot's id and label.
func (s Snapshot) Named() Named { return Named{s.ID, s.Label} }

// FindSandbox returns the sandbox that reference names, as Match reads it.
func (c *Client) FindSandbox(ctx context.Context, reference string) (Sandbox, error) {
	if IsWholeID("sbx_", reference) {
		return c.Sandbox(ctx, reference)
	}
	all, err := c.Sandboxes(ctx)
	if err != nil {
		return Sandbox{}, err
	}
	return Match("sandbox", reference, all, Sandbox.Named)
}

// FindSnapshot returns the snapshot that reference names, among a sandbox's or with "" among all.
func (c *Client) FindSnapshot(ctx context.Context, sandboxID, reference string) (Snapshot, error) {
	if sandboxID == "" && IsWholeID("snap_", reference) {
		return c.Snapshot(ctx, reference)
	}
	all, err := c.Snapshots(ctx, sandboxID)
	if err != nil {
		return Snapshot{}, err
	}
	return Match("snapshot", reference, all, Snapshot.Named)
}
