package integration

import (
	"bufio"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"sandbar/integration/harness"
	"sandbar/internal/local/faults"
)

// onBox runs tests in turn on one sandbox.
func onBox(t *testing.T, box *harness.Sandbox, tests ...boxTest) {
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) { test.run(t, box) })
	}
}

type boxTest struct {
	name string
	run  func(*testing.T, *harness.Sandbox)
}

func TestCommands(t *testing.T) {
	onBox(t, harness.Shared(t).Create(t, harness.Object{"env": harness.Object{"A": "sandbox", "B": "sandbox"}}),
		boxTest{"output is exact", testExactOutput},
		boxTest{"frames are in order", testFrameOrder},
		boxTest{"options", testCommandOptions},
		boxTest{"a command runs once", testCommandRunsOnce},
		boxTest{"create can stream", testCreateStreams},
		boxTest{"bad requests", testBadCommands},
		boxTest{"credentials", testAttachCredentials},
		boxTest{"AWS calls", testCommandAWSCalls},
		boxTest{"processes", testProcesses},
		boxTest{"process trees", testProcessTrees},
		boxTest{"stats", testGuestStats},
		boxTest{"out of memory", testGuestOutOfMemory},
		boxTest{"fork bomb", testGuestForkBomb},
	)
}

func testExactOutput(t *testing.T, box *harness.Sandbox) {
	var forward, backward []byte
	for i := range 256 {
		forward, backward = append(forward, byte(i)), append(backward, byte(255-i))
	}
	got := box.Run(t, "python3", "-c", `
import os, sys, time
for _ in range(300):
    os.write(1, bytes(range(256))); os.write(2, bytes(range(255, -1, -1)))
os.write(1, "€".encode()[:1]); time.sleep(0.1); os.write(1, "€".encode()[1:])
sys.exit(42)`)
	want := harness.Result{
		Stdout: strings.Repeat(string(forward), 300) + "€", Stderr: strings.Repeat(string(backward), 300), ExitCode: 42, Status: "exited",
	}
	if got != want {
		t.Errorf("got %d and %d bytes and exit %d; they differ from what was written", len(got.Stdout), len(got.Stderr), got.ExitCode)
	}
	for range 10 {
		if got := box.Run(t, "sh", "-c", "seq 1 100000; echo end >&2"); len(got.Stdout) != 588_895 || got.Stderr != "end\n" {
			t.Fatalf("seq gave %d bytes and %q", len(got.Stdout), got.Stderr)
		}
	}
}

func testFrameOrder(t *testing.T, box *harness.Sandbox) {
	session := box.Command(t, bashCommand("echo hello"))
	owner, other := guestHosts(t, box)
	for _, host := range []harness.Host{other, owner} {
		reply := getEvents(t, sessionVia(session, host)).Expect(t, http.StatusOK)
		var fields []string
		for line := range strings.Lines(string(reply.Body)) {
			if kind, ok := strings.CutPrefix(line, "event: "); ok {
				fields = append(fields, strings.TrimSpace(kind))
			} else if strings.HasPrefix(line, "id: ") {
				fields = append(fields, "id")
			}
		}
		if want := []string{"attached", "process_started", "id", "stdout", "process_exited", "closed"}; !slices.Equal(fields, want) {
			t.Errorf("frames are %v, want %v; %s", fields, want, reply)
		}
		if got := fmt.Sprint(reply.Header["Content-Type"], reply.Header["Cache-Control"]); got != "[text/event-stream] [no-cache]" {
			t.Errorf("headers are %s", got)
		}
	}
	last, _ := strconv.ParseInt(skipToEvent(t, session.Attach(t, ""), "stdout").ID, 10, 64)
	for id, reason := range map[int64]string{last + 1000: "cursor_out_of_window", 17: "cursor_replay_unavailable"} {
		stream := session.Attach(t, fmt.Sprint(id))
		if resync := skipToEvent(t, stream, "resync_required"); !strings.Contains(resync.JSON, reason) || resync.ID == "" {
			t.Errorf("after id %d: %+v, want %s with an id", id, resync, reason)
		}
		if got := stream.Finish(t); got.Stdout != "hello\n" {
			t.Errorf("after id %d the replay is %+v", id, got)
		}
	}
	expectRefusal(t, getEvents(t, session, "Last-Event-ID", "abc"), 400, "invalid_request", "field=Last-Event-ID")
}

