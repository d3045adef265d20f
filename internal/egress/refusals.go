package egress

import (
	"errors"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// MaxRefusals is how many distinct refusals a gate remembers.
const MaxRefusals = 100

// The kinds of Refusal.
const (
	KindLookup     = "dns"
	KindConnection = "tcp"
	KindRequest    = "http"
)

// Refusal is something that a guest tried and was not allowed, or that failed.
type Refusal struct {
	Kind string `json:"kind"`
	// Name, Address and Port are each empty if unknown.
	Name    string `json:"name,omitempty"`
	Address string `json:"address,omitempty"`
	Port    uint16 `json:"port,omitempty"`
	Reason  string `json:"reason"`
	// Count is how often it has happened, and Time when it last did.
	Count int       `json:"count"`
	Time  time.Time `json:"time"`
}

// refusedError ends a lookup, connection or request, and is shown to the owner.
type refusedError Refusal

func (e *refusedError) Error() string { return e.Reason }

func refuse(kind, name string, server netip.AddrPort, reason string) error {
	err := &refusedError{Kind: kind, Name: name, Port: server.Port(), Reason: reason}
	if server.Addr().IsValid() {
		err.Address = server.Addr().String()
	}
	return err
}

type refusalLog struct {
	total atomic.Int64

	mu      sync.Mutex
	entries []Refusal
}

// add records err if it is a refusal. Repeats share an entry, so that a client
// that retries does not push out the rest.
func (l *refusalLog) add(err error) {
	refused, ok := errors.AsType[*refusedError](err)
	if !ok {
		return
	}
	l.total.Add(1)
	entry := Refusal(*refused)
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.IndexFunc(l.entries, func(old Refusal) bool {
		old.Count, old.Time = 0, time.Time{}
		return old == entry
	})
	switch {
	case i >= 0:
		entry.Count = l.entries[i].Count
		l.entries = slices.Delete(l.entries, i, i+1)
	case len(l.entries) == MaxRefusals:
		l.entries = slices.Delete(l.entries, 0, 1)
	}
	entry.Count++
	entry.Time = time.Now().UTC()
	l.entries = append(l.entries, entry)
}

func (l *refusalLog) list() []Refusal {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.entries)
}
