package integration

import (
	"encoding/json"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"sandbar/integration/harness"
	"sandbar/internal/api"
	"sandbar/internal/api/rest"
	"sandbar/internal/sandbox"
)

// TestManagementAPI needs no VM: its sandboxes are too large for its one host.
func TestManagementAPI(t *testing.T) {
	stack := harness.Start(t, harness.Options{Env: []string{"SANDBAR_HOST_VCPU=1", "SANDBAR_CAPACITY_WAIT=2s"}})
	for _, tt := range []struct {
		name string
		run  func(*testing.T, *harness.Stack)
	}{
		{"idempotency", testAPIIdempotency},
		{"bad requests", testAPIBadRequests},
		{"paging", testAPIPaging},
		{"other organizations", testAPIOtherOrganizations},
		{"credentials", testAPICredentials},
		{"request ids", testAPIRequestIDs},
		{"OpenAPI", testAPIDocuments},
		{"operations", testAPIOperations},
		{"settings", testAPISettings},
		{"network policy", testAPINetworkPolicy},
		{"keys", testOperatorKeys},
		{"fleet", testOperatorFleet},
	} {
		t.Run(tt.name, func(t *testing.T) { tt.run(t, stack) })
	}
}

func oversized(fields harness.Object) harness.Object {
	request := harness.Object{"template": "base", "resources": harness.Object{"vcpu": 2}}
	maps.Copy(request, fields)
	return request
}

// createOversized returns the paths of a new sandbox and of its create.
func createOversized(t *testing.T, caller *harness.Caller, fields harness.Object) (box, operation string) {
	t.Helper()
	accepted := caller.Do(t, http.MethodPost, "/v1/sandboxes", oversized(fields)).Expect(t, http.StatusAccepted)
	return "/v1/sandboxes/" + accepted.Text("sandbox_id"), "/v1/operations/" + accepted.Text("operation_id")
}

// wantAPIError checks the whole of the management error shape.
func wantAPIError(t *testing.T, reply *harness.Reply, status int, code, field string) {
	t.Helper()
	_, hasDetails := reply.Value("details").([]any)
	if reply.Status != status || reply.Text("code") != code || reply.Text("message") == "" || !hasDetails ||
		reply.Value("retryable") != false || reply.Header.Get("Retry-After") != "" ||
		reply.Text("request_id") != reply.Header.Get("X-Request-Id") ||
		field != "" && (reply.Text("details.0.key") != "field" || reply.Text("details.0.value") != field) {
		t.Errorf("got %s; want %d %s naming %q", reply, status, code, field)
	}
}

// wantJSONAt compares what path names with JSON text.
func wantJSONAt(t *testing.T, reply *harness.Reply, path, want string) {
	t.Helper()
	if got, _ := json.Marshal(reply.Value(path)); string(got) != want {
		t.Errorf("%s = %s; want %s", path, got, want)
	}
}

func testAPIIdempotency(t *testing.T, stack *harness.Stack) {
	caller, key := stack.NewOrg(t), []string{"Idempotency-Key", "one, two"}
	replies, errs := make([]*harness.Reply, 20), make([]error, 20)
	var group sync.WaitGroup
	for i := range replies {
		origin := []string{caller.URL, caller.DataURL}[i%2]
		request := caller.Request(t, http.MethodPost, origin+"/v1/sandboxes", oversized(nil), key...)
		group.Go(func() { replies[i], errs[i] = harness.Send(request) })
	}
	group.Wait()
	for i, reply := range replies {
		if errs[i] != nil || reply.Status != http.StatusAccepted || string(reply.Body) != string(replies[0].Body) {
			t.Fatalf("create %d = %v, %v; want %s", i, reply, errs[i], replies[0])
		}
	}
	id := replies[0].Text("sandbox_id")
	if listed := caller.Get(t, "/v1/sandboxes"); listed.Text("data.0.id") != id || listed.Value("data.1") != nil {
		t.Fatalf("listed %s; want only %s", listed, id)
	}
	wantAPIError(t, caller.Do(t, http.MethodPost, "/v1/sandboxes", oversized(harness.Object{"name": "x"}), key...), 409, "idempotency_conflict", "")
	if other := stack.NewOrg(t).Do(t, http.MethodPost, "/v1/sandboxes", oversized(nil), key...); other.Expect(t, 202).Text("sandbox_id") == id {
		t.Error("another organization's key replayed this one's create")
	}

	deleted := caller.Do(t, http.MethodDelete, "/v1/sandboxes/"+id, nil, key...).Expect(t, 202)
	wantJSONAt(t, deleted, "operation.result.state", `"deleted"`)
	wantJSONAt(t, caller.Do(t, http.MethodDelete, "/v1/sandboxes/"+id, nil, key...), "operation_id", `"`+deleted.Text("operation_id")+`"`)
	reordered := `{"ignored": 1, "resources": {"vcpu": 2}, "template": "base"}`
	wantJSONAt(t, caller.Do(t, http.MethodPost, "/api/v1/sandboxes", reordered, key...), "sandbox_id", `"`+id+`"`)
	wantAPIError(t, caller.Do(t, http.MethodDelete, "/v1/sandboxes/"+id, nil), 404, "not_found", "")
	wantAPIError(t, caller.Do(t, http.MethodGet, "/v1/sandboxes/"+id, nil), 404, "not_found", "")
}