func testCommandOptions(t *testing.T, box *harness.Sandbox) {
	const script = `echo "$(id -un) $PWD $A $B $(wc -c)"`
	if got := box.Sh(t, script); got != "user /home/user sandbox sandbox 0" {
		t.Errorf("defaults: %q", got)
	}
	fields := bashCommand(script)
	fields["user"], fields["cwd"], fields["env"], fields["stdin"] = "root", "/tmp", harness.Object{"B": "a 'b' $c"}, true
	if got := box.Command(t, fields).Attach(t, "").Finish(t); got.Stdout != "root /tmp sandbox a 'b' $c 0\n" {
		t.Errorf("options: %+v", got)
	}
}

func testCommandRunsOnce(t *testing.T, box *harness.Sandbox) {
	request := bashCommand("echo ran >> once; until [ -e go ]; do sleep 0.1; done; cat once")
	create := func(body any) *harness.Reply {
		return box.Do(t, http.MethodPost, box.Path("/commands"), body, "Idempotency-Key", "once "+box.ID)
	}
	first, again := create(request).Expect(t, 201), create(request).Expect(t, 201)
	id := first.Text("session_id")
	if again.Text("session_id") != id || first.Text("attach.events_url") != box.DataURL+"/v1/sessions/"+id+"/events" {
		t.Fatalf("%s\n%s", first, again)
	}
	expectRefusal(t, create(bashCommand("true")), 409, "idempotency_conflict")
	expectRefusal(t, getEvents(t, &harness.Session{Caller: box.WithKey(first.Text("attach.token")), ID: id}), 401, "unauthorized")
	box.Sh(t, "test ! -e once")
	expectRefusal(t, box.Do(t, http.MethodGet, box.Path("/processes/"+id), nil), 404, "not_found")
	expectState := func(want string) {
		t.Helper()
		harness.Eventually(t, "the session is "+want, func() bool { return box.Get(t, box.Path("/sessions/"+id)).Text("state") == want })
	}
	expectState("pending")

	session := &harness.Session{Caller: box.WithKey(again.Text("attach.token")), ID: id}
	stream := session.Attach(t, "")
	expectState("open")
	second := getEvents(t, session)
	if expectRefusal(t, second, 409, "conflict"); second.Value("error.retryable") != true {
		t.Errorf("a second attach is not retryable; %s", second)
	}
	stream.Close()
	expectState("reconnecting")
	box.Sh(t, "touch go")
	for range 2 {
		if got := session.Attach(t, "").Finish(t); got.Stdout != "ran\n" {
			t.Errorf("got %+v", got)
		}
	}
	expectState("closed")

	if revoked := box.Do(t, http.MethodDelete, box.Path("/sessions/"+id), nil).Expect(t, 200); revoked.Text("state") != "revoked" {
		t.Error(revoked)
	}
	expectRefusal(t, getEvents(t, session), 401, "unauthorized")
	expectRefusal(t, create(request), 409, "conflict", "reason=session_ended")
}

