package integration

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"sandbar/integration/harness"
	"sandbar/integration/testnet"
)

// curlRefusals are curl's exit codes for no such name, and for a reset while it
// connects, starts TLS, writes or reads.
var curlRefusals = []int{6, 7, 35, 55, 56}

func serveNames(t *testing.T, names ...string) *testnet.Server {
	t.Helper()
	return harness.Internet.Serve(t, testnet.Site{Names: names})
}

// destinations writes addresses, ranges, names and wildcards as the native API wants them.
func destinations(texts ...string) []harness.Object {
	list := []harness.Object{}
	for _, text := range texts {
		key := "domain"
		if _, err := netip.ParseAddr(text); err == nil {
			key = "ip"
		} else if strings.Contains(text, "/") {
			key = "cidr"
		} else if strings.HasPrefix(text, "*") {
			key = "wildcard_domain"
		}
		list = append(list, harness.Object{key: text})
	}
	return list
}

func egressPolicy(defaultAction string, allow, deny []string) harness.Object {
	return harness.Object{"version": "v1", "egress": harness.Object{
		"default_action": defaultAction, "allow": destinations(allow...), "deny": destinations(deny...),
	}}
}

func allowOnly(allow ...string) harness.Object { return egressPolicy("deny", allow, nil) }

func patchPolicy(t *testing.T, box *harness.Sandbox, change harness.Object) *harness.Reply {
	t.Helper()
	return box.Do(t, http.MethodPatch, box.Path(""), harness.Object{"network_policy": change})
}

func setPolicy(t *testing.T, box *harness.Sandbox, policy harness.Object, profiles ...string) {
	t.Helper()
	change := harness.Object{"mode": "set", "policy": policy}
	if len(profiles) > 0 {
		change["egress_profiles"] = profiles
	}
	box.Succeed(t, patchPolicy(t, box, change))
}

// trustTestInternet stands in for the public roots that vouch for real servers.
func trustTestInternet(t *testing.T, box *harness.Sandbox) {
	t.Helper()
	box.Sh(t, "echo '"+harness.Internet.CA()+"' | sudo tee -a /etc/ssl/certs/ca-certificates.crt")
}

// orgOf finds the organization of a Caller from NewOrg, by one of its sandboxes.
func orgOf(t *testing.T, box *harness.Sandbox) string {
	t.Helper()
	return recordOf(t, harness.Shared(t), box.ID).Org
}

// transfer is how one of curl's requests ended.
type transfer struct {
	Body     string `json:"-"`
	ExitCode int    `json:"exitcode"`
	Error    string `json:"errormsg"`
	Status   int    `json:"response_code"`
	Connects int    `json:"num_connects"`
}

// curlIn makes requests in turn, each given as curl's arguments with spaces between.
// One process makes them all, since starting curl is slow under emulation.
func curlIn(t *testing.T, box *harness.Sandbox, requests ...string) []transfer {
	t.Helper()
	const endOfBody, endOfReport = "\x1e", "\x1f"
	argv := []string{"curl"}
	for _, request := range requests {
		argv = append(argv, "-s", "--max-time", fmt.Sprint(harness.Patience().Seconds()/2), "-w", endOfBody+"%{json}"+endOfReport)
		argv = append(append(argv, strings.Fields(request)...), "--next")
	}
	result := box.Run(t, argv[:len(argv)-1]...)
	parts := strings.Split(result.Stdout, endOfReport)
	if len(parts) != len(requests)+1 {
		t.Fatalf("curl %q gave %+v", requests, result)
	}
	transfers := make([]transfer, len(requests))
	for i := range transfers {
		body, report, _ := strings.Cut(parts[i], endOfBody)
		transfers[i].Body = body
		// Some versions of curl write a missing status as 000, which is not JSON.
		if err := json.Unmarshal([]byte(strings.ReplaceAll(report, ":000", ":0")), &transfers[i]); err != nil {
			t.Fatalf("curl's report %q: %v", report, err)
		}
	}
	return transfers
}

// attempt is a request for curlIn, and the site that must greet it, if any.
type attempt struct{ request, site string }

func reaches(site, request string) attempt { return attempt{request, site} }
func blocked(request string) attempt       { return attempt{request: request} }

// wantEgress makes the attempts. A blocked one must be turned away, as opposed
// to timing out or distrusting a certificate.
func wantEgress(t *testing.T, box *harness.Sandbox, attempts ...attempt) {
	t.Helper()
	var requests []string
	for _, each := range attempts {
		requests = append(requests, each.request)
	}
	for i, got := range curlIn(t, box, requests...) {
		switch site := attempts[i].site; {
		case site == "" && !slices.Contains(curlRefusals, got.ExitCode):
			t.Errorf("curl %s gave %+v; want a refusal", requests[i], got)
		case site != "" && (got.ExitCode != 0 || got.Body != "hello from "+site):
			t.Errorf("curl %s gave %+v; want a greeting from %s", requests[i], got, site)
		}
	}
}

func wantUntouched(t *testing.T, servers ...*testnet.Server) {
	t.Helper()
	for _, server := range servers {
		if n := server.Connections(); n > 0 {
			t.Errorf("%s got %d connections; want none", server.Addr, n)
		}
	}
}

// wantListed checks that the owner is shown each destination, with a reason that holds the given words.
func wantListed(t *testing.T, box *harness.Sandbox, reasons map[string]string) {
	t.Helper()
	var list struct {
		Refusals []struct{ Destination, Reason string }
	}
	reply := box.Get(t, box.Path("/egress-refusals"))
	reply.Decode(t, &list)
	missing := maps.Clone(reasons)
	for _, refusal := range list.Refusals {
		if strings.Contains(refusal.Reason, missing[refusal.Destination]) {
			delete(missing, refusal.Destination)
		}
	}
	if len(missing) > 0 {
		t.Errorf("the refusals lack %q: %s", missing, reply.Body)
	}
}
