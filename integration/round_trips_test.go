package integration

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"sandbar/integration/harness"
	"sandbar/internal/local/faults"
	"sandbar/internal/sandbox"
)

var printCounts = flag.Bool("counts", false, "print the figures of TestRoundTripsInSequence")

// tripLength is added to every AWS call, so that calls which run side by side are seen to overlap.
const tripLength = 150 * time.Millisecond

// unrelated are the calls that go by the clock and not by the request: long
// polls, leases, pools, activity reports, shared rate limits and the reconciler.
var unrelated = []faults.Match{
	{Action: "ReceiveMessage"}, {Action: "DeleteMessageBatch"}, {Component: "reconciler"},
	{Component: "hostd-*", Body: `"hosts#`}, {Body: `"warm-pools"`}, {Body: `"activity#`}, {Body: `"rate#`},
}

// callsDuring returns the AWS calls that began while work ran, but for those refused by an injected conflict.
func callsDuring(stack *harness.Stack, work func()) []faults.Call {
	time.Sleep(3 * tripLength) // what the work before left in the background
	began := time.Now()
	work()
	ended, skipped := time.Now(), map[time.Time]bool{}
	time.Sleep(2 * tripLength)
	for _, match := range unrelated {
		for _, call := range stack.Faults.Calls(match) {
			skipped[call.Start] = true
		}
	}
	return slices.DeleteFunc(stack.Faults.Calls(faults.Match{}), func(call faults.Call) bool {
		return call.Start.Before(began) || call.Start.After(ended) || skipped[call.Start] || slices.Contains(call.Faults, "conflict")
	})
}

// inSequence returns the longest chain of calls of which none overlaps the next.
// That bounds from above the round trips that the caller waited for.
func inSequence(calls []faults.Call) (chain []string) {
	var last time.Time
	for _, call := range slices.SortedFunc(slices.Values(calls), func(a, b faults.Call) int { return a.End.Compare(b.End) }) {
		if call.Start.After(last) && !call.End.IsZero() {
			chain, last = append(chain, call.Component+" "+call.Action), call.End
		}
	}
	return chain
}

// writeUnits is what DynamoDB would charge for the calls' writes to the table,
// and sizes the largest item of each kind, in bytes.
func writeUnits(calls []faults.Call, sizes map[string]int) (units int) {
	type write struct{ Item map[string]map[string]string }
	for _, call := range calls {
		var request struct {
			write
			TransactItems []map[string]write
		}
		_ = json.Unmarshal([]byte(call.Body), &request)
		charge := func(each write, times int) {
			size := 0
			for name, typed := range each.Item {
				size += len(name) + len(typed["S"]) + len(typed["N"]) + len(typed["B"])*3/4
			}
			units += times * max(1, (size+1023)/1024)
			if kind, _, _ := strings.Cut(each.Item["pk"]["S"], "#"); kind != "" {
				sizes[kind] = max(sizes[kind], size)
			}
		}
		if call.Action == "PutItem" {
			charge(request.write, 1)
		}
		for _, step := range request.TransactItems {
			for _, each := range step {
				charge(each, 2)
			}
		}
	}
	return units
}

func TestRoundTripsInSequence(t *testing.T) {
	stack := bootedStack(t)
	owner := stack.NewOrg(t)
	defer stack.Faults.Add(faults.Rule{Fault: faults.Delay(tripLength)})()
	table, sizes := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0), map[string]int{}
	fmt.Fprintln(table, "AWS round trips\tIn sequence\tAt most\tCalls\tWrite units\tThe sequence")

	// The targets are for warm caches. Those expire by the clock, so the best of a few tries counts.
	count := func(row string, most int, work func()) {
		t.Helper()
		var calls []faults.Call
		for range 6 {
			for _, origin := range []string{owner.URL, stack.Host(0).URL, stack.Host(1).URL} {
				owner.Get(t, origin+"/v1/usage")
			}
			if calls = callsDuring(stack, work); len(inSequence(calls)) <= most {
				break
			}
		}
		chain := inSequence(calls)
		if len(chain) > most {
			t.Errorf("%s took %d round trips in sequence; want at most %d: %q", row, len(chain), most, chain)
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%s\n", row, len(chain), most, len(calls), writeUnits(calls, sizes), strings.Join(chain, ", "))
	}

	var box *harness.Sandbox
	var token string
	count("native create to ready", 6, func() {
		reply := owner.Do(t, http.MethodPost, "/v1/sandboxes", harness.Object{"template": "base"}, "Prefer", "wait")
		if box = owner.Own(t, reply.Expect(t, http.StatusAccepted).Text("sandbox_id")); reply.Text("operation.state") != "succeeded" {
			owner.Succeed(t, reply)
		}
	})
	count("native command", 2, func() {
		created := box.Do(t, http.MethodPost, box.DataURL+box.Path("/commands"), harness.Object{"command": []string{"true"}}).Expect(t, http.StatusCreated)
		session := &harness.Session{Caller: box.WithKey(created.Text("attach.token")), ID: created.Text("session_id")}
		session.Attach(t, "").Finish(t)
	})
	count("E2B create to ready", 6, func() {
		created := owner.Do(t, http.MethodPost, "/v2/sandboxes", harness.Object{"templateID": "base", "timeout": 1800}).Expect(t, http.StatusCreated)
		id, _ := sandbox.LongID(created.Text("sandboxID"))
		box, token = owner.Own(t, id), created.Text("envdAccessToken")
	})
	count("E2B command", 0, func() {
		start := `{"process": {"cmd": "echo", "args": ["hi"]}}`
		reply := box.Do(t, http.MethodPost, box.DataURL+"/process.Process/Start", append([]byte{0, 0, 0, 0, byte(len(start))}, start...),
			"Content-Type", "application/connect+json", "E2b-Sandbox-Id", box.ID, "X-Access-Token", token)
		if !strings.Contains(string(reply.Body), `"stdout":"aGkK"`) {
			t.Fatal(reply)
		}
	})
	if !*printCounts {
		return
	}
	for _, step := range [][3]string{{"suspend", http.MethodPost, ":suspend"}, {"wake", http.MethodPost, ":wake"}, {"delete", http.MethodDelete, ""}} {
		owner.Get(t, "/v1/usage")
		calls := callsDuring(stack, func() { box.Do(t, step[1], box.Path(step[2]), nil, "Prefer", "wait").Expect(t, http.StatusAccepted) })
		chain := inSequence(calls)
		fmt.Fprintf(table, "%s\t%d\t-\t%d\t%d\t%s\n", step[0], len(chain), len(calls), writeUnits(calls, sizes), strings.Join(chain, ", "))
	}
	_ = table.Flush()
	for _, kind := range slices.Sorted(maps.Keys(sizes)) {
		fmt.Printf("largest item of the kind %s: %d bytes\n", kind, sizes[kind])
	}
}