func testCreateStreams(t *testing.T, box *harness.Sandbox) {
	_, other := guestHosts(t, box)
	create := func(origin string) *harness.Reply {
		return box.Do(t, http.MethodPost, origin+box.Path("/commands"), bashCommand("printf hi"), "Accept", "text/event-stream").Expect(t, 201)
	}
	if reply := create(other.URL); !strings.HasPrefix(string(reply.Body), "event: command\n") || !strings.Contains(string(reply.Body), `"aGk="`) {
		t.Errorf("on the data plane: %s", reply)
	}
	reply := create(box.URL)
	if !strings.HasPrefix(reply.Text("attach.url"), box.DataURL) {
		t.Errorf("on the API origin: %s", reply)
	}
	refusal := box.WithKey(reply.Text("attach.token")).Do(t, http.MethodGet, "/v1/sessions/"+reply.Text("session_id")+"/events", nil)
	expectRefusal(t, refusal, 400, "invalid_request", "data_plane_url="+box.DataURL)
}

func testBadCommands(t *testing.T, box *harness.Sandbox) {
	for _, tt := range []struct {
		field  string
		value  any
		status int
	}{
		{"command", []string{}, 400},
		{"command", "ls", 422},
		{"command", []string{"a\x00b"}, 400},
		{"command", []string{"echo", strings.Repeat("x", 256<<10)}, 400},
		{"command", slices.Repeat([]string{"x"}, 4097), 400},
		{"cwd", strings.Repeat("x", 4097), 400},
		{"user", strings.Repeat("x", 65), 400},
		{"env", harness.Object{"1A": "x"}, 400},
		{"timeout", "500ms", 400},
		{"pty", harness.Object{"cols": 0, "rows": 1}, 400},
	} {
		request := harness.Object{"command": []string{"true"}}
		request[tt.field] = tt.value
		expectRefusal(t, box.Do(t, http.MethodPost, box.Path("/commands"), request), tt.status, "invalid_request", "field="+tt.field)
	}
	for _, tt := range []struct {
		request harness.Object
		status  int
		code    string
	}{
		{harness.Object{"command": []string{"no-such-program"}}, 404, "not_found"},
		{harness.Object{"command": []string{"true"}, "cwd": "/nowhere"}, 404, "not_found"},
		{harness.Object{"command": []string{"/etc/passwd"}}, 403, "forbidden"},
		{harness.Object{"command": []string{"true"}, "user": "nobody-here"}, 400, "invalid_request"},
		{harness.Object{"command": []string{"true"}, "pty": harness.Object{"cols": 80, "rows": 24}}, 400, "invalid_request"},
	} {
		reply := getEvents(t, box.Command(t, tt.request))
		if expectRefusal(t, reply, tt.status, tt.code); reply.Value("error.retryable") != false {
			t.Errorf("retryable: %s", reply)
		}
	}
}

func testAttachCredentials(t *testing.T, box *harness.Sandbox) {
	session, another := box.Command(t, bashCommand("touch stolen")), box.Command(t, bashCommand("true"))
	for _, token := range []string{"", box.Key, another.Key, "dpt_" + strings.Repeat("0", 64)} {
		expectRefusal(t, getEvents(t, &harness.Session{Caller: box.WithKey(token), ID: session.ID}), 401, "unauthorized")
	}
	events := box.DataURL + "/v1/sessions/" + session.ID + "/events"
	expectRefusal(t, session.Do(t, http.MethodGet, events+"?token="+session.Key, nil), 400, "invalid_request")
	expectRefusal(t, session.Do(t, http.MethodGet, box.Path("/processes"), nil), 401, "unauthorized")
	expectRefusal(t, box.Do(t, http.MethodPost, box.DataURL+"/internal/v1/relay", []byte{0xa0}), 401, "unauthorized")
	stranger := harness.Shared(t).NewOrg(t)
	owner, other := guestHosts(t, box)
	for _, origin := range []string{box.URL, owner.URL, other.URL} {
		expectRefusal(t, stranger.Do(t, http.MethodPost, origin+box.Path("/commands"), bashCommand("true")), 404, "not_found")
		for _, path := range []string{"/processes", "/sessions", "/sessions/" + session.ID, "/ports", "/stats", "/console", "/files/content?path=/etc/hosts"} {
			expectRefusal(t, stranger.Do(t, http.MethodGet, origin+box.Path(path), nil), 404, "not_found")
		}
	}
	box.Sh(t, "test ! -e stolen")
}

