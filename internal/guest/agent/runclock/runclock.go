// Package runclock measures the time for which the guest runs. Some VMMs let
// the monotonic clock advance through a pause.
package runclock

import (
	"context"
	"time"
)

const (
	step = time.Second
	// A step that overruns by more than this is taken to span a pause.
	slack = time.Second
)

// Sleep waits for d of running time. It reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	for d > 0 {
		began, wait := time.Now(), min(d, step)
		select {
		case <-ctx.Done():
			return false
		case <-time.After(wait):
		}
		d -= min(time.Since(began), wait+slack)
	}
	return true
}
