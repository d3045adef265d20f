package native

import (
	"fmt"
	"net/http"

	"sandbar/client/wire"
	"sandbar/internal/api/rest"
	"sandbar/internal/control"
	"sandbar/internal/sandbox"
)

func (a *API) addOperations(r *rest.Router) {
	const path = "/v1/operations/{operation_id}"
	rest.JSON(r, rest.Route{
		Method: http.MethodGet, Path: path, ID: "getOperation", Summary: "Get an operation",
		Tier: rest.Core, Params: []rest.Param{preferWait},
	}, a.getOperation)
	rest.JSON(r, rest.Route{
		Method: http.MethodGet, Path: path + "/events", ID: "listOperationEvents", Summary: "List or stream an operation's events",
		Params: rest.PageParams, Produces: []string{historyMediaType},
	}, a.listOperationEvents)
	rest.Raw(r, rest.Route{
		Method: http.MethodGet, Path: sandboxPath + "/lifecycle-events", ID: "streamLifecycleEvents",
		Summary: "Stream the events of a sandbox's operations", Produces: []string{historyMediaType},
	}, a.streamLifecycleEvents)
}

func renderOperation(op *sandbox.Operation) *wire.OperationStatus {
	view := &wire.OperationStatus{
		ID: op.ID, Kind: operationKind(op), State: string(op.State), TargetType: new("sandbox"), TargetID: &op.Sandbox,
		ProgressMessage: progressOf(op), CreatedAt: op.CreatedAt, UpdatedAt: op.UpdatedAt(),
		StartedAt: wire.OrNil(op.StartedAt), CompletedAt: wire.OrNil(op.CompletedAt),
	}
	if op.Error != nil {
		view.TerminalErrorCode = new(string(op.Error.Code))
		view.TerminalError = &wire.TerminalError{OperationID: op.ID, Kind: string(op.Error.Code), Message: op.Error.Message}
		for _, detail := range op.Error.Details {
			if detail.Key == "reason" {
				view.TerminalError.Reason = detail.Value
			}
		}
	}
	if op.State == sandbox.OpSucceeded {
		view.Result = &wire.OperationResult{Type: "sandbox", SandboxID: op.Sandbox, State: string(op.Outcome), SandboxIDs: op.Children}
		if op.Action != sandbox.Create {
			view.Result.Action = new(string(op.Action))
		}
		if op.Action == sandbox.Checkpoint {
			view.Result.SnapshotID = op.Snapshot.ID
		}
	}
	return view
}

func operationKind(op *sandbox.Operation) string {
	switch {
	case op.Patch == nil || !op.Patch.SetPeriodic:
		return string(op.Asked()) + "_sandbox"
	case op.Patch.Periodic == nil:
		return "disable_sandbox_snapshots"
	}
	return "enable_sandbox_snapshots"
}

func progressOf(op *sandbox.Operation) string {
	switch {
	case op.Error != nil:
		return op.Error.Message
	case op.Why != "":
		return op.Why
	case op.State == sandbox.OpRunning:
		return "a host is working on it"
	case op.State == sandbox.OpQueued:
		return "waiting for a host with room, or for an earlier operation"
	}
	return "done"
}

func (a *API) getOperation(c *rest.Call, _ *rest.None) (*wire.OperationStatus, error) {
	op, err := a.Control.Operation(c.Context(), c.Principal.Org, c.Param("operation_id"))
	if wait := preferredWait(c.R); err == nil && !op.Done() && wait > 0 {
		op, err = a.Data.Await(c.Context(), rest.Bearer(c.R), control.Accepted{SandboxID: op.Sandbox, OperationID: op.ID}, wait)
	}
	if err != nil {
		return nil, err
	}
	view := renderOperation(op)
	if op.Conversion != "" {
		err = a.addConversion(c.Context(), view, op.Conversion)
	}
	return view, err
}

func renderEvents(op *sandbox.Operation) []wire.OperationEvent {
	events := make([]wire.OperationEvent, len(op.Events))
	for i, event := range op.Events {
		events[i] = wire.OperationEvent{
			OperationID: op.ID, Sequence: i + 1, Type: "operation." + event.Type, CreatedAt: event.At,
			Event: wire.OperationEventDetail{Kind: operationKind(op), SandboxID: op.Sandbox},
		}
	}
	events[len(events)-1].Event.Error = renderOperation(op).TerminalError
	return events
}

func (a *API) listOperationEvents(c *rest.Call, _ *rest.None) (*wire.Page[wire.OperationEvent], error) {
	op, err := a.Control.Operation(c.Context(), c.Principal.Org, c.Param("operation_id"))
	if err != nil {
		return nil, err
	}
	if c.Accepts(historyMediaType) {
		return nil, a.streamOperationEvents(c, op)
	}
	paging, err := c.Paging()
	return rest.PageOf(paging, renderEvents(op),
		func(event wire.OperationEvent) string { return fmt.Sprintf("%04d", event.Sequence) },
		func(event wire.OperationEvent) wire.OperationEvent { return event }), err
}
