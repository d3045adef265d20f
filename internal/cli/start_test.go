package cli_test

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
)

// The states that start and restore meet, as fields of a sandbox.
const (
	savedLongAgo   = `"saved_at":"2020-02-03T12:00:00Z"`
	newerDisk      = `,"disk_saved_at":"2021-02-03T12:00:00Z"`
	lostWithMemory = `"state":"failed","failure_code":"host_lost","unsaved_work_lost":true,"saved_with_memory":true,` + savedLongAgo
	lostWithDisk   = `"state":"failed","failure_code":"host_lost","unsaved_work_lost":true,` + savedLongAgo
	lostWithAll    = `"state":"failed","failure_code":"host_lost","unsaved_work_lost":true,"saved_at":null`
	crashed        = `"state":"failed","failure_code":"runtime_failure",` + savedLongAgo
	failedAsleep   = `"state":"failed","failure_code":"runtime_failure","saved_with_memory":true,` + savedLongAgo
	suspended      = `"state":"suspended","saved_with_memory":true,` + savedLongAgo

	succeeded = `{"state":"succeeded"}`
)

// lifecycleService has the sandboxes "box" and "twin", both in one state.
type lifecycleService struct {
	*service
	mu      sync.Mutex
	state   string
	actions []string
}

// sandboxesIn ends every action as operation says.
func sandboxesIn(t *testing.T, state, operation string) *lifecycleService {
	s := &lifecycleService{state: state}
	all := routes{sandboxList: answer(200, `{"data":[{"id":"sbx_1","name":"box",`+state+`},{"id":"sbx_2","name":"twin"}]}`)}
	for _, id := range []string{"sbx_1", "sbx_2"} {
		all["GET /v1/sandboxes/"+id] = func(w http.ResponseWriter, r *http.Request) {
			s.mu.Lock()
			defer s.mu.Unlock()
			answer(200, `{"id":"`+id+`",`+s.state+`}`)(w, r)
		}
		for _, verb := range []string{":start", ":restore", ":stop", ":wake"} {
			all["POST /v1/sandboxes/"+id+verb] = func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				s.mu.Lock()
				defer s.mu.Unlock()
				s.actions = append(s.actions, id+verb+string(body))
				answer(202, `{"operation":`+operation+`}`)(w, r)
			}
		}
	}
	s.service = serve(t, all)
	return s
}

func (s *lifecycleService) expectActions(t *testing.T, want ...string) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.Sort(s.actions); !slices.Equal(s.actions, want) {
		t.Errorf("the service was sent %q; want %q", s.actions, want)
	}
}

func TestNothingGoesBackUnaskedWithoutATerminal(t *testing.T) {
	for _, tt := range []struct{ state, args, says string }{
		{lostWithMemory, "start box", "without the saved memory and processes that 'sandbar restore' would continue, and lose all that it did afterwards"},
		{lostWithMemory, "start --discard-memory box", "lose all that it did afterwards"},
		{lostWithMemory, "restore box", "continue from that memory and disk, and lose all"},
		{lostWithDisk, "restore --json box", "boot from that disk, and lose all"},
		{lostWithDisk, "start box", "box has failed (host_lost), and was last saved at 2020-02-0"},
		{failedAsleep, "start box", "without the saved memory"},
		{lostWithMemory + newerDisk, "start box", "was last saved at 2021-02-0"},
		{lostWithMemory + newerDisk, "restore box", "its memory was last saved at 2020-02-0"},
		{lostWithMemory + newerDisk, "restore box", "including the disk of 2021-02-0"},
	} {
		s := sandboxesIn(t, tt.state, succeeded)
		if out := s.expect(t, tt.args, 1, tt.says); !strings.Contains(out, "add --force") {
			t.Errorf("%s said %q", tt.args, out)
		}
		s.expectActions(t)
	}
}

func TestWhatLosesNothingUnagreedIsSentAtOnce(t *testing.T) {
	const fromDisk = `sbx_1:start{"discard_memory":true}`
	for _, tt := range []struct{ state, args, sent string }{
		{lostWithMemory, "start --force box", "sbx_1:start"},
		{lostWithMemory, "restore -f box", "sbx_1:restore"},
		{crashed, "start box", "sbx_1:start"},
		{crashed, "restore box", "sbx_1:restore"},
		{failedAsleep, "restore box", "sbx_1:restore"},
		{failedAsleep, "start --discard-memory box", fromDisk},
		{suspended, "start box", "sbx_1:start"},
		{suspended, "start --force box", "sbx_1:start"},
		{suspended, "start --discard-memory box", fromDisk},
	} {
		s := sandboxesIn(t, tt.state, succeeded)
		s.expect(t, tt.args, 0, "box")
		s.expectActions(t, tt.sent)
	}
}

func TestAFailedActionSaysWhatIsLeftToDo(t *testing.T) {
	for _, tt := range []struct{ state, args, code, message, says string }{
		{suspended, "wake box", "incompatible_snapshot", "", "sandbar start --discard-memory sbx_1"},
		{suspended, "start box", "incompatible_snapshot", "", "sandbar start --discard-memory sbx_1"},
		{failedAsleep, "start -f box", "conflict", "start it with discard_memory", "sandbar start --discard-memory sbx_1"},
		{lostWithAll, "start box", "conflict", "", "sandbar rm sbx_1"},
		{`"state":"running"`, "stop box", "operation_failed", "", "It is still running. 'sandbar kill sbx_1'"},
		{crashed, "stop box", "runtime_failure", "", "sandbar logs sbx_1"},
	} {
		failure := `{"state":"failed","terminal_error_code":"` + tt.code + `","terminal_error":{"message":"` + tt.message + `"}}`
		sandboxesIn(t, tt.state, failure).expect(t, tt.args, 1, tt.says)
	}
}

func TestTheListSaysWhenASandboxWasSaved(t *testing.T) {
	out := sandboxesIn(t, lostWithDisk, succeeded).expect(t, "ls", 0, "SAVED\n")
	if row := strings.Split(out, "\n")[1]; !strings.Contains(row, "failed (host_lost)") || !strings.HasSuffix(row, "years ago") {
		t.Errorf("the row is %q", row)
	}
}
