package cli

import (
	"context"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// readSecret asks at a terminal, with no echo, and otherwise reads standard input.
func readSecret(cmd *cobra.Command, prompt string) (string, error) {
	read := func() ([]byte, error) { return readUserFile("-") }
	if fd := int(os.Stdin.Fd()); term.IsTerminal(fd) {
		// Ctrl-C would otherwise leave the terminal with no echo.
		state, err := term.GetState(fd)
		if err != nil {
			return "", err
		}
		defer func() {
			_ = term.Restore(fd, state)
			cmd.PrintErrln()
		}()
		cmd.PrintErrf("%s: ", printable(prompt, ""))
		read = func() ([]byte, error) { return term.ReadPassword(fd) }
	}
	var secret []byte
	done := make(chan error, 1)
	go func() {
		var err error
		secret, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return strings.TrimRight(string(secret), "\r\n"), err
	case <-cmd.Context().Done():
		return "", context.Cause(cmd.Context())
	}
}
