package integration

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/creack/pty"

	"sandbar/integration/harness"
)

// cliUser runs the built binary with a home of its own, and none of the stack's variables.
type cliUser struct {
	stack *harness.Stack
	home  string
	env   []string
	stdin []byte
}

func (u cliUser) withEnv(settings ...string) cliUser {
	u.env = slices.Concat(u.env, settings)
	return u
}

func (u cliUser) piping(data string) cliUser {
	u.stdin = []byte(data)
	return u
}

func (u cliUser) command(t *testing.T, args ...string) *exec.Cmd {
	cmd := u.stack.CLI(t, args...)
	cmd.Dir, cmd.Env = u.home, append([]string{"HOME=" + u.home, "TERM=xterm"}, u.env...)
	if u.stdin != nil {
		cmd.Stdin = bytes.NewReader(u.stdin)
	}
	return cmd
}

func (u cliUser) exits(t *testing.T, code int, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, errs strings.Builder
	cmd := u.command(t, args...)
	cmd.Stdout, cmd.Stderr = &out, &errs
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != code {
		t.Fatalf("sandbar %q: %v, want exit code %d\n%.2000s%s", args, err, code, &out, &errs)
	}
	return out.String(), errs.String()
}

// ok returns the trimmed output of a command that succeeds, and says nothing on standard error.
func (u cliUser) ok(t *testing.T, args ...string) string {
	t.Helper()
	stdout, stderr := u.exits(t, 0, args...)
	if stderr != "" {
		t.Errorf("sandbar %q said %q", args, stderr)
	}
	return strings.TrimSpace(stdout)
}

func (u cliUser) prints(t *testing.T, want string, args ...string) {
	t.Helper()
	if got := u.ok(t, args...); got != want {
		t.Errorf("sandbar %q printed %.2000q, want %q", args, got, want)
	}
}

func (u cliUser) mentions(t *testing.T, want string, args ...string) {
	t.Helper()
	if got := u.ok(t, args...); !strings.Contains(got, want) {
		t.Errorf("sandbar %q printed %q, without %q", args, got, want)
	}
}

func (u cliUser) fails(t *testing.T, code int, says string, args ...string) {
	t.Helper()
	if _, stderr := u.exits(t, code, args...); !strings.Contains(stderr, says) {
		t.Errorf("sandbar %q said %q, without %q", args, stderr, says)
	}
}

func cliJSON[T any](t *testing.T, u cliUser, args ...string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(u.ok(t, append([]string{"--json"}, args...)...)), &value); err != nil {
		t.Fatalf("sandbar --json %q: %v", args, err)
	}
	return value
}

func (u cliUser) save(t *testing.T, name, content string, mode os.FileMode) {
	t.Helper()
	name = filepath.Join(u.home, name)
	cliMust(t, os.MkdirAll(filepath.Dir(name), 0o755))
	cliMust(t, os.WriteFile(name, []byte(content), mode))
}

func (u cliUser) holds(t *testing.T, name, want string) {
	t.Helper()
	if got, err := os.ReadFile(filepath.Join(u.home, name)); string(got) != want {
		t.Errorf("%s holds %.100q, %v; want %.100q", name, got, err, want)
	}
}

// start returns a running command, and a reader of its output lines.
func (u cliUser) start(t *testing.T, args ...string) (cmd *exec.Cmd, line func() string) {
	t.Helper()
	cmd = u.command(t, args...)
	stdout, err := cmd.StdoutPipe()
	cliMust(t, err)
	cliMust(t, cmd.Start())
	lines := bufio.NewScanner(stdout)
	return cmd, func() string {
		t.Helper()
		if !lines.Scan() {
			t.Fatalf("sandbar %q printed no more: %v", args, cmd.Wait())
		}
		return lines.Text()
	}
}

func cliMust(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func cliAwaitExit(t *testing.T, cmd *exec.Cmd, code int) {
	t.Helper()
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != code {
		t.Errorf("%q: %v, want exit code %d", cmd.Args[1:], err, code)
	}
}

// cliScreen is the CLI on a real terminal.
type cliScreen struct {
	*exec.Cmd
	keyboard *os.File
	mu       sync.Mutex
	text     strings.Builder
}

func (u cliUser) onTerminal(t *testing.T, args ...string) *cliScreen {
	t.Helper()
	s := &cliScreen{Cmd: u.command(t, args...)}
	var err error
	s.keyboard, err = pty.StartWithSize(s.Cmd, &pty.Winsize{Rows: 30, Cols: 100})
	cliMust(t, err)
	go func() { _, _ = io.Copy(s, s.keyboard) }()
	t.Cleanup(func() {
		if _ = s.keyboard.Close(); t.Failed() {
			t.Logf("the screen: %q", s.shown())
		}
	})
	return s
}

func (s *cliScreen) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(data)
}

func (s *cliScreen) shown() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

// enter types keys, and waits until want is on the screen.
func (s *cliScreen) enter(t *testing.T, keys, want string) {
	t.Helper()
	_, err := s.keyboard.WriteString(keys)
	cliMust(t, err)
	harness.Eventually(t, "the screen shows "+want, func() bool { return strings.Contains(s.shown(), want) })
}
