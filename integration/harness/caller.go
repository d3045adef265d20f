package harness

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
)

// Object is a JSON object.
type Object = map[string]any

// Caller makes raw HTTP requests with one key. It never retries.
type Caller struct {
	// URL is the management API and DataURL the load balancer.
	URL, DataURL string
	Key          string

	stack *Stack
}

// WithKey returns a Caller with another key or token; "" sends none.
func (c *Caller) WithKey(key string) *Caller {
	other := *c
	other.Key = key
	return &other
}

// Via returns a Caller whose data-plane requests go straight to one host.
func (c *Caller) Via(host Host) *Caller {
	other := *c
	other.DataURL = host.URL
	return &other
}

// Context ends after Patience, or with the test. Unlike t.Context it also works in clean-up.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), Patience())
	t.Cleanup(cancel)
	return ctx
}

// Request prepares a request to a path of the management API, or to a whole URL.
// A body that is a string or []byte goes as it is, and any other as JSON.
// headers are names and values in turn; an empty value removes a header. All
// but a GET carries a fresh Idempotency-Key.
func (c *Caller) Request(t testing.TB, method, target string, body any, headers ...string) *http.Request {
	t.Helper()
	var payload []byte
	switch body := body.(type) {
	case nil:
	case string:
		payload = []byte(body)
	case []byte:
		payload = body
	default:
		var err error
		if payload, err = json.Marshal(body); err != nil {
			t.Fatal(err)
		}
	}
	if strings.HasPrefix(target, "/") {
		target = c.URL + target
	}
	request, err := http.NewRequestWithContext(Context(t), method, target, bytes.NewReader(payload))
	if err != nil {
		t.Fatal(err)
	}
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	if c.Key != "" {
		request.Header.Set("Authorization", "Bearer "+c.Key)
	}
	if method != http.MethodGet {
		request.Header.Set("Idempotency-Key", rand.Text())
	}
	for i := 0; i+1 < len(headers); i += 2 {
		request.Header.Del(headers[i])
		if headers[i+1] != "" {
			request.Header.Set(headers[i], headers[i+1])
		}
	}
	return request
}

// Do sends a Request and reads the whole reply, whatever its status.
func (c *Caller) Do(t testing.TB, method, target string, body any, headers ...string) *Reply {
	t.Helper()
	reply, err := Send(c.Request(t, method, target, body, headers...))
	if err != nil {
		t.Fatal(err)
	}
	return reply
}

// Get is Do for a GET that must answer 200.
func (c *Caller) Get(t testing.TB, target string) *Reply {
	t.Helper()
	return c.Do(t, http.MethodGet, target, nil).Expect(t, http.StatusOK)
}

// Send is Do for other goroutines, and for requests that may be cut.
func Send(request *http.Request) (*Reply, error) {
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply := &Reply{Status: response.StatusCode, Header: response.Header, request: request.Method + " " + request.URL.Path}
	if reply.Body, err = io.ReadAll(response.Body); err != nil {
		return nil, fmt.Errorf("%s: %w", reply.request, err)
	}
	return reply, nil
}

// Reply is a whole HTTP response.
type Reply struct {
	Status int
	Header http.Header
	Body   []byte

	request string
}

func (r *Reply) String() string { return fmt.Sprintf("%s: %d %.2000s", r.request, r.Status, r.Body) }

// Expect ends the test unless the reply has this status.
func (r *Reply) Expect(t testing.TB, status int) *Reply {
	t.Helper()
	if r.Status != status {
		t.Fatalf("want status %d; %s", status, r)
	}
	return r
}

// Decode reads the JSON body into v.
func (r *Reply) Decode(t testing.TB, v any) {
	t.Helper()
	if err := json.Unmarshal(r.Body, v); err != nil {
		t.Fatalf("%v; %s", err, r)
	}
}

// Value returns what a path such as "data.0.id" names in the JSON body, or nil.
func (r *Reply) Value(path string) any {
	var value any
	if json.Unmarshal(r.Body, &value) != nil {
		return nil
	}
	for step := range strings.SplitSeq(path, ".") {
		switch parent := value.(type) {
		case Object:
			value = parent[step]
		case []any:
			i, err := strconv.Atoi(step)
			if err != nil || i < 0 || i >= len(parent) {
				return nil
			}
			value = parent[i]
		default:
			return nil
		}
	}
	return value
}

// Text is Value for a string; it is "" for anything else.
func (r *Reply) Text(path string) string {
	text, _ := r.Value(path).(string)
	return text
}
