package cli_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
)

// atHome runs the CLI with a home and these variables alone, and fails unless it exits with code and says all that.
func atHome(t *testing.T, home, args, stdin string, env []string, code int, says ...string) string {
	t.Helper()
	cmd := serve(t, nil).cli(t, args)
	cmd.Env, cmd.Stdin = append([]string{"BE_THE_CLI=1", "HOME=" + home}, env...), strings.NewReader(stdin)
	out, _ := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != code {
		t.Errorf("sandbar %s: %v and %q; want %d", args, cmd.ProcessState, out, code)
	}
	for _, want := range says {
		if !strings.Contains(string(out), want) {
			t.Errorf("sandbar %s said %q, without %q", args, out, want)
		}
	}
	return string(out)
}

func TestLeftoverVariablesMixNoServices(t *testing.T) {
	home, own, other := t.TempDir(), guestWith(t, "file", answer(200, "content")), serve(t, nil)
	leftover := []string{"SANDBAR_DATA_URL=" + other.URL, "SANDBAR_ADMIN_KEY=sba_other", "SANDBAR_URL=" + other.URL, "SANDBAR_API_KEY=other"}
	atHome(t, home, "login "+own.URL, "key", leftover, 0,
		"SANDBAR_URL is set", "SANDBAR_API_KEY is set", "SANDBAR_ADMIN_KEY is set", "SANDBAR_DATA_URL is set")
	// Either service fails the test at a request that it does not expect.
	atHome(t, home, "cp box:f /dev/stdout", "", leftover[:2], 0, "content")
	atHome(t, home, "cp box:f /dev/stdout", "", []string{leftover[0], "SANDBAR_URL=" + own.URL}, 0, "content")
	atHome(t, home, "admin org ls", "", leftover[:2], 1, "SANDBAR_ADMIN_KEY is set without SANDBAR_URL")
}

func TestLoginSaysWhatItWillErase(t *testing.T) {
	home, second := t.TempDir(), serve(t, nil)
	first := serve(t, routes{sandboxList: answer(200, oneSandbox), "GET /admin/api/v1/organizations": answer(200, `{"data":[]}`)})
	for _, key := range []string{"sba_key", "key"} {
		if out := atHome(t, home, "login "+first.URL, key, nil, 0); strings.Contains(out, "erase") {
			t.Errorf("a login that erases nothing said %q", out)
		}
	}
	atHome(t, home, "login "+second.URL, "", nil, 1, "will erase the organization's key and the administrator's key saved for "+first.URL)
	atHome(t, home, "admin org ls", "", nil, 0)
}

// registry takes a build, and passes on the request for it.
func registry(t *testing.T) (*service, <-chan string) {
	requests := make(chan string, 1)
	return serve(t, routes{"POST /v1/templates/app/builds": func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		requests <- string(body)
		answer(400, `{"code":"invalid_argument","message":"seen"}`)(w, r)
	}}), requests
}

const buildWithLogin = "template build app --image registry.test/app --registry-user me"

func TestARegistrysPasswordIsReadAsItWasSaved(t *testing.T) {
	s, requests := registry(t)
	cmd := s.cli(t, buildWithLogin)
	cmd.Stdin = strings.NewReader("\ufeffopen sesame \r\n")
	if out, _ := cmd.CombinedOutput(); len(requests) == 0 {
		t.Fatalf("no build was asked for: %s", out)
	}
	if got := <-requests; !strings.Contains(got, `"password":"open sesame "`) {
		t.Errorf("sent %s", got)
	}
}
