package cli_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
)

func TestACreateShowsItsImagesConversion(t *testing.T) {
	requests, progress := make(chan string, 1), make(chan string, 3)
	for _, line := range []string{"1 of 2 layers ready", "1 of 2 layers ready", `layer \u001b[2J`} {
		progress <- line
	}
	s := serve(t, routes{
		"POST /v1/sandboxes": func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			requests <- string(body)
			answer(202, `{"operation_id":"op_1","sandbox_id":"sbx_1"}`)(w, r)
		},
		"GET /v1/operations/op_1": func(w http.ResponseWriter, r *http.Request) {
			select {
			case line := <-progress:
				answer(200, `{"state":"queued","image_conversion":{"image":"ghcr.io/team/app:latest","job_id":"bld_1","progress":"`+line+`"}}`)(w, r)
			default:
				answer(200, `{"state":"succeeded"}`)(w, r)
			}
		},
	})
	var stdout, stderr strings.Builder
	cmd := s.cli(t, "create --image ghcr.io/team/app --pull always --registry-user me")
	cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Env, "SANDBAR_REGISTRY_PASSWORD=open sesame"), &stdout, &stderr
	if err := cmd.Run(); err != nil || stdout.String() != "sbx_1\n" {
		t.Fatalf("the create gave %v and %q: %s", err, &stdout, &stderr)
	}
	if want := "Converting ghcr.io/team/app:latest in build bld_1\n  1 of 2 layers ready\n  layer \\x1b[2J\n"; stderr.String() != want {
		t.Errorf("it said %q; want %q", &stderr, want)
	}
	const want = `{"image":"ghcr.io/team/app","image_pull":"always","registry_login":{"username":"me","password":"open sesame"}}`
	if got := <-requests; strings.TrimSpace(got) != want {
		t.Errorf("it sent %s; want %s", got, want)
	}
}
