// Package integration tests the service as its users meet it: over HTTP, with
// real processes and real VMs.
package integration

import (
	"testing"

	"sandbar/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