func testAPIBadRequests(t *testing.T, stack *harness.Stack) {
	caller := stack.NewOrg(t)
	with := func(fields string) string { return `{"template": "base", ` + fields + `}` }
	const stages = `"auto_lifecycle": {"condition_sets": {"access_idle": {"kind": "inactivity", "activity_source": "access"}}, "stages": `
	for _, tt := range []struct {
		body   string
		status int
		field  string
	}{
		{`{"template": `, 400, ""},
		{"{\"template\": \"\xff\"}", 400, ""},
		{strings.Repeat("[", 100_000), 400, ""},
		{with(`"name": "` + strings.Repeat("x", 2<<20) + `"`), 413, ""},
		{`[]`, 422, "body"},
		{`{}`, 422, "template"},
		{`{"template": 7}`, 422, "template"},
		{`{"template": ".."}`, 400, "template"},
		{`{"template": "base@sha256:abc"}`, 400, "template"},
		{`{"snapshot_id": "snap_1"}`, 400, "snapshot_id"},
		{with(`"runtime": "docker"`), 422, "runtime"},
		{with(`"runtime": "gvisor"`), 400, "runtime"},
		{with(`"name": "a\u0000"`), 400, "name"},
		{with(`"env": {"A": 1}`), 422, "env.A"},
		{with(`"env": {"A": "` + strings.Repeat("x", 8193) + `"}`), 400, "env"},
		{with(`"metadata": {"a": 1.5}`), 400, "metadata"},
		{with(`"resources": {"vcpu": 0}`), 400, "resources.vcpu"},
		{with(`"resources": {"vcpu": "2"}`), 422, "resources.vcpu"},
		{with(`"resources": {"vcpu": 1e30}`), 422, "resources.vcpu"},
		{with(`"resources": {"memory_mib": 511}`), 400, "resources.memory_mib"},
		{with(`"idle_timeout": "1.5s"`), 400, "idle_timeout"},
		{with(`"idle_action": "delete"`), 400, "idle_action"},
		{with(`"idle_timeout": "1m", "auto_lifecycle": {}`), 400, "auto_lifecycle"},
		{with(`"max_lifetime": "1h30m"`), 400, "max_lifetime"},
		{with(stages + `[{"condition_set": "access_idle", "action": "pause"}]}`), 422, "auto_lifecycle.stages[0].at"},
		{with(stages + `[{"condition_set": "command_idle", "at": "1m", "action": "pause"}]}`), 400, "auto_lifecycle.stages[0].condition_set"},
		{with(stages + `[{"condition_set": "access_idle", "at": "1m", "action": "none"}, {"condition_set": "access_idle", "at": "60s", "action": "stop"}]}`),
			400, "auto_lifecycle.stages[1].at"},
		{with(`"network_policy": {}`), 400, "egress.default_action"},
		{with(`"egress_profiles": ["nope"]`), 400, "egress_profiles"},
		{with(`"volume_mounts": [{}]`), 400, "volume_mounts"},
	} {
		wantAPIError(t, caller.Do(t, http.MethodPost, "/v1/sandboxes", tt.body), tt.status, "invalid_request", tt.field)
	}
	valid, absent := oversized(nil), "/v1/sandboxes/"+sandbox.NewID(sandbox.SandboxPrefix)
	wantAPIError(t, caller.Do(t, http.MethodPost, "/v1/sandboxes", valid, "Content-Type", "text/plain"), 415, "invalid_request", "")
	for _, key := range []string{"", "é", strings.Repeat("k", 1025)} {
		wantAPIError(t, caller.Do(t, http.MethodPost, "/v1/sandboxes", valid, "Idempotency-Key", key), 400, "invalid_request", "Idempotency-Key")
	}
	wantAPIError(t, caller.Do(t, http.MethodPut, "/v1/sandboxes", valid), 405, "invalid_request", "")
	wantAPIError(t, caller.Do(t, http.MethodGet, "/v1/sandboxes/", nil), 404, "not_found", "")
	wantAPIError(t, caller.Do(t, http.MethodGet, "/v1/sandboxes/sbx_1", nil), 400, "invalid_request", "sandbox_id")
	wantAPIError(t, caller.Do(t, http.MethodPost, absent+":explode", nil), 400, "invalid_request", "action")
	wantAPIError(t, caller.Do(t, http.MethodPost, absent+":fork", `{"count": 21}`), 400, "invalid_request", "count")
	wantAPIError(t, caller.Do(t, http.MethodPatch, absent, `{"resources": {"disk_mib": 9}}`), 400, "invalid_request", "resources.disk_mib")
	wantJSONAt(t, caller.Get(t, "/v1/sandboxes"), "data", "[]")
}

