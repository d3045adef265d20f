package blockserver

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"sandbar/internal/snapshot"
	"sandbar/internal/snapshot/cache"
	"sandbar/internal/syncutil"
)

const (
	// longWait is how long a read may take before hostd hears of it.
	longWait = 2 * time.Second
	// openerCheck is how often a read that waits looks whether its process has been killed.
	openerCheck = 100 * time.Millisecond
	// A read that failed is tried again after a pause, which doubles between these two.
	firstRetry, lastRetry = 50 * time.Millisecond, time.Second
)

// Wait is a read that is not being answered.
type Wait struct {
	Process int
	Entry   cache.ID
	// Cause is its last error, if it has had one.
	Cause string
	// Damaged names the object, if it was found missing or corrupt.
	Damaged string
	Missing bool
}

func (w Wait) damage() error {
	switch {
	case w.Damaged == "":
		return nil
	case w.Missing:
		return &snapshot.DamageError{Object: w.Damaged, Err: snapshot.ErrMissing}
	}
	return &snapshot.DamageError{Object: w.Damaged, Err: snapshot.ErrCorrupt}
}

// waits has the reads that are under way.
type waits struct {
	damage syncutil.Signal

	mu      sync.Mutex
	pending map[*Wait]time.Time
}

func newWaits() *waits { return &waits{damage: syncutil.NewSignal(), pending: map[*Wait]time.Time{}} }

// outlast repeats try until it succeeds, or the process that asked has been killed. No error
// may reach a guest: it would take one for its disk's, and its monitor dies of one in its memory.
// Damage is no exception. hostd hears of it, and ends the VM.
func (all *waits) outlast(ctx context.Context, entry cache.ID, try func(context.Context) error) error {
	wait := &Wait{Process: openerOf(ctx), Entry: entry}
	all.update(func() { all.pending[wait] = time.Now() })
	defer all.update(func() { delete(all.pending, wait) })

	// A process cannot end, even of SIGKILL, until the request that it waits for has been answered.
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	watching := time.AfterFunc(openerCheck, func() {
		for !isDying(wait.Process) && syncutil.Sleep(ctx, openerCheck) {
		}
		giveUp()
	})
	defer watching.Stop()

	for pause := firstRetry; ; pause = min(2*pause, lastRetry) {
		err := try(ctx)
		if err == nil {
			return nil
		}
		all.update(func() { wait.Cause = err.Error() })
		if damage, found := errors.AsType[*snapshot.DamageError](err); found {
			all.update(func() { wait.Damaged, wait.Missing = damage.Object, errors.Is(damage, snapshot.ErrMissing) })
			all.damage.Notify()
		}
		if !syncutil.Sleep(ctx, pause) {
			return fmt.Errorf("process %d is ending", wait.Process)
		}
	}
}

func (all *waits) update(change func()) {
	all.mu.Lock()
	defer all.mu.Unlock()
	change()
}

// long returns the reads that have waited long or have met damage, one for each process and entry.
func (all *waits) long() (long []Wait) {
	all.mu.Lock()
	defer all.mu.Unlock()
	seen := map[Wait]bool{}
	for wait, since := range all.pending {
		kind := Wait{Process: wait.Process, Entry: wait.Entry, Damaged: wait.Damaged}
		if !seen[kind] && (wait.Damaged != "" || time.Since(since) > longWait) {
			seen[kind], long = true, append(long, *wait)
		}
	}
	return long
}
