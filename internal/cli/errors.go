package cli

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/spf13/cobra"

	"sandbar/internal/client"
)

// Exit codes of our own, as shells and container runtimes use them.
const (
	exitUsage         = 2
	exitFailed        = 125
	exitNotExecutable = 126
	exitNotFound      = 127
	exitSignalBase    = 128
)

// exitError sets the exit code. With no cause nothing is printed.
type exitError struct {
	code  int
	cause error
}

func (e *exitError) Error() string { return fmt.Sprintf("exit code %d", e.code) }
func (e *exitError) Unwrap() error { return e.cause }

// advisedError carries a sentence that tells the user what to do next.
type advisedError struct {
	error
	advice string
}

func (e advisedError) Unwrap() error { return e.error }

func usageError(cmd *cobra.Command, err error) error {
	return &exitError{exitUsage, advisedError{err, fmt.Sprintf("See '%s --help'.", cmd.CommandPath())}}
}

const setUpAdvice = "Set SANDBAR_URL and SANDBAR_API_KEY. To run Sandbar on this machine, start 'sandbar local' and source the env file that it names."

func connect() (*client.Client, error) {
	c, err := client.FromEnv()
	if err != nil {
		return nil, advisedError{err, setUpAdvice}
	}
	return c, nil
}

func advice(err error) string {
	if advised, ok := errors.AsType[advisedError](err); ok {
		return advised.advice
	}
	switch code, status := client.Code(err), client.Status(err); {
	case errors.Is(err, client.ErrUnreachable):
		return "Check SANDBAR_URL, and that the service is running."
	case code == client.CodeUnauthorized:
		return "Check that SANDBAR_API_KEY is a current key of the service at SANDBAR_URL."
	case code == client.CodeQuotaExceeded:
		return "Delete sandboxes that you no longer need, or ask your operator for a higher quota."
	case code == client.CodeCapacityUnavailable:
		return "No host has room. Try again shortly, or ask your operator for more hosts."
	case status >= http.StatusInternalServerError || status == http.StatusTooManyRequests:
		return "Try again shortly. If this lasts, give your operator the message above."
	case code == "" && status != 0:
		return "Check that SANDBAR_URL is the address of Sandbar's API."
	}
	return ""
}
