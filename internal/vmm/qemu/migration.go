package qemu

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"
)

// save writes a paused machine's device state to path, or finds it there.
func (m *monitor) save(ctx context.Context, path string) error {
	state, err := m.settle(ctx)
	switch {
	case err != nil:
		return err
	case state == "postmigrate":
		// QEMU will not migrate again until the guest has run, and has no need
		// to: path still holds this very state.
		return m.migrated()
	case state != "paused":
		return fmt.Errorf("it is %s, not paused", state)
	}
	// An earlier snapshot may be a link to the old file.
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	return m.migrate(ctx, "migrate", file)
}

// load reads the device state at path into a machine that awaits it.
func (m *monitor) load(ctx context.Context, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return m.migrate(ctx, "migrate-incoming", file)
}

func (m *monitor) migrate(ctx context.Context, command string, file *os.File) error {
	skipMemory := []map[string]any{{"capability": "x-ignore-shared", "state": true}}
	if err := m.call("migrate-set-capabilities", map[string]any{"capabilities": skipMemory}, nil); err != nil {
		return err
	}
	uri, err := m.sendFile(file)
	if err != nil {
		return err
	}
	if err := m.call(command, map[string]any{"uri": uri}, nil); err != nil {
		return err
	}
	for {
		state, err := m.settle(ctx)
		if err != nil {
			return err
		}
		if state != "inmigrate" {
			return m.migrated()
		}
		if err := waitToPoll(ctx); err != nil {
			return err
		}
	}
}

type migration struct {
	Status string `json:"status"`
	Error  string `json:"error-desc"`
}

// settle waits until no migration is under way, not even one that a killed
// predecessor began, and returns the machine's run state.
func (m *monitor) settle(ctx context.Context) (string, error) {
	for {
		var last migration
		var machine struct{ Status string }
		if err := m.call("query-migrate", nil, &last); err != nil {
			return "", err
		}
		if err := m.call("query-status", nil, &machine); err != nil {
			return "", err
		}
		switch last.Status {
		case "", "completed", "failed", "cancelled":
			if machine.Status != "finish-migrate" {
				return machine.Status, nil
			}
		}
		if err := waitToPoll(ctx); err != nil {
			return "", err
		}
	}
}

// migrated says why the last migration did not complete.
func (m *monitor) migrated() error {
	var last migration
	if err := m.call("query-migrate", nil, &last); err != nil {
		return err
	}
	if last.Status != "completed" {
		return fmt.Errorf("the transfer of its state ended as %q: %s", last.Status, last.Error)
	}
	return nil
}

func waitToPoll(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(2 * time.Millisecond):
		return nil
	}
}
