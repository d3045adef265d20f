package main

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"sandbar/internal/cli"
	"sandbar/internal/hostsetup"
	"sandbar/internal/vmm/firecracker"
)

func init() { platformCommands = append(platformCommands, newHostSetupCommand()) }

func newHostSetupCommand() *cobra.Command {
	var (
		volume      hostsetup.Volume
		devices     []string
		installOnly bool
	)
	cmd := &cobra.Command{
		Use:   "host-setup",
		Short: "Prepare this machine to run sandboxes on Firecracker",
		Long: `Prepare this machine to run sandboxes on Firecracker. It needs root.

It loads kernel modules, enables cgroup v2 controllers, turns swap and KSM off,
mounts --device, and installs Firecracker ` + hostsetup.FirecrackerVersion + ` and every version pinned before it,
unless SANDBAR_FIRECRACKER_DIR names a folder that holds one.
Run it after every boot; repeating it is harmless.`,
		Args: cli.NoArgsOrJSON,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			if !installOnly {
				if err := hostsetup.Prepare(ctx); err != nil {
					return err
				}
			}
			if len(devices) > 0 {
				if err := hostsetup.MountDevices(ctx, devices, volume); err != nil {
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
	flags.StringArrayVar(&devices, "device", nil, "block device to mount at --dir; formatted as XFS only if it is blank; repeat it to stripe several")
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
	if err := hostsetup.InstallPinned(ctx, hostsetup.InstallRoot); err != nil {
		return firecracker.Release{}, err
	}
	return firecracker.Inspect(hostsetup.FirecrackerDir(""))
}
