package cli_test

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

// onTerminal starts cmd on a terminal. wait returns all that it showed, once it has exited with code.
func onTerminal(t *testing.T, cmd *exec.Cmd) (keyboard *os.File, wait func(code int) string) {
	t.Helper()
	keyboard, err := pty.Start(cmd)
	must(t, err)
	hung := time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill() })
	t.Cleanup(func() {
		hung.Stop()
		_ = keyboard.Close()
	})
	return keyboard, func(code int) string {
		t.Helper()
		shown, _ := io.ReadAll(keyboard) // it ends with an error when the terminal closes
		if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != code {
			t.Errorf("%q: %v and %q; want %d", cmd.Args[1:], cmd.ProcessState, shown, code)
		}
		return string(shown)
	}
}

func TestATerminalIsNotReadAsAFile(t *testing.T) {
	s := guestWith(t, "directory", nil)
	for _, args := range []string{
		"cp - box:", "cp /dev/stdin box:", "create --policy -", "run --policy - ls", "run --env-file - ls", "admin pool set -",
	} {
		_, wait := onTerminal(t, s.cli(t, args))
		if shown := wait(2); !strings.Contains(shown, "would read from the terminal") {
			t.Errorf("%s showed %q", args, shown)
		}
	}
}

func TestARegistrysPasswordIsAskedForUnseen(t *testing.T) {
	for keys, code := range map[string]int{"sesame\r": 1, "\x03": 130} {
		s, requests := registry(t)
		keyboard, wait := onTerminal(t, s.cli(t, buildWithLogin))
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
			modes, err := unix.IoctlGetTermios(int(keyboard.Fd()), unix.TCGETS)
			if must(t, err); modes.Lflag&unix.ECHO == 0 {
				break
			}
		}
		_, err := keyboard.WriteString(keys)
		must(t, err)
		if shown := wait(code); !strings.Contains(shown, "Registry password for me: ") || strings.Contains(shown, "sesame") {
			t.Errorf("after %q it showed %q", keys, shown)
		}
		if sent := len(requests) > 0 && strings.Contains(<-requests, `"password":"sesame"`); sent != (code == 1) {
			t.Errorf("after %q the password was sent: %v", keys, sent)
		}
	}
}

func TestDockersRunLineGetsATerminal(t *testing.T) {
	for args, tty := range map[string]bool{"run --rm -it base bash": true, "run -i bash": false} {
		requests := make(chan string, 1)
		s := serve(t, routes{"POST /v1/sandboxes/sbx_1/commands": func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			requests <- string(body)
			answer(400, `{"code":"invalid_argument"}`)(w, r)
		}})
		_, wait := onTerminal(t, s.cli(t, args))
		shown := wait(125)
		if len(requests) == 0 {
			t.Fatalf("%s started no command: %q", args, shown)
		}
		if sent := <-requests; strings.Contains(sent, `"pty"`) != tty || strings.Contains(shown, "add --tty") == tty {
			t.Errorf("%s sent %s, and showed %q", args, sent, shown)
		}
	}
}