func testCommandAWSCalls(t *testing.T, box *harness.Sandbox) {
	stack := harness.Shared(t)
	_, other := guestHosts(t, box)
	box.Get(t, other.URL+box.Path("/processes"))
	began := time.Now()
	created := box.Do(t, http.MethodPost, other.URL+box.Path("/commands"), bashCommand("true")).Expect(t, 201)
	session := &harness.Session{Caller: box.WithKey(created.Text("attach.token")).Via(other), ID: created.Text("session_id")}
	session.Attach(t, "").Finish(t)
	var actions []string
	for _, call := range stack.Faults.Calls(faults.Match{}) {
		// The owner reads the sandbox's record at times of its own.
		ours := strings.Contains(call.Body, session.ID) || call.Component == other.Component && strings.Contains(call.Body, box.ID)
		if ours && call.Start.After(began) && call.Status == http.StatusOK {
			actions = append(actions, call.Action)
		}
		if strings.Contains(call.Body, session.Key) {
			t.Error("the attach token was sent to AWS")
		}
	}
	if want := []string{"TransactWriteItems", "GetItem"}; !slices.Equal(actions, want) {
		t.Errorf("a command through the wrong host cost %v, want %v", actions, want)
	}
}

func testProcesses(t *testing.T, box *harness.Sandbox) {
	session := box.Command(t, bashCommand(`trap 'echo got; exit 7' USR1; echo $$; while :; do sleep 0.1; done 2>/dev/null`))
	stream := session.Attach(t, "")
	pid := strings.TrimSpace(string(skipToEvent(t, stream, "stdout").Data))
	path := box.Path("/processes/" + session.ID)
	if list := box.Get(t, box.Path("/processes")); list.Text("data.0.process_id") != session.ID || fmt.Sprint(list.Value("data.0.pid")) != pid {
		t.Errorf("want pid %s; %s", pid, list)
	}
	expectRefusal(t, box.Do(t, http.MethodPost, path+":signal", harness.Object{"signal": 65}), 400, "invalid_request", "field=signal")
	expectRefusal(t, box.Do(t, http.MethodPost, box.Path("/processes/unknown:kill"), nil), 404, "not_found")
	box.Do(t, http.MethodPost, path+":signal", harness.Object{"signal": 10}).Expect(t, 200)
	if got := stream.Finish(t); got.Stdout != "got\n" || got.ExitCode != 7 {
		t.Errorf("after the signal: %+v", got)
	}
	if got := box.Get(t, path); got.Text("state") != "exited" || got.Value("exit_code") != 7.0 {
		t.Error(got)
	}
	if list := box.Get(t, box.Path("/processes")); list.Value("data.0") != nil {
		t.Errorf("an exited process is listed; %s", list)
	}
	first := box.Get(t, box.Path("/sessions?kind=process&limit=2"))
	next := box.Get(t, box.Path("/sessions?kind=process&limit=2&cursor="+first.Text("next_cursor")))
	if first.Text("data.1.id") == "" || next.Text("data.0.id") <= first.Text("data.1.id") {
		t.Errorf("sessions do not page: %s\n%s", first, next)
	}
}

func testProcessTrees(t *testing.T, box *harness.Sandbox) {
	const tree = "sleep 301 & setsid sleep 302 & (sleep 303 &); echo up; wait"
	expectNone := func(pattern string) {
		t.Helper()
		harness.Eventually(t, "no process is "+pattern, func() bool {
			return !strings.Contains(box.Sh(t, "ps -eo stat=,args="), pattern)
		})
	}
	session := box.Command(t, bashCommand(tree))
	stream := session.Attach(t, "")
	skipToEvent(t, stream, "stdout")
	box.Do(t, http.MethodPost, box.Path("/processes/"+session.ID+":kill"), nil).Expect(t, 200)
	if got := stream.Finish(t); got.Status != "signaled" || got.ExitCode != 137 {
		t.Errorf("after a kill: %+v", got)
	}
	expectNone("sleep 30")

	timed := bashCommand(tree)
	timed["timeout"] = "1s"
	if got := box.Command(t, timed).Attach(t, "").Finish(t); got.Status != "timed_out" {
		t.Errorf("after a timeout: %+v", got)
	}
	expectNone("sleep 30")

	got := box.Run(t, "bash", "-c", "sleep 304 & echo $!; exit 3")
	if got.ExitCode != 3 {
		t.Errorf("with a child left behind: %+v", got)
	}
	box.Sh(t, "kill "+got.Stdout)
	expectNone("sleep")
	expectNone("defunct")
}

