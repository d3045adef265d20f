package build

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"sandbar/internal/egress"
	"sandbar/internal/sandbox"
)

// planDownload plans an ADD of address, with every name leading to handler.
func planDownload(t *testing.T, address string, secrets map[string][]byte, handler http.HandlerFunc) (*stage, error) {
	t.Helper()
	server := httptest.NewServer(handler)
	defer server.Close()
	recipe := parse(t, "FROM scratch\nADD "+address+" /file")
	recipe.Secrets = secrets
	j := jobOf(t, recipe, sandbox.Image{})
	j.Org = sandbox.BuiltinOrg // which has no egress cap to read
	j.DialUnder = func(ctx context.Context, _ egress.Rules, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, server.Listener.Addr().String())
	}
	j.spool, _ = j.newSpool()
	defer j.closeSources()
	return j.planStage(t.Context(), 0)
}

func TestDownloadLogins(t *testing.T) {
	secrets := map[string][]byte{
		"HTTP_AUTH_TOKEN_a.test": []byte("token\n"), "HTTP_AUTH_HEADER_a.test": []byte("loses"), "HTTP_AUTH_HEADER_b.test": []byte("Basic Yg=="),
	}
	keys := map[string]bool{}
	for address, want := range map[string]string{
		"http://a.test/":                       "[Bearer token]",
		"http://b.test:8080/":                  "[Basic Yg==]",
		"http://c.test/":                       "[]",
		"http://a.test/?to=/moved":             "[Bearer token][Bearer token]",
		"http://a.test/?to=http://c.test/":     "[Bearer token][]",
		"http://a.test/?to=http://sub.a.test/": "[Bearer token][]",
		"http://a.test/?to=http://a.test:81/":  "[Bearer token][]",
	} {
		var got strings.Builder
		planned, err := planDownload(t, address, secrets, func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(&got, r.Header["Authorization"])
			if to := r.FormValue("to"); to != "" {
				http.Redirect(w, r, to, http.StatusFound)
			}
		})
		if err != nil || got.String() != want {
			t.Fatalf("%s was sent %s, want %s (%v)", address, &got, want, err)
		}
		if strings.HasSuffix(address, ".test/") {
			keys[planned.key] = true
		}
	}
	if len(keys) != 1 {
		t.Error("a login changes the cache key")
	}
}

func TestLoginIsNotSentInTheClear(t *testing.T) {
	for _, tt := range []struct {
		from, to string
		kept     bool
	}{{"https://a.test/", "http://a.test/", false}, {"http://a.test/", "https://a.test/", true}} {
		next := httptest.NewRequestWithContext(t.Context(), http.MethodGet, tt.to, nil)
		next.Header.Set("Authorization", "secret")
		err := checkRedirect(next, []*http.Request{httptest.NewRequestWithContext(t.Context(), http.MethodGet, tt.from, nil)})
		if err != nil || (next.Header.Get("Authorization") != "") != tt.kept {
			t.Errorf("from %s to %s: %v, %v", tt.from, tt.to, next.Header, err)
		}
	}
}

func TestFailedDownloadHidesItsLogin(t *testing.T) {
	for _, tt := range []struct{ secret, location, want string }{
		{"hunter2", "http://hunter2.test/gone", "****.test answered 404"},
		{"hunter2", "http://[hunter2", "****"},
		{"hunter2\nmore", "", "invalid header"},
		{"hunter2", "/", "more than 10 times"},
	} {
		secrets := map[string][]byte{"HTTP_AUTH_TOKEN_a.test": []byte(tt.secret)}
		_, err := planDownload(t, "http://a.test/", secrets, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/gone" {
				http.NotFound(w, r)
				return
			}
			w.Header().Set("Location", tt.location)
			w.WriteHeader(http.StatusFound)
		})
		if !onlyForUser(err) || !strings.Contains(err.Error(), tt.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("a redirect to %q gives %v, want %q", tt.location, err, tt.want)
		}
	}
}
