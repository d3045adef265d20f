package host

import (
	"context"
	"strconv"
	"time"
)

const (
	rehearsals = 2
	// rehearsalTime is generous for an emulated guest.
	rehearsalTime = 30 * time.Second
)

// rehearseClaim does to a configured warm member what a create and its first
// command will. What they touch is then mapped by the VMM and, under emulation,
// translated. It is only a head start, so nothing here is an error.
func (m *machine) rehearseClaim(ctx context.Context) {
	ctx, cancel := m.whileAlive(ctx, rehearsalTime)
	defer cancel()
	config := *m.told
	m.told = nil
	for round := range rehearsals {
		config.Hostname = "warming-" + strconv.Itoa(round)
		_ = m.client.Configure(ctx, config)
		m.rehearseCommand(ctx)
	}
}

// rehearseCommand brings the shell into the guest's page cache, if the image has one.
func (m *machine) rehearseCommand(ctx context.Context) {
	ctx, cancel := m.whileAlive(ctx, rehearsalTime)
	defer cancel()
	_, _ = m.succeeds(ctx, []string{"/bin/sh", "-c", "echo"})
}
