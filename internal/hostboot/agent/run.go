package agent

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"syscall"

	"sandbar/internal/build"
	"sandbar/internal/hostsetup"
	"sandbar/internal/snapshot"
	"sandbar/internal/store"
)

// Run prepares the machine and turns this process into hostd.
func (a *Agent) Run(ctx context.Context) error {
	if err := a.prepare(ctx); err != nil {
		return err
	}
	hostd := a.dir.program("hostd")
	return fmt.Errorf("run %s: %w", hostd, syscall.Exec(hostd, []string{hostd}, os.Environ()))
}

// prepare does what a reboot undoes. It may be repeated.
func (a *Agent) prepare(ctx context.Context) (err error) {
	if err := hostsetup.Prepare(ctx); err != nil {
		return err
	}
	devices := a.release.Devices
	if len(devices) == 0 {
		if devices, err = FindDisks("/sys/block"); err != nil {
			return err
		}
	}
	return hostsetup.MountDevices(ctx, devices, hostsetup.Volume{Dir: a.settings.Dir, New: true})
}

// PublishTemplates returns once this release's built-in templates are published,
// by whichever host, or a later deployment has replaced it.
func (a *Agent) PublishTemplates(ctx context.Context) error {
	builtins := build.Builtins{
		Table: store.New(a.cloud, a.settings.Table), Blobs: snapshot.New(a.cloud, a.settings.Bucket), Guestd: a.dir.program("guestd"),
		Progress: lineLogger(func(line string) { slog.Info("built-in templates", "progress", line) }),
	}
	return builtins.PublishForFleet(ctx, build.Turn{Deployed: a.dir.when(deployedStamp), Host: a.instance.ID, Lease: a.settings.HostLease})
}
