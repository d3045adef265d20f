package console_test

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"sandbar/internal/console"
)

var pages = console.New("https://data.example.test/")

func request(method, path string, headers ...string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, path, nil), httptest.NewRecorder()
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	pages.ServeHTTP(w, r)
	return w
}

func TestPolicy(t *testing.T) {
	policy := request(http.MethodGet, console.Root).Header().Get("Content-Security-Policy") + ";"
	for _, directive := range []string{
		"default-src 'none';", "script-src 'self';", "frame-ancestors 'none';", "require-trusted-types-for 'script';",
		"connect-src 'self' https://data.example.test wss://data.example.test;",
	} {
		if !strings.Contains(policy, directive) {
			t.Errorf("%q lacks %q", policy, directive)
		}
	}
}

func TestOnlyAssetsAreCached(t *testing.T) {
	page := request(http.MethodGet, console.Root)
	if got := page.Header().Get("Cache-Control"); got != "no-store" {
		t.Errorf("the page has Cache-Control %q", got)
	}
	root := regexp.MustCompile(`/console/[0-9a-f]+/`).FindString(page.Body.String())
	for name, mediaType := range map[string]string{
		"app/main.js": "text/javascript", "app/style.css": "text/css", "app/icon.svg": "image/svg+xml",
		"xterm/xterm.mjs": "text/javascript", "xterm/LICENSE": "text/plain",
	} {
		got := request(http.MethodGet, root+name)
		if header := got.Header(); got.Code != http.StatusOK || !strings.HasPrefix(header.Get("Content-Type"), mediaType) ||
			!strings.Contains(header.Get("Cache-Control"), "immutable") || header.Get("X-Content-Type-Options") != "nosniff" {
			t.Errorf("%s = %d %v", name, got.Code, header)
		}
	}
	if got := request(http.MethodGet, root+"xterm/xterm.mjs", "Accept-Encoding", "gzip"); got.Body.Len() > 128<<10 {
		t.Errorf("the largest asset is sent as %d bytes", got.Body.Len())
	}
	// During an upgrade, another release's file may be asked for, and exist a moment later.
	for _, path := range []string{"/console/0123/app/main.js", "/console/app/main.js", root, root + "app", root + "app/../../console.go"} {
		if got := request(http.MethodGet, path); got.Code != http.StatusNotFound || got.Header().Get("Cache-Control") != "no-store" {
			t.Errorf("%s = %d %v", path, got.Code, got.Header())
		}
	}
}

func TestPaths(t *testing.T) {
	for path, want := range map[string]bool{"/": true, "/console": true, "/console/a": true, "/consoles": false, "/v1/console/": false} {
		if got := pages.Owns(httptest.NewRequest(http.MethodGet, path, nil)); got != want {
			t.Errorf("Owns(%s) = %v", path, got)
		}
	}
	for _, path := range []string{"/", "/console"} {
		if got := request(http.MethodGet, path); got.Code != http.StatusFound || got.Header().Get("Location") != console.Root {
			t.Errorf("%s = %d %v", path, got.Code, got.Header())
		}
	}
	if got := request(http.MethodPost, console.Root); got.Code != http.StatusMethodNotAllowed {
		t.Errorf("POST = %d", got.Code)
	}
}