func testGuestStats(t *testing.T, box *harness.Sandbox) {
	stats := box.Get(t, box.Path("/stats"))
	used, _ := stats.Value("memory_current").(float64)
	if stats.Value("memory_max") != float64(512<<20) || used <= 0 || used >= 512<<20 || stats.Text("cpu_max") != "100000 100000" {
		t.Error(stats)
	}
	response, err := http.DefaultClient.Do(box.Request(t, http.MethodGet, box.DataURL+box.Path("/metrics-stream"), nil))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	for lines, samples := bufio.NewScanner(response.Body), 0; samples < 2; {
		if !lines.Scan() {
			t.Fatalf("the metrics ended after %d samples: %v", samples, lines.Err())
		}
		if strings.Contains(lines.Text(), `"memory_current"`) {
			samples++
		}
	}
	box.Sh(t, "echo '<0>from the guest' | sudo tee /dev/kmsg")
	harness.Eventually(t, "the console shows a kernel message", func() bool {
		return strings.Contains(string(box.Get(t, box.Path("/console")).Body), "from the guest")
	})
	if refusals := box.Get(t, box.Path("/egress-refusals")); refusals.Value("refusals") == nil {
		t.Error(refusals)
	}
}

func testGuestOutOfMemory(t *testing.T, box *harness.Sandbox) {
	bystander := box.Command(t, bashCommand("until [ -s alongside ] && [ -e over ]; do sleep 0.5; done; cat alongside")).Attach(t, "")
	hog := box.Command(t, harness.Object{"command": []string{"tail", "/dev/zero"}}).Attach(t, "")
	box.Do(t, http.MethodPost, box.DataURL+box.Path("/files:write"), harness.Object{"path": "alongside", "data_base64": []byte("kept")}).Expect(t, 200)
	if got := hog.Finish(t); got.ExitCode == 0 {
		t.Errorf("tail ended with %+v", got)
	}
	box.Sh(t, "touch over")
	if got := bystander.Finish(t); got.Stdout != "kept" {
		t.Errorf("the other command ended with %+v", got)
	}
}

func testGuestForkBomb(t *testing.T, box *harness.Sandbox) {
	// Each child sleeps, so that the bomb meets its limit without starving the test of CPU.
	session := box.Command(t, harness.Object{"command": []string{"perl", "-e", `
$| = 1;
while (1) {
    my $child = fork;
    if (!defined $child) { print "full\n" unless $said++ }
    elsif (!$child) { sleep 600; exit }
}`}})
	stream := session.Attach(t, "")
	for event := (harness.Event{}); event.Type != "stdout" && event.Type != "process_exited"; {
		var err error
		if event, err = stream.Next(); err != nil {
			t.Fatal(err)
		}
	}
	stream.Close()
	box.Do(t, http.MethodPost, box.DataURL+box.Path("/processes/"+session.ID+":kill"), nil).Expect(t, 200)
	harness.Eventually(t, "the bomb is gone", func() bool {
		pids, _ := box.Get(t, box.DataURL+box.Path("/stats")).Value("pids_current").(float64)
		return pids < 10
	})
	if got := box.Sh(t, "echo alive"); got != "alive" {
		t.Errorf("afterwards a command printed %q", got)
	}
}
