package main

import (
	"io"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"sandbar/internal/cli"
)

func TestWrongUsageExitsWith2(t *testing.T) {
	for args, want := range map[string]int{
		"bootstrap now": 2, "doctor now": 2, "local now": 2, "host-setup now": 2,
		"doctor --json": 2, "local --json": 2, "host-setup --json": 2,
		"bootstrap --json": 0, "doctor": 0,
	} {
		root := cli.NewRoot()
		for _, cmd := range []*cobra.Command{newBootstrapCommand(), newDoctorCommand(), newLocalCommand(), newHostSetupCommand()} {
			cmd.RunE = func(*cobra.Command, []string) error { return nil } // their work would change this machine
			root.AddCommand(cmd)
		}
		root.SetArgs(strings.Fields(args))
		root.SetErr(io.Discard)
		if got := cli.Execute(root); got != want {
			t.Errorf("sandbar %s exits with %d, want %d", args, got, want)
		}
	}
}
