package cli

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"sandbar/internal/smoke"
)

func newSmoke() *cobra.Command {
	var wait time.Duration
	cmd := &cobra.Command{
		Use:   "smoke",
		Short: "Check a live deployment end to end",
		Long: `Check a live deployment end to end, over HTTP alone: both origins, a create, a
stream, files, a port by host name, an egress refusal, suspend and wake, a fork
and E2B's dialect. It prints a line for each step, and for a failure what to look at.

It makes three sandboxes and deletes them. One port is public for a moment.`,
		Example: "  sandbar smoke --wait 0",
		Args:    NoArgsOrJSON,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if wait < 0 {
				return usageError(cmd, fmt.Errorf("--wait is %s; it must not be negative", wait))
			}
			api, err := connect()
			if err != nil {
				return err
			}
			return smoke.Run(cmd.Context(), api, wait, cmd.OutOrStdout())
		},
	}
	cmd.Flags().DurationVar(&wait, "wait", 45*time.Minute, "how long to wait for the first host and its templates")
	return cmd
}
