package integration

import (
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sandbar/integration/harness"
	"sandbar/internal/secrets"
)

func eventNames(stream []byte) (names []string) {
	for _, match := range regexp.MustCompile(`(?m)^event: operation\.(.*)$`).FindAllSubmatch(stream, -1) {
		names = append(names, string(match[1]))
	}
	return names
}

func testAPIOperations(t *testing.T, stack *harness.Stack) {
	caller := stack.NewOrg(t)
	unknown := caller.Do(t, http.MethodPost, "/v1/sandboxes", `{"template": "nope"}`).Expect(t, 202)
	wantJSONAt(t, unknown, "operation.terminal_error_code", `"not_found"`)

	full := caller.Do(t, http.MethodPost, "/v1/sandboxes", oversized(nil), "Prefer", "wait").Expect(t, 202)
	wantJSONAt(t, full, "operation.terminal_error.kind", `"capacity_unavailable"`)
	wantJSONAt(t, full, "operation.kind", `"create_sandbox"`)
	box, events := "/v1/sandboxes/"+full.Text("sandbox_id"), "/v1/operations/"+full.Text("operation_id")+"/events"
	wantJSONAt(t, caller.Get(t, box), "failure_code", `"capacity_unavailable"`)
	wantJSONAt(t, caller.Get(t, events), "data.1.event_type", `"operation.failed"`)
	resumed := caller.Do(t, http.MethodGet, events, nil, "Accept", "text/event-stream", "Last-Event-ID", "1").Expect(t, 200)
	if !strings.HasPrefix(string(resumed.Body), "id: 2\nevent: operation.failed\n") {
		t.Errorf("resumed stream = %q", resumed.Body)
	}

	stream, err := http.DefaultClient.Do(caller.Request(t, http.MethodGet, caller.DataURL+box+"/lifecycle-events", nil))
	if err != nil {
		t.Fatal(err)
	}
	defer stream.Body.Close()
	wantJSONAt(t, caller.Do(t, http.MethodPost, box+":pause", nil).Expect(t, 202), "operation.terminal_error_code", `"conflict"`)
	caller.Do(t, http.MethodDelete, box, nil).Expect(t, 202)
	text, err := io.ReadAll(stream.Body)
	if got := eventNames(text); err != nil || !slices.Equal(got, []string{"created", "failed", "created", "completed"}) {
		t.Errorf("lifecycle events = %v, %v", got, err)
	}
}

func testAPISettings(t *testing.T, stack *harness.Stack) {
	caller := stack.NewOrg(t)
	const large = `"n":9007199254740993`
	body := "\uFEFF{\r\n" + `"template": "base", "resources": {"vcpu": 2}, "env": {"TOKEN": "hush"}, "idle_timeout": "1.5m", "metadata": {` + large + "}}\r\n"
	box := "/v1/sandboxes/" + caller.Do(t, http.MethodPost, "/v1/sandboxes", body).Expect(t, 202).Text("sandbox_id")
	got := caller.Get(t, box)
	if text := string(got.Body); !strings.Contains(text, large) || strings.Contains(text, "hush") || !strings.Contains(text, `"name":null`) {
		t.Errorf("sandbox = %s", text)
	}
	wantJSONAt(t, got, "resources", `{"disk_mib":null,"memory_mib":null,"vcpu":2}`)
	wantJSONAt(t, got, "idle_timeout", `"90s"`)
	wantJSONAt(t, got, "conditions.0.status", `"false"`)
	template := caller.Get(t, "/v1/templates/base")
	wantJSONAt(t, template, "variants.0.reference", `"base@`+got.Text("template_digest")+`"`)

	caller.Succeed(t, caller.Do(t, http.MethodPatch, box, `{"metadata": {"b": true}, "auto_lifecycle": {"mode": "set", "policy": {}}}`))
	got = caller.Get(t, box)
	wantJSONAt(t, got, "metadata", `{"b":true}`)
	wantJSONAt(t, got, "idle_timeout", "null")
	wantAPIError(t, caller.Do(t, http.MethodPost, box+":set_timeout", `{"timeout": "1m"}`), 412, "failed_precondition", "")
	caller.Succeed(t, caller.Do(t, http.MethodPatch, box, `{"auto_lifecycle": {"mode": "inherit_template_default"}}`))
	wantJSONAt(t, caller.Get(t, box), "idle_timeout", `"21600s"`)
}

