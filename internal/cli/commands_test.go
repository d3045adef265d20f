package cli_test

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

// expect runs the CLI, and returns its output if it exits with code and says that.
func (s *service) expect(t *testing.T, args string, code int, says string) string {
	t.Helper()
	cmd := s.cli(t, args)
	out, _ := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != code || !strings.Contains(string(out), says) {
		t.Errorf("sandbar %s: %v and %q; want %d and %q", args, cmd.ProcessState, out, code, says)
	}
	return string(out)
}

func TestMistakesAreNamed(t *testing.T) {
	s := serve(t, routes{sandboxList: answer(200, oneSandbox)})
	for args, says := range map[string]string{
		"craete --name x":              "did you mean create?",
		"snapshot lst":                 "did you mean ls?",
		"pause":                        "SANDBOX is missing",
		"exec box":                     "COMMAND is missing",
		"shell box ls":                 `"ls" is one argument too many`,
		"run -it bash":                 "sandbar run --tty bash",
		"run -it --rm base bash":       `"--rm" is not one`,
		"smoke now":                    `"now" is one argument too many`,
		"bench create":                 `"create" is one argument too many`,
		"smoke --json":                 "has no --json",
		"create --memory lots":         "such as 512m",
		"create --idle-timeout 5":      "with its unit",
		"create base --snapshot one":   "not both",
		"create base --image alpine":   "only one of",
		"create --image=":              "--image is empty",
		"create --pull always":         "need --image",
		"create --image a/b --pull no": "missing or always",
		"cp a b":                       "one side must be in a sandbox",
		"port-forward box 80:http":     `"http" is not a port`,
		"ls --state asleep":            "suspended",
		"egress set box":               "--none",
		"fork box --count 101":         "from 1 to 100",
		"exec --json --tty box ls -l":  "--json",
	} {
		s.expect(t, args, 2, says)
	}
}

func TestNamesCannotDriveTheTerminal(t *testing.T) {
	const name = "a\x1b[2J\u009b\u202e\n\tb"
	page, _ := json.Marshal(map[string]any{"data": []map[string]any{
		{"id": "sbx_11", "name": name, "metadata": map[string]any{"n": int64(1)<<62 + 1}},
		{"id": "sbx_12", "name": "$(date)"}, {"id": "sbx_2", "name": "naïve"},
	}})
	s := serve(t, routes{sandboxList: answer(200, string(page)), "DELETE /v1/sandboxes/sbx_2": answer(409, `{"code":"conflict","message":"\u001b[2J"}`)})
	asJSON := s.expect(t, "ls --json", 0, "4611686018427387905")
	for _, out := range []string{
		asJSON, s.expect(t, "ls", 0, `a\x1b[2J\u009b\u202e\n\tb`), s.expect(t, "rm 1", 1, "sbx_12"), s.expect(t, "rm naïve", 1, `\x1b[2J`),
	} {
		if strings.ContainsAny(out, "\x1b\u009b\u202e\t") {
			t.Errorf("a control character is in %q", out)
		}
	}
	var listed []struct{ Name string }
	if err := json.Unmarshal([]byte(asJSON), &listed); err != nil || listed[0].Name != name {
		t.Errorf("--json gave %q, %v", listed, err)
	}
	s.expect(t, "__complete rm sbx_12 s", 0, "sbx_11\nsbx_2\n:4")
}

func TestASandboxIsNamedByEitherFormOfItsID(t *testing.T) {
	const (
		id, short  = "sbx_01234567-89ab-7def-8123-456789abcdef", "0123456789ab7def8123456789abcdef"
		unlisted   = "sbx_11111111-1111-1111-1111-111111111111"
		digitsName = "22222222222222222222222222222222"
	)
	s := serve(t, routes{
		sandboxList:                     answer(200, `{"data":[{"id":"`+id+`"},{"id":"sbx_2","name":"`+digitsName+`"}]}`),
		"GET /v1/sandboxes/" + id:       answer(200, `{"id":"`+id+`"}`),
		"GET /v1/sandboxes/" + unlisted: answer(200, `{"id":"`+unlisted+`"}`),
		"GET /v1/sandboxes/sbx_2":       answer(200, `{"id":"sbx_2"}`),

		"GET /v1/sandboxes/sbx_22222222-2222-2222-2222-222222222222": answer(404, `{"code":"not_found"}`),
	})
	for reference, want := range map[string]string{short: id, short[:14]: id, id[4:18]: id, strings.Repeat("1", 32): unlisted, digitsName: "sbx_2"} {
		s.expect(t, "inspect "+reference, 0, `"`+want+`"`)
	}
}

func TestASavedKeyGoesOnlyToItsService(t *testing.T) {
	home, own, other := t.TempDir(), serve(t, routes{sandboxList: answer(200, oneSandbox)}), serve(t, nil)
	run := func(args string, env ...string) (string, error) {
		cmd := own.cli(t, args)
		cmd.Env, cmd.Stdin = append([]string{"BE_THE_CLI=1", "HOME=" + home}, env...), strings.NewReader("\ufeffkey\r\n")
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	for _, args := range []string{"login " + own.URL + "/v1/", "ls"} {
		if out, err := run(args); err != nil {
			t.Fatalf("%s: %v, %s", args, err, out)
		}
	}
	if out, err := run("ls", "SANDBAR_URL="+other.URL); err == nil || !strings.Contains(out, "no such key is saved") {
		t.Errorf("another service: %v, %s", err, out)
	}
	must(t, os.WriteFile(filepath.Join(home, ".config", "sandbar", "login.json"), []byte(`{"version":2}`), 0o600))
	if out, err := run("ls"); err == nil || !strings.Contains(out, "version 2") {
		t.Errorf("a newer login: %v, %s", err, out)
	}
}

// createWith runs "create FLAG FILE", and returns the request that it sent.
func createWith(t *testing.T, flag, content string, code int, says string) (sent map[string]any) {
	t.Helper()
	bodies := make(chan []byte, 1)
	s := serve(t, routes{create: func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		bodies <- body
		answer(202, `{"sandbox_id":"sbx_1","operation":{"state":"succeeded"}}`)(w, r)
	}})
	file := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(file, []byte(content), 0o600))
	if s.expect(t, "create "+flag+" "+file, code, says); len(bodies) > 0 {
		must(t, json.Unmarshal(<-bodies, &sent))
	}
	return sent
}

