package gateway_test

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-lambda-go/events"
	"github.com/aws/aws-lambda-go/lambda"

	"sandbar/internal/local/gateway"
	"sandbar/internal/local/trigger"
)

type (
	event = events.APIGatewayV2HTTPRequest
	reply = events.APIGatewayV2HTTPResponse
)

func serve(r *http.Request, timeout time.Duration, handle func(event) reply) *httptest.ResponseRecorder {
	handler := lambda.NewHandler(func(e event) (reply, error) { return handle(e), nil })
	w := httptest.NewRecorder()
	gateway.New(trigger.Function{Name: "api", Handler: handler, Timeout: timeout}).ServeHTTP(w, r)
	return w
}

func post(body string) *http.Request {
	return httptest.NewRequest(http.MethodPost, "/v1/a%2Fb:pause?x=1&x=2", strings.NewReader(body))
}

func TestRoundTrip(t *testing.T) {
	r := post("\xff\x00")
	r.Header["X-Twice"] = []string{"a", "b"}
	r.Header.Set("Cookie", "c=1; d=2")
	var got event
	w := serve(r, time.Minute, func(e event) reply {
		got = e
		return reply{StatusCode: http.StatusCreated, Body: e.Body, IsBase64Encoded: e.IsBase64Encoded, Cookies: e.Cookies}
	})
	if got.RawPath != "/v1/a%2Fb:pause" || got.QueryStringParameters["x"] != "1,2" || got.Headers["x-twice"] != "a,b" {
		t.Errorf("event = %+v", got)
	}
	if w.Code != http.StatusCreated || w.Body.String() != "\xff\x00" || !slices.Equal(w.Header()["Set-Cookie"], []string{"c=1", "d=2"}) {
		t.Errorf("response = %d %v %q", w.Code, w.Header(), w.Body)
	}
}

func TestLimits(t *testing.T) {
	ok := func(event) reply { return reply{StatusCode: http.StatusOK} }
	longHeader := post("")
	longHeader.Header.Set("X-Long", strings.Repeat("a", 10240))
	for name, tt := range map[string]struct {
		request *http.Request
		handle  func(event) reply
		want    int
	}{
		"4 MB of binary":        {post(strings.Repeat("a", 4<<20)), ok, 200},
		"5 MB, as base64":       {post(strings.Repeat("a", 5<<20)), ok, 413},
		"over the gateway's 10": {post(strings.Repeat("a", 11<<20)), ok, 413},
		"long header":           {longHeader, ok, 431},
		"large reply":           {post(""), func(event) reply { return reply{StatusCode: 200, Body: strings.Repeat("a", 6<<20)} }, 500},
		"no status":             {post(""), func(event) reply { return reply{} }, 500},
		"panic":                 {post(""), func(event) reply { panic("on purpose") }, 500},
	} {
		if got := serve(tt.request, time.Minute, tt.handle).Code; got != tt.want {
			t.Errorf("%s: status %d, want %d", name, got, tt.want)
		}
	}
}

func TestStuckFunctionTimesOut(t *testing.T) {
	w := serve(post(""), time.Millisecond, func(event) reply {
		<-t.Context().Done()
		return reply{}
	})
	if w.Code != http.StatusServiceUnavailable {
		t.Errorf("status %d, want 503", w.Code)
	}
}
