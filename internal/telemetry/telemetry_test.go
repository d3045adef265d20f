package telemetry

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"sandbar/internal/guest"
)

func TestAnAgentsWordsAreNotLogged(t *testing.T) {
	var log bytes.Buffer
	NewLogger(&log).Warn("failed", "error", fmt.Errorf("start: %w", &guest.Error{Kind: guest.ErrNotFound, Message: "no /private"}))
	if got := log.String(); strings.Contains(got, "private") || !strings.Contains(got, "start: the agent's error "+guest.ErrorCode(guest.ErrNotFound)) {
		t.Errorf("logged %s", got)
	}
}

func TestAnAbortedReplyIsCounted(t *testing.T) {
	var got Served
	handler := Requests(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusPartialContent)
		panic(http.ErrAbortHandler)
	}), func(served Served) { got = served })
	defer func() {
		if cause := recover(); cause == nil || got.Status != http.StatusPartialContent || got.Method != "OTHER" || got.Route != RoutePort {
			t.Errorf("recovered %v after counting %+v", cause, got)
		}
	}()
	handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest("BREW", "/pot", nil))
}

func TestCollectorSettings(t *testing.T) {
	const prefix = "OTEL_EXPORTER_OTLP_"
	const endpoint = prefix + "ENDPOINT=http://127.0.0.1:1/"
	if to, err := newCollector([]string{prefix + "HEADERS=a=b"}); to != nil || err != nil {
		t.Errorf("with no endpoint, got %v, %v; want no export", to, err)
	}
	to, err := newCollector([]string{endpoint, prefix + "HEADERS=a=b%20c, d=e="})
	if err != nil || to.url != "http://127.0.0.1:1/v1/traces" || to.header.Get("a") != "b c" || to.header.Get("d") != "e=" {
		t.Errorf("got %+v, %v", to, err)
	}
	for name, value := range map[string]string{"TRACES_ENDPOINT": "private:4318", "PROTOCOL": "grpc", "TIMEOUT": "0", "HEADERS": "private"} {
		_, err := newCollector([]string{endpoint, prefix + name + "=" + value})
		if err == nil || !strings.Contains(err.Error(), prefix+name) || strings.Contains(err.Error(), "private") {
			t.Errorf("%s=%s gave %v; want an error that names the variable", name, value, err)
		}
	}
}
