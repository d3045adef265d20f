package host

import (
	"context"
	"sync"
	"time"

	"sandbar/internal/guest"
	"sandbar/internal/host/access"
	"sandbar/internal/sandbox"
)

// drainTime is how long single calls may go on once a pause or suspend is asked for.
const drainTime = 3 * time.Second

// door lets the data plane at one sandbox's guest, and notes its activity.
type door struct {
	changed func()

	mu      sync.Mutex
	record  *sandbox.Sandbox
	visit   *visit // nil while shut
	refusal error  // set while nobody new may come in
	seen    sandbox.Activity
	inside  map[sandbox.Source]int
	entered bool // since used was last asked
}

// visit is one stretch of time for which the door is open.
type visit struct {
	client         *guest.Client
	run, drain     context.Context
	endRun, endUse context.CancelCauseFunc
	users          sync.WaitGroup
}

func (d *door) enter(source sandbox.Source) (*access.Guest, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.refusal != nil {
		return nil, d.refusal
	}
	v := d.visit
	v.users.Add(1)
	d.inside[source]++
	d.entered = d.entered || source != ""
	return &access.Guest{Sandbox: d.record, Client: v.client, Context: v.run, Drain: v.drain, Release: sync.OnceFunc(func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.inside[source]--
		d.seen = d.seen.With(source, time.Now())
		v.users.Done()
	})}, nil
}

// open lets callers in if allowed, which is asked under the lock that shut takes.
func (d *door) open(record *sandbox.Sandbox, client *guest.Client, allowed func() bool) {
	defer d.changed()
	d.mu.Lock()
	defer d.mu.Unlock()
	if !allowed() {
		return
	}
	if d.visit == nil {
		d.visit = &visit{client: client}
		d.visit.run, d.visit.endRun = context.WithCancelCause(context.Background())
		d.visit.drain, d.visit.endUse = context.WithCancelCause(d.visit.run)
	}
	d.record, d.refusal = record, nil
}

// bar keeps newcomers waiting, and leaves those inside be.
func (d *door) bar() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.refusal = access.ErrBusy
}

// shut refuses newcomers with cause, and ends every use after at most grace.
func (d *door) shut(cause error, grace time.Duration) {
	defer d.changed()
	d.mu.Lock()
	v := d.visit
	d.visit, d.refusal = nil, cause
	d.mu.Unlock()
	if v == nil {
		return
	}
	v.endUse(cause)
	left := make(chan struct{})
	go func() {
		v.users.Wait()
		close(left)
	}()
	select {
	case <-left:
	case <-time.After(grace):
	}
	v.endRun(cause)
}

// activity counts whoever is inside as active now.
func (d *door) activity() sandbox.Activity {
	d.mu.Lock()
	defer d.mu.Unlock()
	for source, count := range d.inside {
		if count > 0 {
			d.seen = d.seen.With(source, time.Now())
		}
	}
	return d.seen
}

// used says whether anyone is inside, or has been since the last call.
func (d *door) used() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	used := d.entered || d.inside[sandbox.SourceAccess]+d.inside[sandbox.SourceCommand] > 0
	d.entered = false
	return used
}

func (d *door) note(source sandbox.Source) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.seen = d.seen.With(source, time.Now())
}