func TestFilesAreReadAsPeopleSaveThem(t *testing.T) {
	for _, tt := range []struct{ flag, field, content, want string }{
		{"--env-file", "env", "# a note\n\nA=\"é\nb\" # a note\nB= x=y \nMINE\nUNSET\n", `{"A":"é\nb","B":"x=y","MINE":"passed"}`},
		{"--policy", "network_policy", "tls_interception: on\negress:\n  default_action: deny\n", `{"tls_interception":"on","egress":{"default_action":"deny"}}`},
		{"--policy", "network_policy", "{\n\t\"egress\": {\n\t\t\"allow\": [{\"cidr\":\"192.0.2.0\\/24\"}]\n\t}\n}\n", `{"egress":{"allow":[{"cidr":"192.0.2.0/24"}]}}`},
		{"--policy", "network_policy", `{"rule_id": "\ud83d\ude00 \\ud83d \"a` + "\u0085b\u007f" + `"}`, `{"rule_id": "😀 \\ud83d \"a\u0085b\u007f"}`},
		{"--idle-policy", "auto_lifecycle", "---\nwake:\n  on: [access]\n", `{"wake":{"on":["access"]}}`},
	} {
		var want any
		must(t, json.Unmarshal([]byte(tt.want), &want))
		windows := strings.ReplaceAll(tt.content, "\n", "\r\n")
		powerShell, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
		must(t, err)
		for _, content := range []string{tt.content, "\ufeff" + windows, powerShell, strings.ReplaceAll(tt.content, "\n", "\r")} {
			if got := createWith(t, tt.flag, content, 0, "sbx_1")[tt.field]; !reflect.DeepEqual(got, want) {
				t.Errorf("%s %q gave %v, want %v", tt.flag, content, got, want)
			}
		}
	}
}

func TestFaultyFilesCreateNothing(t *testing.T) {
	for _, tt := range []struct {
		flag, content string
		code          int
		says          string
	}{
		{"--idle-policy", "stages:\n- {at: 5m, acton: pause}\n", 1, `unknown field "acton"`},
		{"--policy", "", 1, "must hold one JSON or YAML object"},
		{"--policy", "egress: {}\n---\negress: {}\n", 1, "more after its first document"},
		{"--policy", "egress: {}\negress: {}\n", 1, "line 2"},
		{"--policy", "{\"egress\": {},\n\"egress\": {}}", 1, "line 2"},
		{"--policy", "{\n\"rule_id\": \"\\ud83d\"}", 1, "line 2"},
		{"--policy", strings.Repeat("#", 1<<20+1), 1, "limit of 1 MiB"},
		{"--env-file", "A=1\nB=caf\xe9\n", 2, "line 2"},
	} {
		if sent := createWith(t, tt.flag, tt.content, tt.code, tt.says); sent != nil {
			t.Errorf("%s %.40q sent %v", tt.flag, tt.content, sent)
		}
	}
}

func TestRollbackTakesTheNewestOfALabelEvenWhileItIsSaved(t *testing.T) {
	s := serve(t, routes{
		sandboxList: answer(200, oneSandbox),
		"GET /v1/sandboxes/sbx_1/snapshots": answer(200, `{"data":[{"id":"snap_3","label":"good","state":"failed"},
			{"id":"snap_2","label":"good","state":"creating"},{"id":"snap_1","label":"good","state":"ready"}]}`),
		"POST /v1/sandboxes/sbx_1:rollback": func(w http.ResponseWriter, r *http.Request) {
			if body, _ := io.ReadAll(r.Body); !strings.Contains(string(body), "snap_2") {
				t.Errorf("sent %s", body)
			}
			answer(202, `{"operation":{"state":"succeeded"}}`)(w, r)
		},
	})
	s.expect(t, "snapshot rollback box good", 0, "snap_2")
}

func TestDrainWaitsUntilTheHostIsEmpty(t *testing.T) {
	const host = "/admin/api/v1/nodes/01ab"
	for state, code := range map[string]int{"drained": 0, "lost": 1} {
		s := serve(t, routes{
			"GET /admin/api/v1/nodes": answer(200, `{"data":[{"id":"01ab"}]}`),
			"GET " + host:             answer(200, `{"state":"`+state+`"}`),
			"POST " + host + ":drain": func(w http.ResponseWriter, r *http.Request) {
				if body, _ := io.ReadAll(r.Body); string(body) != `{"mode":"forced"}` {
					t.Errorf("sent %s", body)
				}
				answer(200, `{"state":"draining"}`)(w, r)
			},
		})
		s.expect(t, "admin host drain --force --wait --json 01", code, state)
	}
}
