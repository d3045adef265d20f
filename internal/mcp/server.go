// Package mcp offers sandboxes to an agent as tools of the Model Context
// Protocol. It reaches the service only over HTTP.
package mcp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"sandbar/client"
	"sandbar/client/wire"
)

const (
	// maxMessage is far above any argument's own limit, since a longer message ends the session.
	maxMessage     = 64 << 20
	progressEvery  = 5 * time.Second
	cleanUpTimeout = 30 * time.Second
)

// Options are the choices of the person who starts the server. No tool changes them.
type Options struct {
	Version string
	// Workspace names the sandboxes that the agent can see: those made under the same name.
	Workspace string
	// Template is the default of create_sandbox.
	Template string
	// Images are the registries, or prefixes of them, whose images the agent may name. A host asks
	// the registry whatever the network policy says, so any name would be a way to send data out.
	Images    []string
	Resources wire.ResourcesRequest
	// NetworkPolicy denies everything if it is nil. EgressProfiles add to it.
	NetworkPolicy  wire.PolicyDocument
	EgressProfiles []string
	MaxSandboxes   int
	// SuspendAfter and DeleteAfter count from a sandbox's last use.
	SuspendAfter, DeleteAfter time.Duration
	// MaxLifetime deletes a sandbox that has run for this long in all.
	MaxLifetime time.Duration
}

type server struct {
	Options
	client  *client.Client
	network network

	// creating makes counting the sandboxes and adding one a single step.
	creating sync.Mutex
	// made holds the ids that this process made, which a list may not show yet.
	made sync.Map
}

// Serve answers one client until in or ctx ends. It returns once the commands
// that were under way have been ended.
func Serve(ctx context.Context, c *client.Client, options Options, in io.ReadCloser, out io.WriteCloser) error {
	rules, err := newNetwork(options.NetworkPolicy, options.EgressProfiles)
	if err != nil {
		return err
	}
	s := &server{Options: options, client: c, network: rules}
	ctx, cancel := context.WithCancel(ctx)
	var background sync.WaitGroup
	defer background.Wait()
	defer cancel()
	background.Go(func() {
		if err := s.deleteOrphanedCheckpoints(ctx); err != nil && ctx.Err() == nil {
			slog.Warn("cannot delete the checkpoints of expired sandboxes", "error", err)
		}
	})

	protocol := sdk.NewServer(
		&sdk.Implementation{Name: "sandbar", Title: "Sandbar", Version: options.Version},
		&sdk.ServerOptions{Instructions: s.instructions()})
	protocol.AddReceivingMiddleware(supervise(ctx))
	s.addSandboxTools(protocol)
	s.addCommandTool(protocol)
	s.addCodeTool(protocol)
	s.addFileTools(protocol)
	s.addCheckpointTools(protocol)
	err = protocol.Run(ctx, &sdk.IOTransport{Reader: in, Writer: out, MaxLineLength: maxMessage})
	if ctx.Err() != nil || errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (s *server) instructions() string {
	return fmt.Sprintf(`A sandbox is an isolated Linux virtual machine, apart from the user's computer: neither sees the other's files.
Call create_sandbox once, pass its sandbox_id to the other tools, and call delete_sandbox when the work is done.
Take a checkpoint before a risky step; rollback brings back files, processes and variables.
%s
A sandbox that is not used for %s is suspended, and wakes unchanged on its next use. It is deleted after %s without use, or after running for %s in all.`,
		s.network.describe(), spoken(s.SuspendAfter), spoken(s.DeleteAfter), spoken(s.MaxLifetime))
}

// spoken writes 10m0s as 10m.
func spoken(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}

// supervise ends tool calls when the server stops, which the SDK would wait
// for instead, and reports progress, on which clients extend their timeouts.
func supervise(serving context.Context) sdk.Middleware {
	return func(next sdk.MethodHandler) sdk.MethodHandler {
		return func(ctx context.Context, method string, request sdk.Request) (sdk.Result, error) {
			call, ok := request.(*sdk.CallToolRequest)
			if !ok || call.Params == nil {
				return next(ctx, method, request)
			}
			ctx, cancel := context.WithCancel(ctx)
			var reporter sync.WaitGroup
			defer reporter.Wait() // No progress may follow the result.
			defer cancel()
			defer context.AfterFunc(serving, cancel)()
			if token := call.Params.GetProgressToken(); token != nil {
				reporter.Go(func() { reportProgress(ctx, call.Session, token) })
			}
			return next(ctx, method, request)
		}
	}
}

func reportProgress(ctx context.Context, session *sdk.ServerSession, token any) {
	ticks := time.Tick(progressEvery)
	for waited := progressEvery; ; waited += progressEvery {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			// If the client is gone, ctx ends too.
			_ = session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{
				ProgressToken: token, Progress: waited.Seconds(), Message: "working for " + spoken(waited),
			})
		}
	}
}

// effect is what a tool's annotations tell a client that decides whether to ask its user.
type effect struct{ readOnly, destructive, idempotent, openWorld bool }

// addTool adds a tool whose errors tell the agent what to do next.
func addTool[In any](protocol *sdk.Server, name, title string, e effect, description string, handle func(context.Context, In) (*sdk.CallToolResult, error)) {
	tool := &sdk.Tool{Name: name, Title: title, Description: description, Annotations: &sdk.ToolAnnotations{
		Title: title, ReadOnlyHint: e.readOnly, DestructiveHint: &e.destructive, IdempotentHint: e.idempotent, OpenWorldHint: &e.openWorld,
	}}
	sdk.AddTool(protocol, tool, func(ctx context.Context, _ *sdk.CallToolRequest, in In) (*sdk.CallToolResult, any, error) {
		result, err := handle(ctx, in)
		if err != nil {
			// An error may repeat an argument or a guest's words.
			result = textResult("%s", clip(strings.TrimSpace(err.Error()+"\n"+advice(err))))
			result.IsError = true
		}
		return result, nil, nil
	})
}

func advice(err error) string {
	switch code := client.Code(err); {
	case client.IsNotRunning(err):
		return "Use rollback to return it to a checkpoint, or delete it and create another; both give up its present files. " +
			"list_sandboxes says what is saved of it."
	case code == wire.CodeIncompatibleSnapshot:
		return "Its files are safe, but no host can continue its processes. The user can boot it without them: sandbar start --discard-memory SANDBOX_ID"
	case errors.Is(err, client.ErrUnreachable):
		return "Ask the user to check that the Sandbar service is running at the URL that this server was given."
	case code == wire.CodeUnauthorized:
		return "Ask the user for a current API key: run 'sandbar login' or set SANDBAR_API_KEY, then restart this server."
	case code == wire.CodeQuotaExceeded:
		return "Delete sandboxes that you no longer need, or ask the user for a higher quota."
	case code == wire.CodeCapacityUnavailable:
		return "No host has room now. Try again shortly."
	}
	return ""
}

func textResult(format string, args ...any) *sdk.CallToolResult {
	return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: fmt.Sprintf(format, args...)}}}
}

func jsonResult(value any) (*sdk.CallToolResult, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return nil, fmt.Errorf("encode the result: %w", err)
	}
	result := textResult("%s", data)
	result.StructuredContent = json.RawMessage(data)
	return result, nil
}

// cleanUpContext is for work that must be done although the call was cancelled.
func cleanUpContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
}
