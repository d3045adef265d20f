//go:build slow

package integration

import (
	"testing"
	"time"

	"sandbar/integration/harness"
	"sandbar/internal/awstest/faults"
)

func TestSlowAHalfFetchedStartOutwaitsS3(t *testing.T) {
	// On Firecracker the agent waits too, for longer than this.
	agentTimeout := harness.Scale(10 * time.Second)
	h := startHalfFetched(t, "SANDBAR_AGENT_TIMEOUT="+agentTimeout.String())
	result := h.startReading(t, 0)
	reads := faults.Match{Service: faults.S3, Component: "hostd-*"}
	before := len(h.stack.Faults.Calls(reads))
	restore := h.stack.Faults.Add(faults.Rule{Match: reads, Fault: faults.Outage()})
	defer restore()
	time.Sleep(max(time.Minute, 2*agentTimeout))
	if state, tried := h.State(t), len(h.stack.Faults.Calls(reads))-before; state != "running" || tried == 0 {
		t.Errorf("after the outage the sandbox is %s, and its host has tried %d reads", state, tried)
	}
	restore()
	result()
}