// newOperatorKey makes an organization, and returns its path and the reply that holds its key.
func newOperatorKey(t *testing.T, stack *harness.Stack) (org string, key *harness.Reply) {
	org = "/admin/api/v1/organizations/" +
		stack.Admin.Do(t, http.MethodPost, "/admin/api/v1/organizations", `{"name": "acme"}`).Expect(t, 201).Text("id")
	return org, stack.Admin.Do(t, http.MethodPost, org+"/keys", nil).Expect(t, 201)
}

func testAPINetworkPolicy(t *testing.T, stack *harness.Stack) {
	_, key := newOperatorKey(t, stack)
	caller := stack.WithKey(key.Text("key"))
	register := func(org, name string) *harness.Reply {
		return caller.Do(t, http.MethodPost, "/v1/credential-references", harness.Object{
			"provider": "aws_secrets_manager", "request_id": "r1",
			"secret_arn": "arn:aws:secretsmanager:us-east-1:000000000000:secret:" + secrets.Prefix(stack.Name, org) + name,
		})
	}
	org := key.Text("org_id")
	wantAPIError(t, register("org_other", "git"), 400, "invalid_request", "secret_arn")
	id := register(org, "git").Expect(t, 201).Text("credential_reference_id")
	wantJSONAt(t, register(org, "git"), "credential_reference_id", `"`+id+`"`)
	wantAPIError(t, register(org, "other"), 409, "idempotency_conflict", "")

	policy := harness.Object{"network_policy": harness.Object{
		"egress": harness.Object{"default_action": "deny", "allow": []any{harness.Object{"domain": "git.test"}}}, "tls_interception": "on",
		"network_credential_rules": []any{harness.Object{
			"rule_id": "git", "destination": harness.Object{"exact_host": "git.test"}, "supported_http_methods": []string{"GET"},
			"credential_header_bindings": []any{harness.Object{"header_name": "Authorization", "credential_reference_id": id}},
		}},
	}}
	wantAPIError(t, stack.Do(t, http.MethodPost, "/v1/sandboxes", oversized(policy)), 400, "invalid_request", "credential_reference_id")
	box, _ := createOversized(t, caller, policy)
	before := caller.Get(t, box+"/network-policy")
	wantJSONAt(t, before, "egress", `{"allow":[{"domain":"git.test"}],"default_action":"deny"}`)
	wantAPIError(t, caller.Do(t, http.MethodDelete, "/v1/credential-references/"+id, nil), 412, "failed_precondition", "")

	stack.Admin.Do(t, http.MethodPut, "/admin/api/v1/egress-profiles/corp", `{"allow": ["*.corp.test"]}`).Expect(t, 200)
	caller.Succeed(t, caller.Do(t, http.MethodPatch, box, `{"network_policy": {"mode": "inherit_template_default", "egress_profiles": ["corp"]}}`))
	after := caller.Get(t, box+"/network-policy")
	wantJSONAt(t, after, "egress.allow", `[{"wildcard_domain":"*.corp.test"}]`)
	if tag := after.Header.Get("ETag"); tag == "" || tag == before.Header.Get("ETag") {
		t.Errorf("ETag = %q both before and after a change", tag)
	}
	caller.Do(t, http.MethodDelete, "/v1/credential-references/"+id, nil).Expect(t, 204)

	accepted := caller.Do(t, http.MethodPost, "/v1/sandboxes", oversized(harness.Object{"egress_profiles": []string{"npm"}}),
		"X-Space-Egress-Profiles", "+corp -npm").Expect(t, 202)
	wantJSONAt(t, caller.Get(t, "/v1/sandboxes/"+accepted.Text("sandbox_id")+"/network-policy"), "egress.allow", `[{"wildcard_domain":"*.corp.test"}]`)
	plain, _ := createOversized(t, caller, nil)
	wantAPIError(t, caller.Do(t, http.MethodGet, plain+"/network-policy", nil), 404, "not_found", "")
}

