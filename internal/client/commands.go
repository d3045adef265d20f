package client

import (
	"context"
	"crypto/rand"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// CommandRequest describes a process. Command is its argv: no shell reads it.
type CommandRequest struct {
	Command []string          `json:"command"`
	Cwd     string            `json:"cwd,omitempty"`
	User    string            `json:"user,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	Timeout string            `json:"timeout,omitempty"` // see Duration
	// Stdin and PTY are for Command.Interact.
	Stdin bool          `json:"stdin,omitempty"`
	PTY   *TerminalSize `json:"pty,omitempty"`
}

// Shell returns the request that has /bin/sh run script.
func Shell(script string) CommandRequest {
	return CommandRequest{Command: []string{"/bin/sh", "-c", script}}
}

// Command is a process that starts when its stream is first read.
type Command struct {
	SessionID string    `json:"session_id"`
	ProcessID string    `json:"process_id"`
	SandboxID string    `json:"sandbox_id"`
	State     string    `json:"state"`
	Attach    Attach    `json:"attach"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at"`

	client   *Client
	terminal bool
	// replay repeats the request that made the command, which yields a new token.
	replay func(context.Context) (Command, error)
}

// Attach is where, and with which token, a session's stream is read.
type Attach struct {
	URL       string    `json:"url"`
	EventsURL string    `json:"events_url"`
	Token     string    `json:"token"`
	ExpiresAt time.Time `json:"expires_at"`
}

// Exit is how a process ended.
type Exit struct {
	ExitCode        int    `json:"exit_code"`
	Status          string `json:"status"` // "exited", "signaled", "timed_out" or "unknown"
	OutputTruncated bool   `json:"output_truncated"`
}

// Result is a process's whole output, and how it ended.
type Result struct {
	Exit
	Stdout, Stderr string
}

// Process is a process that runs, or ended a short while ago.
type Process struct {
	ProcessID  string    `json:"process_id"`
	PID        int       `json:"pid"`
	Command    []string  `json:"command"`
	Cwd        string    `json:"cwd"`
	User       string    `json:"user"`
	Tag        string    `json:"tag"`
	State      string    `json:"state"` // "exited" once the fields below are set
	ExitCode   int       `json:"exit_code"`
	ExitStatus string    `json:"exit_status"`
	Signal     int       `json:"signal"`
	EndedAt    time.Time `json:"ended_at"`
}

// CreateCommand registers a command without starting it.
func (c *Client) CreateCommand(ctx context.Context, sandboxID string, req CommandRequest, opts ...Option) (*Command, error) {
	create := c.commandMaker(sandboxID, req, append([]Option{WithKey(rand.Text())}, opts...)...)
	cmd, err := create(ctx)
	if err != nil {
		return nil, err
	}
	cmd.client, cmd.replay, cmd.terminal = c, create, req.PTY != nil
	return &cmd, nil
}

func (c *Client) commandMaker(sandboxID string, req CommandRequest, opts ...Option) func(context.Context) (Command, error) {
	return func(ctx context.Context) (Command, error) {
		return call[Command](ctx, c, http.MethodPost, SandboxPath(sandboxID)+"/commands", req, opts...)
	}
}

// Run runs a command to its end and copies its output. A nonzero exit code is
// not an error. If ctx ends first, the process goes on.
func (c *Client) Run(ctx context.Context, sandboxID string, req CommandRequest, stdout, stderr io.Writer) (Exit, error) {
	stream, err := c.start(ctx, sandboxID, req)
	if err != nil {
		return Exit{}, err
	}
	defer stream.Close()
	return stream.Copy(stdout, stderr)
}

// Output is Run with the output kept in memory.
func (c *Client) Output(ctx context.Context, sandboxID string, req CommandRequest) (Result, error) {
	var stdout, stderr strings.Builder
	exit, err := c.Run(ctx, sandboxID, req, &stdout, &stderr)
	return Result{Exit: exit, Stdout: stdout.String(), Stderr: stderr.String()}, err
}

// Processes returns a sandbox's running processes.
func (c *Client) Processes(ctx context.Context, sandboxID string) ([]Process, error) {
	return List[Process](ctx, c, SandboxPath(sandboxID)+"/processes")
}

// Process returns one process.
func (c *Client) Process(ctx context.Context, sandboxID, processID string) (Process, error) {
	return call[Process](ctx, c, http.MethodGet, processPath(sandboxID, processID), nil)
}

// Signal sends a signal. The route takes no idempotency key, so a request that
// may have arrived is not repeated.
func (c *Client) Signal(ctx context.Context, sandboxID, processID string, signal int) error {
	body := map[string]int{"signal": signal}
	return c.Do(ctx, http.MethodPost, processPath(sandboxID, processID)+":signal", body, nil, WithKey(""))
}

// KillProcess kills a process and its group.
func (c *Client) KillProcess(ctx context.Context, sandboxID, processID string) error {
	return c.Do(ctx, http.MethodPost, processPath(sandboxID, processID)+":kill", nil, nil)
}

func processPath(sandboxID, processID string) string {
	return SandboxPath(sandboxID) + "/processes/" + url.PathEscape(processID)
}
