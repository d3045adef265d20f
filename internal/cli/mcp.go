package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"sandbar/client"
	"sandbar/internal/mcp"
)

func newMCP() *cobra.Command {
	var (
		options                                mcp.Options
		egress                                 egressOptions
		shape                                  shapeOptions
		suspendAfter, deleteAfter, maxLifetime duration = "10m", "24h", "24h"
	)
	cmd := command("mcp", "Give an AI agent sandboxes, as an MCP server", func(cmd *cobra.Command, c *client.Client, _ []string) (err error) {
		options.SuspendAfter, options.DeleteAfter, options.MaxLifetime = suspendAfter.length(), deleteAfter.length(), maxLifetime.length()
		if !cmd.Flags().Changed("suspend-after") {
			options.SuspendAfter = min(options.SuspendAfter, (options.DeleteAfter / 2).Truncate(time.Second))
		}
		if egress.file == "-" {
			return usageError(cmd, errors.New("--policy needs a file, since standard input is the agent's"))
		}
		if err := checkMCPOptions(options); err != nil {
			return usageError(cmd, err)
		}
		if options.NetworkPolicy, err = egress.policy(cmd); err != nil {
			return err
		}
		options.Resources = shape.request()
		options.EgressProfiles, options.Version = egress.profiles, cmp.Or(cmd.Root().Version, "unknown")
		// If the client dies, its commands must still be ended.
		signal.Ignore(syscall.SIGPIPE)
		return mcp.Serve(cmd.Context(), c, options, os.Stdin, os.Stdout)
	})
	cmd.Long = `Give an AI agent sandboxes, as an MCP server on standard input and output. The
agent's application starts this command.

The flags hold for each sandbox, and no tool changes them. A sandbox has no
network unless they give it one. The agent sees only the sandboxes that were made
in its workspace.`
	cmd.Example = `  sandbar mcp --egress pypi,npm
  sandbar mcp --allow api.example.com --memory 2g --delete-after 7d`
	egress.addFlags(cmd)
	flags := cmd.Flags()
	flags.StringVarP(&options.Template, "template", "t", mcp.InterpreterTemplate, "the `TEMPLATE` to start from if the agent names none")
	flags.StringSliceVar(&options.Images, "images", []string{"docker.io/library"},
		"let the agent start from OCI images in these registries, or `REGISTRY/PATH` prefixes; empty for none")
	shape.addFlags(flags)
	flags.StringVar(&options.Workspace, "workspace", "default", "servers with the same `NAME` share their sandboxes")
	flags.IntVar(&options.MaxSandboxes, "max-sandboxes", 5, "how many sandboxes the workspace may have")
	flags.Var(&suspendAfter, "suspend-after", "suspend it after this long without use; the next use wakes it")
	flags.Var(&deleteAfter, "delete-after", "delete it after this long without use")
	flags.Var(&maxLifetime, "max-lifetime", "delete it once it has run for this long in all")
	completeFlag(cmd, "template", anyTemplate)
	return cmd
}

func (d duration) length() time.Duration {
	const day = 24 * time.Hour
	days, whole := strings.CutSuffix(string(d), "d")
	if !whole {
		length, _ := time.ParseDuration(string(d))
		return length
	}
	count, _ := strconv.ParseUint(days, 10, 16) // Too many days give the most that fit.
	return time.Duration(count) * day
}

// checkMCPOptions refuses at the start what would otherwise fail the agent's every create.
func checkMCPOptions(o mcp.Options) error {
	switch {
	case o.Workspace == "":
		return errors.New("--workspace is empty")
	case o.MaxSandboxes < 1:
		return fmt.Errorf("--max-sandboxes is %d; it must be at least 1", o.MaxSandboxes)
	case o.SuspendAfter < time.Second || o.DeleteAfter <= o.SuspendAfter || o.SuspendAfter%time.Second+o.DeleteAfter%time.Second != 0:
		return fmt.Errorf("--suspend-after (%v) must be at least 1s and --delete-after (%v) longer, both in whole seconds", o.SuspendAfter, o.DeleteAfter)
	}
	return nil
}
