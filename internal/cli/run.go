package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"sandbar/internal/client"
)

const (
	// abandonedAfter deletes the sandbox if we are killed before we can. An open
	// stream counts as activity, so this never cuts a command short.
	abandonedAfter = 10 * time.Minute
	createGrace    = 10 * time.Second
	deleteTimeout  = 30 * time.Second
)

type runOptions struct {
	template string
	env      []string
	timeout  time.Duration
}

func newRun() *cobra.Command {
	var opts runOptions
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run a command in a new sandbox, then delete the sandbox",
		Long: `Run a command in a new sandbox, stream its output, and delete the sandbox, also
after Ctrl-C. No shell reads the command, and its standard input is empty.

SANDBAR_URL and SANDBAR_API_KEY say where the service is and who you are.

The exit code is the command's; or 125 if Sandbar failed, 126 if the command
cannot be executed, and 127 if it does not exist.`,
		Example: `  sandbar run -- python3 -c 'print(6 * 7)'
  sandbar run -e NAME=world --timeout 30s -- sh -c 'echo "hello $NAME"'`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, argv []string) error {
			req, err := opts.request(argv)
			if err != nil {
				return usageError(cmd, err)
			}
			// Otherwise "sandbar run ... | head" would end us before the clean-up.
			brokenPipes := make(chan os.Signal, 1)
			signal.Notify(brokenPipes, syscall.SIGPIPE)
			defer signal.Stop(brokenPipes)
			return runExit(cmd.Context(), runInNewSandbox(cmd, opts.template, req))
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false) // flags after the command's name are the command's
	flags.StringVarP(&opts.template, "template", "t", "base", "template of the sandbox")
	flags.StringArrayVarP(&opts.env, "env", "e", nil, "set a variable, as `NAME=VALUE`, or NAME to pass on your own; may be repeated")
	flags.DurationVar(&opts.timeout, "timeout", 0, "kill the command after this long, such as 90s or 5m (default: never)")
	return cmd
}

func (o runOptions) request(argv []string) (client.CommandRequest, error) {
	req := client.CommandRequest{Command: argv, Env: map[string]string{}}
	if len(argv) == 0 {
		return req, errors.New("no command given, as in: sandbar run -- echo hello")
	}
	if o.timeout < 0 {
		return req, fmt.Errorf("--timeout %v is negative", o.timeout)
	}
	if o.timeout > 0 {
		req.Timeout = client.Duration(o.timeout)
	}
	for _, setting := range o.env {
		name, value, ok := strings.Cut(setting, "=")
		if name == "" {
			return req, errors.New("--env needs a name, as in NAME=VALUE")
		}
		if !ok {
			if value, ok = os.LookupEnv(name); !ok {
				return req, fmt.Errorf("--env %s has no =VALUE, and %s is not set here", name, name)
			}
		}
		req.Env[name] = value
	}
	// JSON would silently replace the offending bytes.
	for i, arg := range argv {
		if !utf8.ValidString(arg) {
			return req, fmt.Errorf("argument %d of the command is not UTF-8", i)
		}
	}
	for name, value := range req.Env {
		if !utf8.ValidString(value) {
			return req, fmt.Errorf("the value of --env %s is not UTF-8", name)
		}
	}
	return req, nil
}

func runInNewSandbox(cmd *cobra.Command, template string, req client.CommandRequest) error {
	ctx := cmd.Context()
	c, err := connect()
	if err != nil {
		return err
	}
	accepted, err := beginCreate(ctx, c, template)
	if err == nil {
		defer deleteSandbox(cmd, c, accepted.SandboxID)
		_, err = c.Wait(ctx, accepted)
	}
	if code := client.Code(err); code == client.CodeNotFound || code == client.CodeFailedPrecondition {
		err = advisedError{err, "Check --template; the built-in one is 'base'."}
	}
	if err != nil {
		return fmt.Errorf("create a sandbox from %q: %w", template, err)
	}

	command, err := c.CreateCommand(ctx, accepted.SandboxID, req)
	if err != nil {
		return fmt.Errorf("start the command: %w", err)
	}
	stream := command.Stream(ctx)
	defer stream.Close()
	if err := awaitStart(stream, req.Command[0]); err != nil {
		return err
	}
	exit, err := stream.Copy(interruptible{ctx, cmd.OutOrStdout()}, interruptible{ctx, cmd.ErrOrStderr()})
	if err != nil {
		return err
	}
	if exit.OutputTruncated {
		cmd.PrintErrln("sandbar: some output was lost while the connection was down")
	}
	if exit.Status == "timed_out" {
		cmd.PrintErrf("sandbar: the command was killed after %s; a longer --timeout gives it more\n", req.Timeout)
	}
	if exit.ExitCode != 0 {
		return &exitError{code: exit.ExitCode}
	}
	return nil
}

// beginCreate lets a request in flight outlive ctx for a while: only its answer
// tells us what to delete.
func beginCreate(ctx context.Context, c *client.Client, template string) (client.Accepted, error) {
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(createGrace, cancel) })()
	return c.BeginCreate(lingering, client.CreateRequest{
		Template: template, IdleTimeout: client.Duration(abandonedAfter), IdleAction: "delete",
	})
}

// awaitStart tells a program that cannot start from a failure of the service.
func awaitStart(stream *client.Stream, program string) error {
	for {
		event, err := stream.Next()
		switch code := client.Code(err); {
		case code == client.CodeNotFound:
			const next = "Check that the template has it. For pipes or variables use a shell: sandbar run -- sh -c '...'"
			return &exitError{exitNotFound, advisedError{fmt.Errorf("run %q: %w", program, err), next}}
		case code == client.CodeForbidden:
			return &exitError{exitNotExecutable, advisedError{fmt.Errorf("run %q: %w", program, err), "Check that it is an executable file."}}
		case err != nil || event.Type == client.EventStarted:
			return err
		}
	}
}

// deleteSandbox only warns if it fails, so that the exit code stays the command's.
func deleteSandbox(cmd *cobra.Command, c *client.Client, id string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(cmd.Context()), deleteTimeout)
	defer cancel()
	if err := c.Delete(ctx, id); err != nil && client.Code(err) != client.CodeNotFound {
		cmd.PrintErrf("sandbar: delete %s: %v\nThe service deletes it after %.0f idle minutes.\n", id, err, abandonedAfter.Minutes())
	}
}

// runExit gives the outcome of a run its exit code.
func runExit(ctx context.Context, err error) error {
	if _, decided := errors.AsType[*exitError](err); decided || err == nil {
		return err
	}
	if received, ok := errors.AsType[signalError](context.Cause(ctx)); ok {
		return &exitError{code: exitSignalBase + int(received.signal)}
	}
	if errors.Is(err, syscall.EPIPE) && !errors.Is(err, client.ErrUnreachable) {
		return &exitError{code: exitSignalBase + int(syscall.SIGPIPE)}
	}
	return &exitError{exitFailed, err}
}

// interruptible gives up a write when ctx ends, so that a reader who has
// stopped, such as a pager, cannot hold up the clean-up.
type interruptible struct {
	ctx context.Context
	to  io.Writer
}

func (w interruptible) Write(data []byte) (int, error) {
	written := make(chan error, 1)
	go func(data []byte) {
		_, err := w.to.Write(data)
		written <- err
	}(bytes.Clone(data))
	select {
	case err := <-written:
		if err != nil {
			return 0, err
		}
		return len(data), nil
	case <-w.ctx.Done():
		return 0, w.ctx.Err()
	}
}
