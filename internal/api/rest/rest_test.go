package rest_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"sandbar/internal/api/rest"
)

func TestDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"30s": 30 * time.Second, "1.5m": 90 * time.Second, "1.1h": 66 * time.Minute, "2d": 48 * time.Hour, "0.25s": time.Second / 4,
		"": 0, "0s": 0, "0.0m": 0, "-1s": 0, "5": 0, "5ms": 0, "1h30m": 0, "1e3s": 0, "5 s": 0, "5s\n": 0, ".5s": 0,
		"99999999999999999999999d": 0, "000000000000000000000001s": 0,
	} {
		if got, err := rest.Duration("f", text); got != want || (err != nil) != (want == 0) {
			t.Errorf("Duration(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
}

func TestRouting(t *testing.T) {
	router := rest.NewRouter(nil)
	for _, route := range []string{"GET /v1/things/{id}", "POST /v1/things/{id}:poke", "* /v1/things/{id}/proxy/{id2...}"} {
		method, path, _ := strings.Cut(route, " ")
		rest.Raw(router, rest.Route{Method: method, Path: path, Access: rest.Public}, func(c *rest.Call) error {
			return c.Reply(http.StatusOK, c.Param("id")+"|"+c.Param("id2"))
		})
	}
	rest.Raw(router, rest.Route{Method: http.MethodGet, Path: "/broken", Access: rest.SessionToken},
		func(*rest.Call) error { return errors.New("private cause") })
	for _, tt := range []struct {
		request string
		status  int
		body    string
	}{
		{"GET /v1/things/a", 200, `"a|"`},
		{"GET /api/v1/things/a%2Fb:c", 200, `"a/b:c|"`},
		{"POST /v1/things/a:b:poke", 200, `"a:b|"`},
		{"POST /v1/things/a%3Apoke", 200, `"a|"`},
		{"PUT /v1/things/a/proxy", 200, `"a|"`},
		{"GET /v1/things/a/proxy/x//y/", 200, `"a|x//y/"`},
		{"POST /v1/things/a:prod", 400, `"value":"action"`},
		{"POST /v1/things/a", 405, `"invalid_request"`},
		{"GET /v1/things/", 404, `"details":[]`},
		{"GET /v1/things/a/", 404, `"not_found"`},
		{"GET /v1//things/a", 404, `"not_found"`},
		{"GET /v1/x/../things/a", 404, `"not_found"`},
		{"GET /v1/sessions/a/b", 404, `{"error":{"code":"not_found"`},
		{"GET /broken", 500, `{"error":{"code":"internal","message":"something went wrong in the service","retryable":false}}`},
	} {
		method, target, _ := strings.Cut(tt.request, " ")
		reply := httptest.NewRecorder()
		router.ServeHTTP(reply, httptest.NewRequest(method, target, nil))
		if reply.Code != tt.status || !strings.Contains(reply.Body.String(), tt.body) {
			t.Errorf("%s = %d %s; want %d with %s", tt.request, reply.Code, reply.Body, tt.status, tt.body)
		}
	}
}
