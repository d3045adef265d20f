package mcp

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"sandbar/client"
	"sandbar/client/wire"
)

func TestTheAgentIsToldWhatIsLeftOfASandbox(t *testing.T) {
	savedAt := time.Date(2020, 2, 3, 12, 0, 0, 0, time.UTC)
	for want, box := range map[string]wire.Sandbox{
		"last saved at 2020-02-03T12:00:00Z, and what it did after that is not saved": {State: "failed", SavedAt: &savedAt, UnsavedWorkLost: true},
		"None of its state was saved":                   {State: "failed", UnsavedWorkLost: true},
		"files were last saved at 2020-02-03T13:00:00Z": {State: "failed", SavedAt: &savedAt, DiskSavedAt: new(savedAt.Add(time.Hour)), UnsavedWorkLost: true},
		"its files are saved":                           {State: "failed", SavedAt: &savedAt},
		"sandbar start sbx_1":                           {ID: "sbx_1", State: "stopped", SavedAt: &savedAt},
	} {
		if got := viewOf(box).Note; !strings.Contains(got, want) {
			t.Errorf("the note on %+v is %q; want %q", box, got, want)
		}
	}
	if got := viewOf(wire.Sandbox{State: "suspended", SavedAt: &savedAt}).Note; got != "" {
		t.Errorf("a sandbox that wakes by itself has the note %q", got)
	}
}

func TestMetadataIsReadExactly(t *testing.T) {
	// The second sandbox's workspace is a number, so it is not the workspace "7".
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"data":[{"id":"sbx_1","metadata":{"mcp_workspace":"7","n":9007199254740993}},{"id":"sbx_2","metadata":{"mcp_workspace":7}}]}`)
	}))
	defer service.Close()
	c, err := client.New(client.Config{URL: service.URL, APIKey: "key"})
	if err != nil {
		t.Fatal(err)
	}
	boxes, err := (&server{Options: Options{Workspace: "7"}, client: c}).sandboxes(t.Context())
	if err != nil || len(boxes) != 1 || boxes[0].Metadata.Get("n") != int64(1<<53+1) {
		t.Errorf("the workspace has %+v, %v", boxes, err)
	}
}

// Existing sandboxes hold these fingerprints, and are unusable under any other.
func TestNetworkFingerprintsAreStable(t *testing.T) {
	listed := wire.NetworkPolicy{Version: "v1", Egress: wire.Egress{DefaultAction: "allow", Allow: []wire.Destination{}}}
	for hashed, policy := range map[string]wire.PolicyDocument{
		`[{"version":"v1","egress":{"default_action":"deny"}},["npm","pypi"]]`:             nil,
		`[{"egress":{"allow":[],"default_action":"allow"},"version":"v1"},["npm","pypi"]]`: listed.Document(),
	} {
		got, err := newNetwork(policy, []string{"pypi", "npm"})
		if want := fmt.Sprintf("%.8x", sha256.Sum256([]byte(hashed))); err != nil || got.fingerprint != want {
			t.Errorf("the fingerprint of %v is %s, %v; want %s", policy, got.fingerprint, err, want)
		}
	}
}

func TestAToolTakesEitherFormOfAnID(t *testing.T) {
	const id, short = "sbx_01234567-89ab-7def-8123-456789abcdef", "0123456789ab7def8123456789abcdef"
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"id":"`+id+`","metadata":{"mcp_workspace":"mine"}}`)
	}))
	defer service.Close()
	c, err := client.New(client.Config{URL: service.URL, APIKey: "key"})
	if err != nil {
		t.Fatal(err)
	}
	s := &server{Options: Options{Workspace: "mine"}, client: c}
	for given, taken := range map[string]bool{id: true, short: true, short[:31]: false, "../" + short[3:]: false} {
		if box, err := s.owned(t.Context(), target{SandboxID: given}); (err == nil) != taken || taken && box.ID != id {
			t.Errorf("%s gave %q, %v", given, box.ID, err)
		}
	}
}
