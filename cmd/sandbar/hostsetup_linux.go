package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"sandbar/internal/hostsetup"
	"sandbar/internal/vmm/firecracker"
)

const firecrackerInstallTimeout = 10 * time.Minute

func init() { platformCommands = append(platformCommands, newHostSetupCommand()) }

func newHostSetupCommand() *cobra.Command {
	var (
		volume      hostsetup.Volume
		installOnly bool
	)
	cmd := &cobra.Command{
		Use:   "host-setup",
		Short: "Prepare this machine to run sandboxes on Firecracker",
		Long: `Prepare this machine to run sandboxes on Firecracker. It needs root.

It loads kernel modules, enables cgroup v2 controllers, turns swap and KSM off,
mounts --device, and installs Firecracker ` + hostsetup.FirecrackerVersion + ` unless SANDBAR_FIRECRACKER_DIR
names a folder that holds it. Run it after every boot; repeating it is harmless.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			if !installOnly {
				if err := hostsetup.Prepare(ctx); err != nil {
					return err
				}
			}
			if volume.Device != "" {
				if err := volume.Mount(ctx); err != nil {
					return err
				}
			}
			release, err := ensureFirecracker(ctx)
			if err != nil {
				return err
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "Firecracker %s is at %s\n", release.Version, release.Firecracker)
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&volume.Device, "device", "", "block device to mount at --dir; formatted as XFS only if it is blank")
	flags.StringVar(&volume.Dir, "dir", cmp.Or(os.Getenv("SANDBAR_HOST_DIR"), defaultHostDir), "where to mount --device")
	flags.BoolVar(&volume.New, "new-device", false, "--device has never been written, though it may read as noise, as encrypted EBS does")
	flags.BoolVar(&installOnly, "install-only", false, "install Firecracker and change nothing else")
	cmd.MarkFlagsMutuallyExclusive("install-only", "device")
	return cmd
}

func ensureFirecracker(ctx context.Context) (firecracker.Release, error) {
	if dir := os.Getenv("SANDBAR_FIRECRACKER_DIR"); dir != "" {
		return firecracker.Inspect(dir)
	}
	archive, err := hostsetup.PinnedArchive()
	if err != nil {
		return firecracker.Release{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, firecrackerInstallTimeout)
	defer cancel()
	dir, err := hostsetup.Install(ctx, hostsetup.InstallRoot, archive)
	if err != nil {
		return firecracker.Release{}, err
	}
	return firecracker.Inspect(dir)
}
