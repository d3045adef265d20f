package host

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"sandbar/internal/sandbox"
	"sandbar/internal/vmm"
)

// errDeadBoot marks a guest that ended before its agent answered.
var errDeadBoot = errors.New("the boot ended")

// A panic's cause comes first, and its trace after it.
const deadBootConsoleBytes = 1000

// startMachine returns a running VM. A booted one's agent answers; a restored
// one's has not been asked yet.
func (h *Host) startMachine(ctx context.Context, from origin) (*machine, error) {
	m, err := h.startOnce(ctx, from)
	// An emulated guest that is starved of CPU has, rarely, died in a boot that then worked.
	if errors.Is(err, errDeadBoot) && h.Driver.Info().Emulated {
		slog.Warn("an emulated guest died as it booted; booting it again", "error", err)
		return h.startOnce(ctx, from)
	}
	return m, err
}

// explainDeadBoot may quote the console, since none of the owner's code has run.
func (m *machine) explainDeadBoot(driver vmm.Driver) error {
	output, _ := driver.Console(m.Spec) // it only adds to the message
	output = bytes.TrimSpace(output[:min(len(output), deadBootConsoleBytes)])
	return fmt.Errorf("%w: %w", errDeadBoot, sandbox.Errorf(sandbox.CodeRuntimeFailure, "the VM stopped as it booted; its console begins %q", output))
}
