package agent_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs"

	"sandbar/internal/hostboot/agent"
)

// strictLogs refuses what CloudWatch Logs would, which the emulator does not.
type strictLogs struct {
	messages []string
	// refuse is a message that fails its batch.
	refuse string
}

func (s *strictLogs) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var call struct {
		LogEvents []struct {
			Timestamp int64
			Message   string
		}
	}
	valid, size := json.NewDecoder(r.Body).Decode(&call) == nil, 0
	var messages []string
	for i, event := range call.LogEvents {
		size, messages = size+len(event.Message)+26, append(messages, event.Message)
		valid = valid && event.Message != "" && event.Message != s.refuse &&
			event.Timestamp >= call.LogEvents[max(0, i-1)].Timestamp && event.Timestamp-call.LogEvents[0].Timestamp <= 24*3600_000
	}
	if !valid || size > 1<<20 || len(messages) > 10_000 {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	s.messages = append(s.messages, messages...)
}

func newShipper(t *testing.T, service *strictLogs) agent.Shipper {
	server := httptest.NewServer(service)
	t.Cleanup(server.Close)
	return agent.Shipper{
		Logs:  cloudwatchlogs.NewFromConfig(aws.Config{Region: "us-east-1", BaseEndpoint: &server.URL, Credentials: aws.AnonymousCredentials{}}),
		Group: "group", Stream: "stream", CursorFile: filepath.Join(t.TempDir(), "cursor"),
	}
}

func ship(t *testing.T, service *strictLogs, journal string) (cursor string, err error) {
	shipper := newShipper(t, service)
	err = shipper.Ship(t.Context(), io.NopCloser(strings.NewReader(journal)))
	saved, _ := os.ReadFile(shipper.CursorFile)
	return string(saved), err
}

func entry(cursor string, seconds int, messageJSON string) string {
	return fmt.Sprintf(`{"__CURSOR": %q, "__REALTIME_TIMESTAMP": "%d000000", "MESSAGE": %s}`+"\n", cursor, seconds, messageJSON)
}

func TestBatchesKeepCloudWatchsLimits(t *testing.T) {
	long := strings.Repeat("x", 48<<10)
	journal := strings.Repeat(entry("c", 100, `"many"`), 10_001) + strings.Repeat(entry("c", 100, `"`+long+`cut"`), 25) +
		entry("c", 50, `"the clock was set back"`) + entry("c", 50, `""`) + entry("c", 50, `[104, 105, 255]`) +
		entry("last", 200_000, `"days later"`) + `{"__CURSOR": "cut sho`
	want := slices.Concat(slices.Repeat([]string{"many"}, 10_001), slices.Repeat([]string{long}, 25),
		[]string{"the clock was set back", "hi\ufffd", "days later"})
	var service strictLogs
	if cursor, err := ship(t, &service, journal); err != nil || cursor != "last" || !slices.Equal(service.messages, want) {
		t.Errorf("%d of %d lines arrived, and the cursor is %q: %v", len(service.messages), len(want), cursor, err)
	}
}

func TestCursorStaysBeforeWhatWasRefused(t *testing.T) {
	journal := entry("first", 3, `"sent"`) + entry("second", 2, `"refused"`) + entry("third", 1, `"later"`)
	if cursor, err := ship(t, &strictLogs{refuse: "refused"}, journal); err == nil || cursor != "first" {
		t.Errorf("the cursor is %q after %v", cursor, err)
	}
}

func TestFailureIsSentAsTheLineThatRaisesTheAlarm(t *testing.T) {
	var service strictLogs
	cause := errors.New("apt-get update: exit status 100:\nE: \"no route\"")
	if err := newShipper(t, &service).SendFailure(t.Context(), "update", cause); err != nil || len(service.messages) != 1 {
		t.Fatalf("%q arrived: %v", service.messages, err)
	}
	var line struct{ Msg, Error string }
	if err := json.Unmarshal([]byte(service.messages[0]), &line); err != nil || line.Msg != "hostboot failed" || line.Error != cause.Error() {
		t.Errorf("the line is %s: %v", service.messages[0], err)
	}
}
