package registry

import (
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"
)

const (
	throttledAttempts = 8
	longestWait       = time.Minute
)

// patient waits when a registry says 429: as long as it asks, or else ever longer.
type patient struct {
	next http.RoundTripper
	warn func(format string, args ...any)
}

func (p patient) RoundTrip(request *http.Request) (*http.Response, error) {
	for attempt := 1; ; attempt++ {
		response, err := p.next.RoundTrip(request)
		// A body, as a token request may have, is spent.
		if err != nil || response.StatusCode != http.StatusTooManyRequests || attempt == throttledAttempts || request.Body != nil {
			return response, err
		}
		_ = response.Body.Close()
		wait := time.Second << (attempt - 1)
		if asked, err := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 31); err == nil && asked > 0 {
			wait = time.Duration(asked) * time.Second
		}
		wait = min(wait, longestWait)
		p.warn("%s is limiting requests; trying again in %s", request.URL.Host, wait)
		select {
		case <-time.After(wait + rand.N(wait/4)):
		case <-request.Context().Done():
			return nil, request.Context().Err()
		}
	}
}
