package e2b

import (
	"cmp"
	"net/http"
	"slices"

	"sandbar/internal/api/rest"
	"sandbar/internal/control"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

func (a *API) addSnapshots() {
	add(a, rest.Route{Method: http.MethodPost, Path: sandboxPath + "/snapshots", ID: "createSnapshot", Status: http.StatusCreated}, onSandbox(a.createSnapshot))
	add(a, rest.Route{Method: http.MethodGet, Path: "/snapshots", ID: "listSnapshots"}, a.listSnapshots)
}

type snapshotRequest struct {
	Name   string `json:"name,omitempty"`
	Memory *bool  `json:"memory,omitempty"`
}

type snapshotView struct {
	SnapshotID string   `json:"snapshotID"`
	Names      []string `json:"names"`
}

func renderSnapshot(snapshot *sandbox.Snapshot) snapshotView {
	if name, _ := store.SnapshotName(snapshot); name != "" {
		return snapshotView{snapshot.Label, []string{snapshot.Label}}
	}
	return snapshotView{snapshot.ID + ":" + defaultTag, []string{}}
}

func (a *API) createSnapshot(c *rest.Call, id string, in *snapshotRequest) (view snapshotView, err error) {
	w, req := a.waiter(c), waiting(keyedRequest(c, in))
	var accepted control.Accepted
	if named := parseName(in.Name); in.Name != "" {
		accepted, err = a.control.NamedCheckpoint(c.Context(), req, id, named.name, cmp.Or(named.tag, defaultTag), isFalse(in.Memory))
	} else {
		accepted, err = a.control.Checkpoint(c.Context(), req, id, "", isFalse(in.Memory))
	}
	if err != nil {
		return view, stopUnsafeRetry(c, req, err)
	}
	op, err := w.wait(accepted)
	if err == nil && !op.Done() && req.Key.Key == "" {
		err = sandbox.Errorf(sandbox.CodeUnavailable, "snapshot %s is still being saved; it will be listed when it is ready", renderSnapshot(op.Snapshot).SnapshotID)
	}
	if err != nil {
		return view, stopUnsafeRetry(c, req, err)
	}
	if err := outcome(op, nil); err != nil {
		return view, err
	}
	return renderSnapshot(op.Snapshot), nil
}

func (a *API) listSnapshots(c *rest.Call, _ *rest.None) ([]snapshotView, error) {
	window, err := windowOf(c)
	if err != nil {
		return nil, err
	}
	query := c.R.URL.Query()
	source, _ := sandbox.LongID(query.Get("sandboxID"))
	wanted := parseName(query.Get("name"))
	named := wanted.name
	if wanted.isSnapshotID() {
		named = "" // a snapshot with no name goes by its id
	}
	found, err := a.control.CurrentSnapshots(c.Context(), c.Principal.Org, named)
	found = slices.DeleteFunc(found, func(each *sandbox.Snapshot) bool {
		has := parseName(renderSnapshot(each).SnapshotID)
		return window.After != "" && each.ID >= window.After || query.Get("sandboxID") != "" && each.Sandbox != source ||
			wanted.name != "" && wanted.name != has.name || wanted.tag != "" && wanted.tag != has.tag
	})
	return page(c, window, found, func(each *sandbox.Snapshot) string { return each.ID }, renderSnapshot), err
}

func (a *API) deleteSnapshot(c *rest.Call, target name) error {
	if target.isSnapshotID() {
		return a.control.DeleteSnapshot(c.Context(), request(c), "", target.name)
	}
	named, err := a.control.SnapshotsNamed(c.Context(), c.Principal.Org, target.name, target.tag, 0)
	if err == nil && len(named) == 0 {
		return sandbox.Errorf(sandbox.CodeNotFound, "snapshot %.256q was not found", target.name)
	}
	// Oldest first, so that a failure never gives the name back to an older one.
	for _, each := range slices.Backward(named) {
		if err := a.control.DeleteSnapshot(c.Context(), request(c), "", each.ID); err != nil {
			return err
		}
	}
	return err
}
