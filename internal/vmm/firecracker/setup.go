package firecracker

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"sandbar/internal/vmm"
)

// setupDigest returns vmm.Info.Setup. It runs the real boot code against a
// recorder, so any change to what a boot sends changes the digest too.
func setupDigest(limits Limits, offers offers) (string, error) {
	var sent recorder
	if err := apiOver(&sent).boot(context.Background(), vmm.SetupSpec(), limits, offers); err != nil {
		return "", fmt.Errorf("describe a boot: %w", err)
	}
	return vmm.SetupDigest(sent.requests), nil
}

// recorder is a transport that keeps each request and answers that it succeeded.
type recorder struct{ requests []string }

func (r *recorder) RoundTrip(request *http.Request) (*http.Response, error) {
	var body []byte
	if request.Body != nil {
		defer request.Body.Close()
		var err error
		if body, err = io.ReadAll(request.Body); err != nil {
			return nil, err
		}
	}
	r.requests = append(r.requests, fmt.Sprintf("%s %s %s", request.Method, request.URL.Path, body))
	return &http.Response{StatusCode: http.StatusNoContent, Header: http.Header{}, Body: http.NoBody, Request: request}, nil
}
