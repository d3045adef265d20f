package api_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"sandbar/internal/api"
	"sandbar/internal/api/e2b"
	"sandbar/internal/api/rest"
)

// FuzzRequests sends any query, header and body to any tenant's route of either
// dialect. Nothing that a caller sends may be answered as the service's own fault.
func FuzzRequests(f *testing.F) {
	s := newService(f, 0)
	owner := s.newTenant()
	s.admin("PUT", "/organizations/"+owner.org+"/limits", `{"requests_per_second": 100000}`).expect(200)
	box := s.newSandbox(owner.org, false)
	var routes []rest.Route
	for _, route := range append(api.Routes(s.Config), e2b.New(nil, nil, nil).Routes()...) {
		// Without deletions, the sandbox lasts.
		if route.Access != rest.Admin && route.Method != rest.AnyMethod && route.Method != http.MethodDelete {
			routes = append(routes, route)
		}
	}
	for i := range routes {
		f.Add(uint8(i), "name", "limit=1&cursor=e30&metadata=a%3Db&path=/a", "wait=1",
			`{"name": "a", "timeout": 1, "template": "base", "templateID": "base", "path": "/a", "command": ["a"], "port": 1}`)
	}
	ofSandbox, wildcard := regexp.MustCompile(`/sandboxes/\{[^}]*}`), regexp.MustCompile(`\{[^}]*}`)
	f.Fuzz(func(t *testing.T, which uint8, name, query, header, body string) {
		route := routes[int(which)%len(routes)]
		// Some routes wait for a host, and there is none.
		ctx, cancel := context.WithTimeout(t.Context(), 250*time.Millisecond)
		defer cancel()
		request := newRequest(owner.key, route.Method, "/", body).WithContext(ctx)
		request.URL.Path = wildcard.ReplaceAllLiteralString(ofSandbox.ReplaceAllLiteralString(route.Path, "/sandboxes/"+box), name)
		request.URL.RawQuery = query
		for _, field := range []string{"Prefer", "Range", "Last-Event-ID", "X-Request-Id", "Cookie"} {
			request.Header.Set(field, header)
		}
		got := httptest.NewRecorder()
		s.handler.ServeHTTP(got, request)
		if got.Code == http.StatusInternalServerError && ctx.Err() == nil || strings.Contains(got.Body.String(), owner.key) {
			t.Errorf("%s %s gives %d %s", route.Method, request.URL, got.Code, got.Body)
		}
	})
}
