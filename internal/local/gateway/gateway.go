// Package gateway stands in for an API Gateway HTTP API in front of one Lambda,
// limits included, so that what works locally works on AWS.
package gateway

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"mime"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-lambda-go/events"
	"github.com/google/uuid"

	"sandbar/internal/local/trigger"
)

// Timeout is the longest that API Gateway waits for its function.
const Timeout = 30 * time.Second

const (
	maxBody = 10 << 20
	// maxHead covers the request line and the headers.
	maxHead = 10240
)

// New returns a handler that turns each request into a payload 2.0 event.
func New(function trigger.Function) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if headSize(r) > maxHead {
			refuse(w, http.StatusRequestHeaderFieldsTooLarge)
			return
		}
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
			refuse(w, http.StatusRequestEntityTooLarge)
			return
		} else if err != nil {
			refuse(w, http.StatusBadRequest)
			return
		}

		event := Event(r, body)
		w.Header().Set("Apigw-Requestid", event.RequestContext.RequestID)
		var reply events.APIGatewayV2HTTPResponse
		// A Lambda never learns that its caller left.
		err = function.Invoke(context.WithoutCancel(r.Context()), event, &reply)
		if err == nil {
			err = respond(w, reply)
		}
		switch {
		case err == nil:
			return
		case errors.Is(err, trigger.ErrEventTooLarge):
			refuse(w, http.StatusRequestEntityTooLarge)
		case errors.Is(err, context.DeadlineExceeded):
			refuse(w, http.StatusServiceUnavailable)
		default:
			refuse(w, http.StatusInternalServerError)
		}
		slog.Error("the gateway refused a request", "error", err)
	})
}

func headSize(r *http.Request) int {
	size := len(r.Method) + len(r.RequestURI) + len(r.Proto) + len(r.Host)
	for name, values := range r.Header {
		for _, value := range values {
			size += len(name) + len(value)
		}
	}
	return size
}

// Event describes r as API Gateway does on its $default route and stage.
func Event(r *http.Request, body []byte) events.APIGatewayV2HTTPRequest {
	now := time.Now().UTC()
	source, _, _ := net.SplitHostPort(r.RemoteAddr)
	event := events.APIGatewayV2HTTPRequest{
		Version:        "2.0",
		RouteKey:       "$default",
		RawPath:        r.URL.EscapedPath(),
		RawQueryString: r.URL.RawQuery,
		Headers:        map[string]string{},
		Body:           string(body),
		RequestContext: events.APIGatewayV2HTTPRequestContext{
			RouteKey: "$default", Stage: "$default", APIID: "local", AccountID: "000000000000",
			RequestID: uuid.NewString(), DomainName: r.Host,
			Time: now.Format("02/Jan/2006:15:04:05 -0700"), TimeEpoch: now.UnixMilli(),
			HTTP: events.APIGatewayV2HTTPRequestContextHTTPDescription{
				Method: r.Method, Path: r.URL.Path, Protocol: r.Proto, SourceIP: source, UserAgent: r.UserAgent(),
			},
		},
	}
	for name, values := range r.Header {
		switch name = strings.ToLower(name); name {
		case "cookie":
			event.Cookies = strings.Split(strings.Join(values, "; "), "; ")
		case "connection", "upgrade", "expect":
		default:
			event.Headers[name] = strings.Join(values, ",")
		}
	}
	event.Headers["host"] = r.Host
	event.Headers["content-length"] = fmt.Sprint(len(body))
	event.Headers["x-forwarded-for"] = source
	event.Headers["x-forwarded-proto"] = "http"
	if r.URL.RawQuery != "" {
		event.QueryStringParameters = map[string]string{}
		for name, values := range r.URL.Query() {
			event.QueryStringParameters[name] = strings.Join(values, ",")
		}
	}
	if len(body) > 0 && !isText(r.Header.Get("Content-Type")) {
		event.Body, event.IsBase64Encoded = base64.StdEncoding.EncodeToString(body), true
	}
	return event
}

func isText(contentType string) bool {
	mediaType, _, _ := mime.ParseMediaType(contentType)
	return mediaType == "application/json" || mediaType == "application/xml" || strings.HasPrefix(mediaType, "text/")
}

// respond writes nothing if it returns an error.
func respond(w http.ResponseWriter, reply events.APIGatewayV2HTTPResponse) error {
	if reply.StatusCode < 200 || reply.StatusCode > 599 {
		return fmt.Errorf("the function replied with status %d", reply.StatusCode)
	}
	body := []byte(reply.Body)
	if reply.IsBase64Encoded {
		var err error
		if body, err = base64.StdEncoding.DecodeString(reply.Body); err != nil {
			return fmt.Errorf("decode the function's reply: %w", err)
		}
	}
	// Payload 2.0 has no multiValueHeaders, though the Go type does.
	for name, value := range reply.Headers {
		w.Header().Set(name, value)
	}
	for _, cookie := range reply.Cookies {
		w.Header().Add("Set-Cookie", cookie)
	}
	w.Header().Set("Content-Length", fmt.Sprint(len(body)))
	w.WriteHeader(reply.StatusCode)
	_, _ = w.Write(body) // The caller may have left.
	return nil
}

func refuse(w http.ResponseWriter, status int) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	fmt.Fprintf(w, `{"message":%q}`, http.StatusText(status))
}
