package bench

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// CPUTimes returns how much processor time each part of the machine has used so far.
type CPUTimes func() map[string]time.Duration

// profile adds up what is used in the timed parts of one side's trials. It
// travels in their context, and is read outside those parts.
type profile struct {
	read CPUTimes

	mu         sync.Mutex
	last, used map[string]time.Duration
}

type profileKey struct{}

// begin starts a timed part.
func begin(ctx context.Context) time.Time {
	if p, ok := ctx.Value(profileKey{}).(*profile); ok {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.last = p.read()
	}
	return time.Now()
}

// lap says that a timed part has lasted until now.
func lap(ctx context.Context) {
	if p, ok := ctx.Value(profileKey{}).(*profile); ok {
		p.mu.Lock()
		defer p.mu.Unlock()
		now := p.read()
		for part := range now {
			p.used[part] += now[part] - p.last[part]
		}
		p.last = now
	}
}

func (p *profile) describe(trials int) string {
	var parts []string
	for _, part := range slices.Sorted(maps.Keys(p.used)) {
		parts = append(parts, fmt.Sprintf("%s %.0f", part, p.used[part].Seconds()*1000/float64(trials)))
	}
	return strings.Join(parts, ", ")
}
