package integration

import (
	"strings"
	"testing"
)

const registryPassword = "open-sesame"

// imageCLI runs `sandbar` with registryPassword in its environment.
func (w *workshop) imageCLI(t *testing.T, args ...string) (stdout, stderr string, err error) {
	var out, diagnostics strings.Builder
	cmd := w.CLI(t, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Env, "SANDBAR_REGISTRY_PASSWORD="+registryPassword), &out, &diagnostics
	err = cmd.Run()
	return strings.TrimSpace(out.String()), diagnostics.String(), err
}
