//go:build linux

package native_test

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"sandbar/integration/harness"
	"sandbar/internal/api/apitest"
	"sandbar/internal/sandbox"
)

func TestARepeatedKeyDoesTheWorkOnce(t *testing.T) {
	rig := startFull(t, 0)
	caller, key := rig.NewOrg(t), []string{"Idempotency-Key", "one, two"}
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
	apitest.ExpectAPIError(t, caller.Do(t, http.MethodPost, "/v1/sandboxes", oversized(harness.Object{"name": "x"}), key...), 409, "idempotency_conflict", "")
	if other := rig.NewOrg(t).Do(t, http.MethodPost, "/v1/sandboxes", oversized(nil), key...); other.Expect(t, 202).Text("sandbox_id") == id {
		t.Error("another organization's key replayed this one's create")
	}

	deleted := caller.Do(t, http.MethodDelete, "/v1/sandboxes/"+id, nil, key...).Expect(t, 202)
	apitest.ExpectJSON(t, deleted, "operation.result.state", `"deleted"`)
	apitest.ExpectJSON(t, caller.Do(t, http.MethodDelete, "/v1/sandboxes/"+id, nil, key...), "operation_id", `"`+deleted.Text("operation_id")+`"`)
	reordered := `{"ignored": 1, "resources": {"vcpu": 2}, "template": "base"}`
	apitest.ExpectJSON(t, caller.Do(t, http.MethodPost, "/api/v1/sandboxes", reordered, key...), "sandbox_id", `"`+id+`"`)
	apitest.ExpectAPIError(t, caller.Do(t, http.MethodDelete, "/v1/sandboxes/"+id, nil), 404, "not_found", "")
	apitest.ExpectAPIError(t, caller.Do(t, http.MethodGet, "/v1/sandboxes/"+id, nil), 404, "not_found", "")
}

func TestBadRequestsNameTheirFault(t *testing.T) {
	rig := startFull(t, 0)
	caller := rig.NewOrg(t)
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
		apitest.ExpectAPIError(t, caller.Do(t, http.MethodPost, "/v1/sandboxes", tt.body), tt.status, "invalid_request", tt.field)
	}
	valid, absent := oversized(nil), "/v1/sandboxes/"+sandbox.NewID(sandbox.SandboxPrefix)
	apitest.ExpectAPIError(t, caller.Do(t, http.MethodPost, "/v1/sandboxes", valid, "Content-Type", "text/plain"), 415, "invalid_request", "")
	for _, key := range []string{"", "é", strings.Repeat("k", 1025)} {
		apitest.ExpectAPIError(t, caller.Do(t, http.MethodPost, "/v1/sandboxes", valid, "Idempotency-Key", key), 400, "invalid_request", "Idempotency-Key")
	}
	apitest.ExpectAPIError(t, caller.Do(t, http.MethodPut, "/v1/sandboxes", valid), 405, "invalid_request", "")
	apitest.ExpectAPIError(t, caller.Do(t, http.MethodGet, "/v1/sandboxes/", nil), 404, "not_found", "")
	apitest.ExpectAPIError(t, caller.Do(t, http.MethodGet, "/v1/sandboxes/sbx_1", nil), 400, "invalid_request", "sandbox_id")
	apitest.ExpectAPIError(t, caller.Do(t, http.MethodPost, absent+":explode", nil), 400, "invalid_request", "action")
	apitest.ExpectAPIError(t, caller.Do(t, http.MethodPost, absent+":fork", `{"count": 101}`), 400, "invalid_request", "count")
	apitest.ExpectAPIError(t, caller.Do(t, http.MethodPatch, absent, `{"resources": {"disk_mib": 131073}}`), 400, "invalid_request", "resources.disk_mib")
	apitest.ExpectJSON(t, caller.Get(t, "/v1/sandboxes"), "data", "[]")
}

func TestPagingSurvivesTheDeletionOfItsCursor(t *testing.T) {
	rig := startFull(t, 0)
	caller := rig.NewOrg(t)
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
		apitest.ExpectAPIError(t, caller.Do(t, http.MethodGet, target, nil), 400, "invalid_request", field)
	}
}

func TestOnlyAWellFormedRequestIDIsEchoed(t *testing.T) {
	rig := startFull(t, 0)
	const fresh = `req_[0-9a-f-]{36}`
	for _, tt := range []struct{ header, value, want string }{
		{"X-Request-Id", "mine:1.a_b-c", `mine:1\.a_b-c`},
		{"X-Correlation-Id", "theirs", "theirs"},
		{"X-Request-Id", "has space", fresh},
		{"X-Request-Id", strings.Repeat("x", 129), fresh},
		{"X-Request-Id", "", fresh},
	} {
		for _, target := range []string{"/v1/templates", "/v1/nothing"} {
			got := rig.Do(t, http.MethodGet, target, nil, tt.header, tt.value).Header.Get("X-Request-Id")
			if !regexp.MustCompile("^" + tt.want + "$").MatchString(got) {
				t.Errorf("%s with %s %.20q has the id %q", target, tt.header, tt.value, got)
			}
		}
	}
}