func testOperatorKeys(t *testing.T, stack *harness.Stack) {
	org, key := newOperatorKey(t, stack)
	caller := stack.WithKey(key.Text("key"))
	caller.Get(t, "/v1/sandboxes")
	if listed := stack.Admin.Get(t, org+"/keys"); listed.Text("data.0.id") != key.Text("id") || strings.Contains(string(listed.Body), caller.Key) {
		t.Errorf("keys = %s; want the key, without its secret", listed)
	}
	wantAPIError(t, stack.Admin.Do(t, http.MethodPost, org+"/keys", `{"label": "x"}`), 422, "invalid_request", "label")
	stack.Admin.Do(t, http.MethodDelete, org+"/keys/"+key.Text("id"), nil).Expect(t, 204)
	harness.Eventually(t, "the revoked key's refusal", func() bool { return caller.Do(t, http.MethodGet, "/v1/sandboxes", nil).Status == 401 })

	stack.Admin.Do(t, http.MethodPut, org+"/egress-cap", `{"deny": ["192.0.2.1"]}`).Expect(t, 200)
	wantJSONAt(t, stack.Admin.Get(t, org), "egress_cap", `{"deny":["192.0.2.1/32"]}`)
	stack.Admin.Do(t, http.MethodDelete, org+"/egress-cap", nil).Expect(t, 204)
	wantJSONAt(t, stack.Admin.Get(t, org), "egress_cap", "null")
}

func testOperatorFleet(t *testing.T, stack *harness.Stack) {
	const root = "/admin/api/v1"
	admin := stack.Admin
	node := root + "/nodes/" + admin.Get(t, root+"/nodes").Text("data.0.id")
	wantJSONAt(t, admin.Do(t, http.MethodPost, node+":cordon", nil), "state", `"cordoned"`)
	wantJSONAt(t, admin.Get(t, node+"/health"), "state", `"cordoned"`)
	wantJSONAt(t, admin.Do(t, http.MethodPost, node+":uncordon", nil), "state", `"ready"`)
	wantJSONAt(t, admin.Get(t, node+"/sandboxes"), "data", "[]")

	pool := harness.Object{"template_name": "base", "vcpu": 2, "memory_mib": 512, "target_ready_slots": 1, "refill_per_tick": 1, "max_warming_slots": 1}
	id := admin.Do(t, http.MethodPut, root+"/warm-pools", pool).Expect(t, 200).Text("id")
	pool["enabled"] = false
	wantJSONAt(t, admin.Do(t, http.MethodPut, root+"/warm-pools", pool), "id", `"`+id+`"`)
	wantJSONAt(t, admin.Get(t, root+"/warm-pools"), "data.0.enabled", "false")
	admin.Do(t, http.MethodDelete, root+"/warm-pools/"+id, nil).Expect(t, 204)
	wantAPIError(t, admin.Do(t, http.MethodDelete, root+"/warm-pools/"+id, nil), 404, "not_found", "")

	policy := admin.Do(t, http.MethodPut, root+"/warm-pool-policies", harness.Object{
		"template_name": "base", "vcpu": 2, "memory_mib": 512, "min_ready_slots": 1, "max_ready_slots": 1, "retain_releases": 1,
	}).Expect(t, 200).Text("id")
	wantJSONAt(t, admin.Get(t, root+"/warm-pools"), "data.0.policy_id", `"`+policy+`"`)
	admin.Do(t, http.MethodDelete, root+"/warm-pool-policies/"+policy, nil).Expect(t, 204)
	wantJSONAt(t, admin.Get(t, root+"/warm-pool-policies"), "data", "[]")
}
