//go:build linux

package local

import (
	"context"
	"net/http"
	"os"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"sandbar/internal/lambdas"
	"sandbar/internal/local/emulator"
	"sandbar/internal/local/gateway"
	"sandbar/internal/local/trigger"
	"sandbar/internal/settings"
	"sandbar/internal/telemetry"
)

// reconcilePause is far shorter than AWS's minute, so that tests of recovery are quick.
const reconcilePause = 3 * time.Second

// newFunctions returns the API behind its gateway, and the loops that feed the other Lambdas.
func (s *stack) newFunctions(service settings.Service) (api http.Handler, loops []func(context.Context)) {
	as := func(component string) aws.Config { return emulator.Config(s.endpoint, component) }
	front := trigger.Function{Name: "api", Handler: lambdas.NewAPI(service, as("api")), Timeout: gateway.Timeout}
	dispatcher := trigger.Function{Name: "dispatcher", Handler: lambdas.NewDispatcher(service, as("dispatcher")), Timeout: time.Minute}
	reconciler := trigger.Function{Name: "reconciler", Handler: lambdas.NewReconciler(service, as("reconciler")), Timeout: time.Minute}
	return gateway.New(front), []func(context.Context){
		func(ctx context.Context) { dispatcher.Consume(ctx, as("dispatcher"), service.DispatchQueueURL) },
		func(ctx context.Context) { reconciler.Every(ctx, reconcilePause) },
	}
}

// captureLambdaOutput keeps what CloudWatch would take off the user's terminal:
// the Lambdas' log, and the metrics that they print to standard output. The
// files stay open until the process ends.
func (d *directory) captureLambdaOutput() error {
	log, err := openLog(d.join("lambdas.log"))
	if err != nil {
		return err
	}
	metrics, err := openLog(d.join("metrics.log"))
	if err != nil {
		return err
	}
	os.Stdout = metrics
	return telemetry.Start("sandbar-lambdas", log)
}

func openLog(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}
