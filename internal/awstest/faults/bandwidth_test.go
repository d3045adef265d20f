package faults

import (
	"bytes"
	"crypto/rand"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestBandwidthIsSharedByOneComponentsCalls(t *testing.T) {
	content := make([]byte, 5*copySize)
	_, _ = rand.Read(content) // never fails
	// A bucket starts full, so the first of the pieces takes no time.
	for _, tt := range []struct {
		callers []string
		want    time.Duration
	}{
		{[]string{"hostd-0"}, 4 * time.Second},
		{[]string{"hostd-0", "hostd-0"}, 9 * time.Second},
		{[]string{"hostd-0", "hostd-1"}, 4 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			fault, began := Bandwidth(copySize), time.Now()
			var calls sync.WaitGroup
			for _, component := range tt.callers {
				calls.Go(func() {
					x := &exchange{call: &Call{Component: component}, request: httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil)}
					reply := httptest.NewRecorder()
					fault.serve(x, reply, func(w http.ResponseWriter) { _, _ = w.Write(content) })
					if !bytes.Equal(reply.Body.Bytes(), content) {
						t.Errorf("%s received other bytes than were sent", component)
					}
				})
			}
			calls.Wait()
			if took := time.Since(began); took != tt.want {
				t.Errorf("%v took %s on the fake clock, want %s", tt.callers, took, tt.want)
			}
		})
	}
}
