package firecracker

import (
	"context"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/operations"

	"sandbar/internal/vmm"
)

// ReportsFreePages says what the driver chose for its version.
func (d *Driver) ReportsFreePages() bool { return d.reportFreePages }

// WithFreePageReporting returns a driver that uses the balloon whatever its
// version. That is safe with a test's own guest.
func (d Driver) WithFreePageReporting() *Driver {
	d.reportFreePages = true
	return &d
}

// Configuration asks the monitor what it runs with.
func Configuration(ctx context.Context, vm vmm.VM) (*models.FullVMConfiguration, error) {
	reply, err := vm.(*machine).api.sdk.GetExportVMConfig(&operations.GetExportVMConfigParams{Context: ctx})
	if err != nil {
		return nil, err
	}
	return reply.Payload, nil
}
