package host

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"sandbar/internal/build"
	"sandbar/internal/guest"
	"sandbar/internal/sandbox"
)

const readyInterval = 500 * time.Millisecond

// startServices runs a booted image's start command and waits until it is ready.
func (m *machine) startServices(ctx context.Context) error {
	limit := cmp.Or(m.Image.ReadyTimeout, sandbox.DefaultReadyTimeout)
	ctx, cancel := m.whileAlive(ctx, limit)
	defer cancel()
	if len(m.Image.Start) > 0 {
		started, err := m.client.Start(ctx, guest.ProcessSpec{ID: build.StartProcess, Argv: m.Image.Start})
		if err == nil {
			err = m.client.Detach(ctx, started.ID)
		}
		if err != nil {
			return serviceFailure("start", err)
		}
	}
	for len(m.Image.Ready) > 0 {
		ready, err := m.succeeds(ctx, m.Image.Ready)
		if ready {
			break
		}
		if err == nil {
			// A daemon that forks leaves with 0, so only another code says that waiting is in vain.
			if start, _ := m.client.Get(ctx, build.StartProcess); start.Exit != nil && start.Exit.Code != 0 {
				return sandbox.Errorf(sandbox.CodeOperationFailed, "the template's start command ended with exit code %d", start.Exit.Code)
			}
			sleep(ctx, readyInterval)
		}
		if errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
			return sandbox.Errorf(sandbox.CodeOperationFailed, "the template's ready command did not pass within %s", limit)
		}
		if err = cmp.Or(context.Cause(ctx), err); err != nil {
			return serviceFailure("ready", err)
		}
	}
	return nil
}

func serviceFailure(command string, err error) error {
	for _, known := range []error{guest.ErrNotFound, guest.ErrPermission, guest.ErrUnknownUser} {
		if errors.Is(err, known) {
			return sandbox.Errorf(sandbox.CodeOperationFailed, "could not run the template's %s command: %.300v", command, err)
		}
	}
	return failed("run the template's "+command+" command", err)
}

func (m *machine) succeeds(ctx context.Context, argv []string) (bool, error) {
	output, err := m.client.Run(ctx, guest.ProcessSpec{ID: sandbox.NewID("template-ready-"), Argv: argv}, guest.FromStart)
	if err != nil {
		return false, err
	}
	defer output.Close()
	for err == nil {
		_, err = output.Next()
	}
	if !errors.Is(err, io.EOF) {
		return false, err
	}
	return output.Exit().Code == 0, nil
}
