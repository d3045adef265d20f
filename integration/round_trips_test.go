//go:build !parts || core

package integration

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"sandbar/integration/harness"
	"sandbar/internal/awstest/faults"
	"sandbar/internal/sandbox"
)

var printCounts = flag.Bool("counts", false, "print the figures of TestRoundTripsInSequence")

// slowed are the calls that should run beside others. Making them long lets that
// show on a busy machine too, and cannot hide a call that is waited for.
var slowed = []faults.Rule{
	{Match: faults.Match{Component: "api", Action: "GetItem"}, Fault: faults.Delay(400 * time.Millisecond)},
	{Match: faults.Match{Component: "api", Action: "Query"}, Fault: faults.Delay(400 * time.Millisecond)},
	{Match: faults.Match{Component: "api", Action: "SendMessage"}, Fault: faults.Delay(1500 * time.Millisecond)},
	{Match: faults.Match{Component: "hostd-*", Body: `"audit#`}, Fault: faults.Delay(time.Second)},
}

// byTheClock says whether a call is made at its own time, whatever is asked.
func byTheClock(call faults.Call) bool {
	kinds := []string{"api-key", "rate"}
	if strings.HasPrefix(call.Component, "hostd-") {
		if call.Action == "HeadObject" { // the cache's purge
			return true
		}
		// Guests read their layers on demand, each as it happens to, and a start's list is written seconds later.
		if strings.Contains(call.Body, "/starts/") || strings.Contains(call.Body, "/builtin/packs/") {
			return true
		}
		kinds = append(kinds, "hosts", "warm-pools", "activity", "templates", "host-sandboxes", "builds-on")
	}
	return call.Component == "reconciler" || call.Action == "ReceiveMessage" || call.Action == "DeleteMessageBatch" || slices.Contains(kinds, subject(call))
}

// callsDuring returns the AWS calls that work caused while it ran, but for those
// refused by an injected conflict.
func callsDuring(stack *harness.Stack, work func()) []faults.Call {
	began := time.Now()
	work()
	ended := time.Now()
	time.Sleep(100 * time.Millisecond) // the proxy notes a call's end after its caller has the reply
	renewingKey := map[string]bool{}
	return slices.DeleteFunc(stack.Faults.Calls(faults.Match{}), func(call faults.Call) bool {
		switch kind := subject(call); {
		case call.Start.Before(began) || call.Start.After(ended):
			return true
		case kind == "api-key":
			renewingKey[call.Component] = true
		case kind == "orgs" && renewingKey[call.Component]:
			renewingKey[call.Component] = false
			return true
		}
		return byTheClock(call) || slices.Contains(call.Faults, "conflict")
	})
}

// awaited leaves out a worker's reads after it has written the sandbox: the
// answer is on its way by then. A waiter who needed the table would read the operation.
func awaited(calls []faults.Call) []faults.Call {
	written := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(calls), func(call faults.Call) bool {
		if call.Component != "api" && call.Action == "TransactWriteItems" && strings.Contains(call.Body, `"sandbox#`) {
			written[call.Component] = true
		}
		return written[call.Component] && call.Action == "GetItem" && (subject(call) == "sandbox" || subject(call) == "orgs")
	})
}

// inSequence returns the longest chain of calls of which none overlaps the next.
// That bounds from above the round trips that the caller waited for.
func inSequence(calls []faults.Call) (chain []string) {
	var last time.Time
	for _, call := range slices.SortedFunc(slices.Values(awaited(calls)), func(a, b faults.Call) int { return a.End.Compare(b.End) }) {
		if call.Start.After(last) && !call.End.IsZero() {
			chain, last = append(chain, strings.TrimSpace(call.Component+" "+call.Action+" "+subject(call))), call.End
		}
	}
	return chain
}

var partitionKind = regexp.MustCompile(`[":]pk":\{"S":"([\w-]+)`)

// subject is the kind of item that a call reads or writes, if it is only one.
func subject(call faults.Call) string {
	if kinds := partitionKind.FindAllStringSubmatch(call.Body, 2); len(kinds) == 1 {
		return kinds[0][1]
	}
	return ""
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
	for _, rule := range slowed {
		defer stack.Faults.Add(rule)()
	}
	table, sizes := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0), map[string]int{}
	fmt.Fprintln(table, "AWS round trips\tIn sequence\tAt most\tCalls\tWrite units\tThe sequence")

	// The targets are for warm caches. A host may not have the template or the route yet, so there are a few tries.
	count := func(row string, most int, work func()) {
		t.Helper()
		var calls []faults.Call
		for range 5 {
			if calls = callsDuring(stack, work); len(inSequence(calls)) <= most {
				break
			}
			t.Logf("%s: %q", row, inSequence(calls))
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
		calls := callsDuring(stack, func() { box.Do(t, step[1], box.Path(step[2]), nil, "Prefer", "wait").Expect(t, http.StatusAccepted) })
		chain := inSequence(calls)
		fmt.Fprintf(table, "%s\t%d\t-\t%d\t%d\t%s\n", step[0], len(chain), len(calls), writeUnits(calls, sizes), strings.Join(chain, ", "))
	}
	_ = table.Flush()
	for _, kind := range slices.Sorted(maps.Keys(sizes)) {
		fmt.Printf("largest item of the kind %s: %d bytes\n", kind, sizes[kind])
	}
}
