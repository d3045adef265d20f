//go:build linux

package agent

import (
	"container/list"
	"context"
	"fmt"
	"sync"
	"time"

	"sandbar/internal/guest"
	"sandbar/internal/guest/wire"
)

const (
	replayFor   = time.Minute
	bindFor     = 10 * time.Minute
	maxOnceKeys = 8192
)

// onceTable implements guest.Once.
type onceTable struct {
	mu    sync.Mutex
	now   time.Duration
	byKey map[string]*list.Element
	byUse list.List // of *onceEntry, least recently used first
}

type onceEntry struct {
	key, fingerprint string
	usedAt           time.Duration

	turn      chan struct{} // holding its one slot guards the fields below
	reply     []byte
	repliedAt time.Duration
}

func (t *onceTable) do(ctx context.Context, h wire.Header, run func() ([]byte, error)) ([]byte, error) {
	if h.Key == "" {
		return run()
	}
	entry := t.use(h)
	if entry.fingerprint != h.Fingerprint {
		return nil, fmt.Errorf("idempotency %w", guest.ErrKeyReused)
	}
	select {
	case entry.turn <- struct{}{}:
		defer func() { <-entry.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if entry.reply != nil && t.clock()-entry.repliedAt <= replayFor {
		return entry.reply, nil
	}
	reply, err := run()
	if err == nil && !h.Rerun {
		entry.reply, entry.repliedAt = reply, t.clock()
	}
	return reply, err
}

func (t *onceTable) use(h wire.Header) *onceEntry {
	t.mu.Lock()
	defer t.mu.Unlock()
	element := t.byKey[h.Key]
	if element == nil {
		if t.byKey == nil {
			t.byKey = map[string]*list.Element{}
		}
		element = t.byUse.PushBack(&onceEntry{key: h.Key, fingerprint: h.Fingerprint, turn: make(chan struct{}, 1)})
		t.byKey[h.Key] = element
	}
	t.byUse.MoveToBack(element)
	entry, _ := element.Value.(*onceEntry)
	entry.usedAt = t.now
	t.expire()
	return entry
}

func (t *onceTable) clock() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.now
}

func (t *onceTable) age(elapsed time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.now += elapsed
	t.expire()
}

func (t *onceTable) expire() {
	for front := t.byUse.Front(); front != nil; front = t.byUse.Front() {
		entry, _ := front.Value.(*onceEntry)
		if len(t.byKey) <= maxOnceKeys && t.now-entry.usedAt <= bindFor {
			return
		}
		t.byUse.Remove(front)
		delete(t.byKey, entry.key)
	}
}
