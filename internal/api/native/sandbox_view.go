package native

import (
	"strconv"

	"sandbar/client/wire"
	"sandbar/internal/control"
	"sandbar/internal/sandbox"
)

func renderResources(shape sandbox.Shape) wire.SandboxResources {
	return wire.SandboxResources{VCPU: wire.OrNil(shape.VCPU), MemoryMiB: wire.OrNil(shape.MemoryMiB), DiskMiB: wire.OrNil(shape.DiskMiB)}
}

func renderDiskSaves(chosen sandbox.DiskSaves) (interval, onHostLoss string) {
	interval, onHostLoss = wire.DiskSavesDefault, wire.OnHostLossFail
	if chosen.Interval == sandbox.NoDiskSaves {
		interval = wire.DiskSavesOff
	} else if chosen.Interval != 0 {
		interval = wire.Duration(chosen.Interval)
	}
	if chosen.Restart {
		onHostLoss = wire.OnHostLossRestart
	}
	return interval, onHostLoss
}

// RenderSandbox shows a record, given the activity that its host last reported.
func RenderSandbox(record *sandbox.Sandbox, seen sandbox.Activity) *wire.Sandbox {
	view := &wire.Sandbox{
		ID: record.ID, Name: wire.OrNil(record.Name), State: string(record.Shown()), Notice: (*wire.Notice)(record.Notice),
		Template: wire.OrNil(record.Template), TemplateDigest: wire.OrNil(record.Image.Digest),
		Resources: renderResources(record.Requested), Allocated: renderResources(record.Shape),
		VMM: wire.OrNil(record.VMM), Metadata: wire.Metadata(record.Metadata),
		ExpiresAt: wire.OrNil(control.ExpiresAt(record, seen).UTC()), CreatedAt: record.CreatedAt, UpdatedAt: record.UpdatedAt,
	}
	if view.UnsavedWorkLost = record.LostWork(); record.Saved != nil {
		point := record.RestorePoint()
		view.SavedAt, view.SavedWithMemory, view.DiskSavedAt = new(point.At.UTC()), !point.DiskOnly(), new(record.Saved.At.UTC())
	}
	view.DiskSaveInterval, view.OnHostLoss = renderDiskSaves(record.DiskSaves)
	if sandbox.IsImageReference(record.Template) {
		view.Image = record.Template
	}
	if view.Metadata == nil {
		view.Metadata = wire.Metadata{}
	}
	if stage, ok := control.SoleIdleStage(record.Idle); ok {
		view.IdleTimeout, view.IdleAction = new(wire.Duration(stage.After)), new(string(stage.Action))
	}
	if record.MaxLifetime > 0 {
		view.MaxLifetime = wire.Duration(record.MaxLifetime)
	}
	ready := wire.SandboxCondition{
		Type: "ready", Status: strconv.FormatBool(view.State == wire.StateRunning), Reason: view.State, Message: "the sandbox is " + view.State,
	}
	if view.State == wire.StateFailed && record.Failure != nil {
		view.FailureCode = new(string(record.Failure.Code))
		ready.Reason, ready.Message = string(record.Failure.Code), record.Failure.Message
	}
	// The policy is in force before a VM runs its first instruction.
	network := ready
	network.Type = "network_ready"
	view.Conditions = []wire.SandboxCondition{ready, network}
	return view
}
