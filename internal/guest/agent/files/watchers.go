//go:build linux

package files

import (
	"crypto/rand"
	"fmt"
	"sync"

	"sandbar/internal/guest"
)

const maxWatchers = 128

// Watchers holds the watchers that are polled.
type Watchers struct {
	mu   sync.Mutex
	byID map[string]*queue
}

type queue struct {
	watcher *Watcher

	mu       sync.Mutex
	events   []guest.FileEvent
	lastKey  string
	lastPoll []guest.FileEvent
}

func (q *queue) push(event guest.FileEvent, _ bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.events) == guest.MaxEvents {
		event = guest.FileEvent{Seq: event.Seq, Kind: guest.Overflow}
	}
	if len(q.events) <= guest.MaxEvents {
		q.events = append(q.events, event)
	}
}

// Create starts a watcher and returns its id.
func (ws *Watchers) Create(actor *Actor, spec guest.WatchSpec) (string, error) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if len(ws.byID) >= maxWatchers {
		return "", fmt.Errorf("%w: there are %d watchers already", guest.ErrExhausted, maxWatchers)
	}
	q := &queue{}
	var err error
	if q.watcher, err = actor.NewWatcher(spec, q.push); err != nil {
		return "", err
	}
	go q.watcher.Run()
	if ws.byID == nil {
		ws.byID = map[string]*queue{}
	}
	id := rand.Text()
	ws.byID[id] = q
	return id, nil
}

func (ws *Watchers) find(id string, remove bool) (*queue, error) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	q := ws.byID[id]
	if q == nil {
		return nil, fmt.Errorf("watcher %.64q: %w", id, guest.ErrNotFound)
	}
	if remove {
		delete(ws.byID, id)
	}
	return q, nil
}

// Poll drains a watcher's queue. The same non-empty key repeats the last poll.
func (ws *Watchers) Poll(id, key string) ([]guest.FileEvent, error) {
	q, err := ws.find(id, false)
	if err != nil {
		return nil, err
	}
	q.watcher.catchUp()
	q.mu.Lock()
	defer q.mu.Unlock()
	if key == "" || key != q.lastKey {
		q.lastKey, q.lastPoll, q.events = key, q.events, nil
	}
	return q.lastPoll, nil
}

// Remove ends a watcher.
func (ws *Watchers) Remove(id string) error {
	q, err := ws.find(id, true)
	if err == nil {
		q.watcher.Close()
	}
	return err
}
