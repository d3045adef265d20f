package agent

import (
	"context"
	"slices"
	"strings"

	"sandbar/internal/build"
	"sandbar/internal/hostsetup"
)

// packages are Debian's, for the volume, guests' disks and the built-in templates.
var packages = []string{
	"ca-certificates", "debian-archive-keyring", "e2fsprogs", "erofs-utils", "kmod", "mdadm", "mmdebstrap", "xfsprogs", "xz-utils",
}

// Stage installs what the release needs and checks that it can run here. It
// does not disturb the hostd that is running.
func (a *Agent) Stage(ctx context.Context) error {
	if _, err := build.SelectedBuiltins(); err != nil {
		return err
	}
	if err := installPackages(ctx); err != nil {
		return err
	}
	if a.settings.VMM != "qemu" && a.settings.FirecrackerDir == "" {
		if err := hostsetup.InstallPinned(ctx, hostsetup.InstallRoot); err != nil {
			return err
		}
	}
	if err := a.prepare(ctx); err != nil {
		return err
	}
	_, err := hostsetup.Driver(a.settings)
	return err
}

func installPackages(ctx context.Context) error {
	// It fails for a package that it has never heard of.
	states, err := run(ctx, "dpkg-query", append([]string{"--show", "--showformat", "${db:Status-Status}\n"}, packages...)...)
	if err == nil && !slices.ContainsFunc(strings.Fields(states), func(state string) bool { return state != "installed" }) {
		return nil
	}
	if _, err := run(ctx, "apt-get", "update"); err != nil {
		return err
	}
	_, err = run(ctx, "apt-get", append([]string{"install", "--yes", "--no-install-recommends", "-o", "DPkg::Lock::Timeout=300"}, packages...)...)
	return err
}