func testAPIPaging(t *testing.T, stack *harness.Stack) {
	caller := stack.NewOrg(t)
	var want, got []string
	for range 5 {
		box, _ := createOversized(t, caller, nil)
		want = append([]string{box}, want...)
	}
	first := caller.Get(t, "/v1/sandboxes?limit=2")
	cursor := first.Text("next_cursor")
	if !regexp.MustCompile(`^pc1_[A-Za-z0-9_-]+\.[A-Za-z0-9_-]+$`).MatchString(cursor) {
		t.Fatalf("cursor = %q", cursor)
	}
	caller.Do(t, http.MethodDelete, want[1], nil).Expect(t, 202) // what the cursor names
	for page := first; ; page = caller.Get(t, "/v1/sandboxes?limit=2&cursor="+page.Text("next_cursor")) {
		var body struct{ Data []struct{ ID string } }
		page.Decode(t, &body)
		for _, each := range body.Data {
			got = append(got, "/v1/sandboxes/"+each.ID)
		}
		if page.Value("next_cursor") == nil {
			break
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("paged %v; want %v", got, want)
	}
	for _, limit := range []string{"0", "4", "65535"} {
		if page := caller.Get(t, "/v1/sandboxes?limit="+limit); page.Value("data.3") == nil || page.Value("next_cursor") != nil {
			t.Errorf("limit %s gave %s; want all four", limit, page)
		}
	}
	for target, field := range map[string]string{
		"/v1/sandboxes?limit=65536": "limit", "/v1/sandboxes?limit=-1": "limit",
		"/v1/sandboxes?cursor=pc1_a.b": "cursor", "/v1/snapshots?cursor=" + cursor: "cursor",
	} {
		wantAPIError(t, caller.Do(t, http.MethodGet, target, nil), 400, "invalid_request", field)
	}
}

func testAPIOtherOrganizations(t *testing.T, stack *harness.Stack) {
	owner, stranger := stack.NewOrg(t), stack.NewOrg(t)
	box, operation := createOversized(t, owner, nil)
	snapshot := owner.Do(t, http.MethodPost, box+":checkpoint", nil).Expect(t, 202).Text("snapshot_id")
	owner.Get(t, "/v1/snapshots/"+snapshot)
	body := `{"metadata": {}, "timeout": "1m", "snapshot_name": "x", "command": ["true"], "snapshot_id": "` + snapshot + `"}`
	for _, request := range []string{
		"GET " + box, "PATCH " + box, "DELETE " + box, "POST " + box + ":suspend", "POST " + box + ":fork", "POST " + box + ":rollback",
		"POST " + box + ":set_timeout", "POST " + box + "/commands", "GET " + box + "/snapshots", "GET " + box + "/network-policy",
		"GET " + box + "/lifecycle-events", "GET " + operation, "GET " + operation + "/events",
		"GET /v1/snapshots/" + snapshot, "DELETE /v1/snapshots/" + snapshot, "POST /v1/sandboxes",
	} {
		method, target, _ := strings.Cut(request, " ")
		wantAPIError(t, stranger.Do(t, method, target, body), 404, "not_found", "")
	}
	wantJSONAt(t, stranger.Get(t, "/v1/sandboxes"), "data", "[]")
	wantJSONAt(t, stranger.Get(t, "/v1/snapshots"), "data", "[]")
}

// testAPICredentials walks the route table, so that it covers new routes too.
func testAPICredentials(t *testing.T, stack *harness.Stack) {
	wildcard := regexp.MustCompile(`\{[^}]*\}`)
	var open []string
	for _, route := range api.Routes(api.Config{}) {
		refusals := map[string]int{"": 401, "e2b_" + strings.Repeat("0", 40): 401, "dpt_" + strings.Repeat("0", 64): 401}
		switch route.Access {
		case rest.Public:
			open = append(open, route.Path)
			stack.WithKey("").Get(t, route.Path)
			continue
		case rest.SessionToken:
			continue
		case rest.Tenant:
			refusals[stack.Admin.Key] = 403
		case rest.Admin:
			refusals[stack.Key] = 403
		}
		for key, status := range refusals {
			if reply := stack.WithKey(key).Do(t, route.Method, wildcard.ReplaceAllString(route.Path, "x"), nil); reply.Status != status {
				t.Errorf("%s %s with the key %.4q = %s; want %d", route.Method, route.Path, key, reply, status)
			}
		}
	}
	if slices.Sort(open); !slices.Equal(open, []string{"/healthz", "/openapi-m1.json", "/openapi.json", "/readyz"}) {
		t.Errorf("open routes = %v", open)
	}
}

func testAPIRequestIDs(t *testing.T, stack *harness.Stack) {
	const fresh = `req_[0-9a-f-]{36}`
	for _, tt := range []struct{ header, value, want string }{
		{"X-Request-Id", "mine:1.a_b-c", `mine:1\.a_b-c`},
		{"X-Correlation-Id", "theirs", "theirs"},
		{"X-Request-Id", "has space", fresh},
		{"X-Request-Id", strings.Repeat("x", 129), fresh},
		{"X-Request-Id", "", fresh},
	} {
		for _, target := range []string{"/v1/templates", "/v1/nothing"} {
			got := stack.Do(t, http.MethodGet, target, nil, tt.header, tt.value).Header.Get("X-Request-Id")
			if !regexp.MustCompile("^" + tt.want + "$").MatchString(got) {
				t.Errorf("%s with %s %.20q has the id %q", target, tt.header, tt.value, got)
			}
		}
	}
}

func testAPIDocuments(t *testing.T, stack *harness.Stack) {
	operations := func(reply *harness.Reply) map[string]string {
		var document struct {
			OpenAPI    string
			Paths      map[string]map[string]struct{ OperationID string }
			Components struct{ Schemas map[string]any }
		}
		if reply.Decode(t, &document); document.OpenAPI != "3.1.0" {
			t.Errorf("openapi = %q", document.OpenAPI)
		}
		for _, ref := range regexp.MustCompile(`"#/components/schemas/([^"]+)"`).FindAllSubmatch(reply.Body, -1) {
			if document.Components.Schemas[string(ref[1])] == nil {
				t.Errorf("schema %s is not in the document", ref[1])
			}
		}
		found := map[string]string{}
		for path, methods := range document.Paths {
			for method, operation := range methods {
				found[operation.OperationID] = method + " " + path
			}
		}
		return found
	}
	const box = " /sandboxes/{sandbox_id}"
	core := map[string]string{
		"createSandbox": "post /sandboxes", "listSandboxes": "get /sandboxes", "getSandbox": "get" + box, "deleteSandbox": "delete" + box,
		"pauseSandbox": "post" + box + ":pause", "suspendSandbox": "post" + box + ":suspend", "wakeSandbox": "post" + box + ":wake",
		"getOperation": "get /operations/{operation_id}", "createCommand": "post" + box + "/commands",
		"streamSessionEvents": "get /sessions/{session_id}/events", "listProcesses": "get" + box + "/processes",
		"getProcess":    "get" + box + "/processes/{process_id}",
		"signalProcess": "post" + box + "/processes/{process_id}:signal", "killProcess": "post" + box + "/processes/{process_id}:kill",
	}
	if got := operations(stack.Get(t, "/openapi-m1.json")); !maps.Equal(got, core) {
		t.Errorf("core operations = %v; want %v", got, core)
	}
	documented := operations(stack.Get(t, "/openapi-full.json"))
	operator := operations(stack.Admin.Get(t, "/admin/api/v1/openapi.json"))
	for _, route := range api.Routes(api.Config{}) {
		if route.Tier != rest.Unlisted && documented[route.ID] == "" && operator[route.ID] == "" {
			t.Errorf("%s %s is in no document", route.Method, route.Path)
		}
	}
}
