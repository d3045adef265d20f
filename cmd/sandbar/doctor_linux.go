package main

import (
	"cmp"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"sandbar/internal/cli"
	"sandbar/internal/hostsetup"
	"sandbar/internal/settings"
)

const defaultHostDir = "/var/lib/sandbar"

func init() { platformCommands = append(platformCommands, newDoctorCommand()) }

func newDoctorCommand() *cobra.Command {
	var host settings.Host
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say what this machine can run, and how to mend what is missing",
		Long: `Say what this machine can run, and how to mend what is missing.

It changes nothing, and fails if the machine cannot run sandboxes on --vmm.`,
		Args: cli.NoArgsOrJSON,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if host.VMM != "auto" && host.VMM != "firecracker" && host.VMM != "qemu" {
				return fmt.Errorf("unknown VMM %q: use firecracker, qemu or auto", host.VMM)
			}
			host.FirecrackerDir = os.Getenv("SANDBAR_FIRECRACKER_DIR")
			report := hostsetup.Doctor(cmd.Context(), host)
			if err := report.Print(cmd.OutOrStdout()); err != nil {
				return err
			}
			if !report.CanRun(host.VMM) {
				return fmt.Errorf("this machine lacks something that --vmm %s needs", host.VMM)
			}
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&host.VMM, "vmm", cmp.Or(os.Getenv("SANDBAR_VMM"), "auto"), "what must be able to run: auto, firecracker or qemu")
	flags.StringVar(&host.Dir, "dir", cmp.Or(os.Getenv("SANDBAR_HOST_DIR"), defaultHostDir), "where the VMs' files will be kept")
	return cmd
}
