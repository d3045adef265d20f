// Command hostboot looks after an EC2 host. The boot script and systemd run it.
//
//	update          run the deployed release, or else the last one that came up
//	stage DIR       install what a release needs
//	activate DIR    restart hostd as that release
//	run             prepare the machine, and become hostd
//	logs            send the journal to CloudWatch Logs
//	templates       publish the built-in templates, unless another host does
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"sandbar/internal/hostboot/agent"
)

var errUsage = errors.New("usage: hostboot update | stage DIR | activate DIR | run | logs | templates")

func main() {
	slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stderr, nil)))
	// SIGUSR1 is meant for the hostd that `run` has not yet become.
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT, syscall.SIGUSR1)
	err := run(ctx, os.Args[1:])
	interrupted := ctx.Err() != nil
	stop()
	switch {
	case err == nil:
		return
	case len(os.Args) != 2 || interrupted:
		// An update that ran this step logs its failure, and being stopped is none.
		fmt.Fprintln(os.Stderr, err)
	default:
		agent.LogFailure(slog.Default(), os.Args[1], err)
	}
	os.Exit(1)
}

func run(ctx context.Context, args []string) error {
	var dir agent.ReleaseDir
	var do func(*agent.Agent, context.Context) error
	switch {
	case len(args) == 1 && args[0] == "update":
		return agent.Update(ctx)
	case len(args) == 2 && args[0] == "stage":
		dir, do = agent.ReleaseDir(args[1]), (*agent.Agent).Stage
	case len(args) == 2 && args[0] == "activate":
		dir, do = agent.ReleaseDir(args[1]), (*agent.Agent).Activate
	case len(args) == 1 && args[0] == "run":
		dir, do = agent.Current, (*agent.Agent).Run
	case len(args) == 1 && args[0] == "logs":
		dir, do = agent.Current, (*agent.Agent).ShipLogs
	case len(args) == 1 && args[0] == "templates":
		dir, do = agent.Good, (*agent.Agent).PublishTemplates
	default:
		return errUsage
	}
	a, err := agent.Open(ctx, dir)
	if err != nil {
		return err
	}
	return do(a, ctx)
}
