package agent

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"
)

const (
	hostdUnit     = "sandbar-hostd.service"
	logsUnit      = "sandbar-logs.service"
	templatesUnit = "sandbar-templates.service"
	updateTimer   = "sandbar-update.timer"

	unitDir = "/etc/systemd/system"
	// settleTime is how long a new hostd must stay ready.
	settleTime = 5 * time.Second
)

//go:embed units
var units embed.FS

// Activate restarts hostd as this release, and returns once it holds its lease.
func (a *Agent) Activate(ctx context.Context) error {
	pointer := fmt.Sprintf("AWS_REGION=%s\n%s=%s\n", a.cloud.Region, parameterVariable, os.Getenv(parameterVariable))
	err := errors.Join(
		renameio.Symlink(string(a.dir), string(Current)),
		renameio.WriteFile(Root+"/pointer.env", []byte(pointer), 0o644),
		writeUnits(),
	)
	if err != nil {
		return err
	}
	for _, args := range [][]string{
		{"enable", "--no-reload", hostdUnit, logsUnit, templatesUnit, updateTimer},
		{"mask", "--now", "ssh.service", "ssh.socket"}, // this also reloads the units
		{"start", updateTimer},
		{"restart", logsUnit},
	} {
		if err := systemctl(ctx, args...); err != nil {
			return err
		}
	}
	// The rest of the lease is for putting the last release back, before this
	// host's sandboxes count as lost.
	ctx, cancel := context.WithTimeout(ctx, a.settings.HostLease/3)
	defer cancel()
	if err := systemctl(ctx, "restart", hostdUnit); err != nil {
		return err
	}
	if err := a.awaitHostd(ctx); err != nil {
		return fmt.Errorf("hostd did not come up: %w", err)
	}
	return nil
}

func writeUnits() error {
	files, err := units.ReadDir("units")
	for _, file := range files {
		content, readErr := units.ReadFile("units/" + file.Name())
		err = errors.Join(err, readErr, renameio.WriteFile(filepath.Join(unitDir, file.Name()), content, 0o644))
	}
	return err
}

// awaitHostd fails as soon as the process that systemd has just started ends.
func (a *Agent) awaitHostd(ctx context.Context) error {
	pid, err := run(ctx, "systemctl", "show", "--property=MainPID", "--value", hostdUnit)
	if err != nil {
		return err
	}
	for unreadyAt := time.Now(); ; {
		if _, err := os.Stat("/proc/" + strings.TrimSpace(pid)); err != nil {
			return errors.New("it exited")
		}
		unready := a.probe(ctx)
		if unready != nil {
			unreadyAt = time.Now()
		} else if time.Since(unreadyAt) > settleTime {
			return nil
		}
		select {
		case <-time.After(500 * time.Millisecond):
		case <-ctx.Done():
			return errors.Join(ctx.Err(), unready)
		}
	}
}

func (a *Agent) probe(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+a.settings.Listen+"/readyz", nil)
	if err != nil {
		return err
	}
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("/readyz answered %s", reply.Status)
	}
	return nil
}
