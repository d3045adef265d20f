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
)

// NewRoot returns the sandbar command, to which a caller may add others.
func NewRoot() *cobra.Command {
	root := &cobra.Command{
		Use:           "sandbar",
		Short:         "Run code in isolated Linux microVMs",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(usageError)
	root.AddCommand(newRun(), newTemplate())
	return root
}

// Execute runs root, prints its error if it has one, and returns the exit code.
// The first SIGINT, SIGTERM or SIGHUP cancels the command's context, so that it
// can clean up; a second ends the process.
func Execute(root *cobra.Command) int {
	ctx, stop := cancelOnSignal(cmp.Or(root.Context(), context.Background()))
	defer stop()
	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	code := 1
	if exit, ok := errors.AsType[*exitError](err); ok {
		code, err = exit.code, exit.cause
	}
	if err != nil {
		root.PrintErrln("sandbar:", err)
		if next := advice(err); next != "" {
			root.PrintErrln(next)
		}
	}
	return code
}

// signalError is the cause of a context that a signal cancelled.
type signalError struct{ signal syscall.Signal }

func (e signalError) Error() string { return fmt.Sprintf("stopped by a signal: %v", e.signal) }
func (e signalError) Unwrap() error { return context.Canceled }

func cancelOnSignal(parent context.Context) (ctx context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(parent)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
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
