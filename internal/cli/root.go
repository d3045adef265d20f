// Package cli is the sandbar command. It reaches the service only over HTTP.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"sandbar/client"
)

// NewRoot returns the sandbar command, to which a caller may add others.
func NewRoot() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := group("sandbar", "Run code in isolated Linux microVMs")
	root.SilenceErrors, root.SilenceUsage = true, true
	root.Example = `  sandbar login https://api.example.com
  sandbar run -- python3 -c 'print(6 * 7)'
  sandbar create --name web && sandbar shell web`
	root.SetFlagErrorFunc(flagError)
	root.PersistentFlags().Bool("json", false, "print the result as JSON")
	section := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
		}
		root.AddCommand(commands...)
	}
	section("Sandboxes", newRun(), newCreate(), newList(),
		command("inspect SANDBOX...", "Print sandboxes as JSON", sandboxes.inspect, anySandbox), newRemove())
	section("Inside a sandbox", newExec(), newShell(), newCopy(), newPortForward(), newPort(), newEgress(), newLogs())
	section("Lifecycle", append(lifecycleCommands(), newFork(), newSnapshot())...)
	section("Your organization", newLogin(), newLogout(), newTemplate(), newImage(), newUsage(), newAudit(false))
	root.AddCommand(newAdmin())
	root.AddCommand(newBench())
	root.AddCommand(newMCP())
	root.AddCommand(newSmoke())
	return root
}

// Execute runs root, prints its error if it has one, and returns the exit code.
// The first SIGINT, SIGTERM or SIGHUP cancels the command's context, so that it
// can clean up; a second ends the process.
func Execute(root *cobra.Command) int {
	ctx, stop := cancelOnSignal(cmp.Or(root.Context(), context.Background()))
	defer stop()
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	code := 1
	if exit, ok := errors.AsType[*exitError](err); ok {
		code, err = exit.code, exit.cause
	} else if received, ok := errors.AsType[signalError](context.Cause(ctx)); ok && errors.Is(err, context.Canceled) {
		code = exitSignalBase + int(received.signal)
		if errors.Is(err, client.ErrUnreachable) { // only because we hung up
			err = received
		}
	}
	if err != nil {
		report(cmd, err)
	}
	return code
}

// signalError is the cause of a context that a signal cancelled.
type signalError struct{ signal syscall.Signal }

func (e signalError) Error() string { return fmt.Sprintf("stopped by a signal: %v", e.signal) }
func (e signalError) Unwrap() error { return context.Canceled }

func notifyOfSignals(signals chan<- os.Signal) {
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
}

func cancelOnSignal(parent context.Context) (ctx context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(parent)
	signals := make(chan os.Signal, 1)
	notifyOfSignals(signals)
	go func() {
		defer signal.Stop(signals)
		select {
		case received := <-signals:
			number, _ := received.(syscall.Signal)
			cancel(signalError{number})
		case <-ctx.Done():
		}
	}()
	return ctx, func() { cancel(nil) }
}
