package firecracker

import (
	"encoding/json"
	"io"
	"net/http"
	"path"
	"strings"
	"testing"

	"sandbar/internal/vmm"
)

// driveAPI is a monitor's API that keeps the drives. Like Firecracker, it refuses a field that it does not know.
type driveAPI struct {
	knowsDiscard bool
	drives       map[string]object
	refusals     int
}

func (d *driveAPI) RoundTrip(request *http.Request) (*http.Response, error) {
	reply := &http.Response{StatusCode: http.StatusNoContent, Header: http.Header{}, Body: http.NoBody, Request: request}
	var body object
	err := json.NewDecoder(request.Body).Decode(&body)
	if _, given := body["discard"]; given && !d.knowsDiscard {
		d.refusals++
		reply.StatusCode, reply.Body = http.StatusBadRequest, io.NopCloser(strings.NewReader(`{"fault_message": "unknown field discard"}`))
	} else if dir, id := path.Split(request.URL.Path); dir == "/drives/" {
		d.drives[id] = body
	}
	return reply, err
}

func TestWritableDrivePassesDiscardsOnWhereItCan(t *testing.T) {
	for _, tt := range []struct {
		version  string
		knows    bool
		refusals int
	}{{"1.17.0-dev", false, 0}, {"1.17.0", false, 0}, {"1.18.0", true, 0}, {"1.19.0", false, 1}} {
		monitor := &driveAPI{knowsDiscard: tt.knows, drives: map[string]object{}}
		if err := apiOver(monitor).boot(t.Context(), vmm.Spec{ReadOnly: []string{"layer"}}, DefaultLimits(), offersOf(tt.version)); err != nil {
			t.Fatalf("%s: %v", tt.version, err)
		}
		disk, layer := monitor.drives[diskFile], monitor.drives[readOnlyFile(0)]
		if (disk["discard"] == true) != tt.knows || layer == nil || layer["discard"] != nil || monitor.refusals != tt.refusals {
			t.Errorf("%s: after %d refusals the drives are %v", tt.version, monitor.refusals, monitor.drives)
		}
		if disk["cache_type"] != "Writeback" || disk["path_on_host"] != diskFile || disk["is_read_only"] != false || disk["rate_limiter"] == nil {
			t.Errorf("%s: the writable drive is %v", tt.version, disk)
		}
	}
}
