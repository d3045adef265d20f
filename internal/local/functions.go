//go:build linux

package local

import (
	"context"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"sandbar/internal/lambdas"
	"sandbar/internal/local/emulator"
	"sandbar/internal/local/gateway"
	"sandbar/internal/local/trigger"
	"sandbar/internal/settings"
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
