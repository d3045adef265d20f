package vm

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"sandbar/internal/host/localdisk"
	"sandbar/internal/sandbox"
	"sandbar/internal/settings"
)

// flushCheckInterval is how often a flush that is under way is looked at.
const flushCheckInterval = 250 * time.Millisecond

// TryFlush gives the guest a short time to write out its page cache, and says
// whether it did. It is for work that keeps the memory, and so loses nothing either way.
func (v *VM) TryFlush(ctx context.Context) bool {
	if marked, flushed := v.pausedMark(); marked {
		return flushed
	}
	v.reclaimGuest()
	ctx, cancel := v.WhileAlive(ctx, settings.ForMemory(v.manager.Node.Settings.FlushWait, v.Shape))
	defer cancel()
	err := v.Agent.Sync(ctx)
	if v.flushed = err == nil; !v.flushed {
		slog.Warn("the guest did not flush its disk", "sandbox_id", v.Sandbox, "error", err)
	}
	return v.flushed
}

// Flush is for work that saves the disk without the memory. It waits for as long as
// the disk is being written, and fails with ErrUnflushed if the guest does not finish.
// A guest that was paused before it had flushed runs meanwhile, under the record's settings.
//
// Once the flush has taken longer than FlushWait, overruled is asked at intervals
// for a reason to give up, or "".
func (v *VM) Flush(ctx context.Context, record *sandbox.Sandbox, overruled func() string) error {
	if marked, flushed := v.pausedMark(); flushed {
		return nil
	} else if marked || !v.Running() {
		if err := v.Serve(ctx, record); err != nil {
			return err
		}
	}
	ctx, cancel := v.WhileAlive(ctx, v.manager.Node.Settings.TimeLimit(record.Shape))
	defer cancel()
	synced := make(chan error, 1)
	go func() { synced <- retryAgent(ctx, func() error { return v.Agent.Sync(ctx) }) }()
	why := v.awaitFlush(synced, overruled)
	if v.flushed = why == ""; v.flushed {
		return nil
	}
	if v.Held() {
		why = sandbox.DiskFullMessage
	}
	return fmt.Errorf("%w: %w", ErrUnflushed, sandbox.Errorf(sandbox.CodeOperationFailed,
		"the guest did not flush its disk: %s; nothing was saved or lost, and kill stops it without flushing", why))
}

// awaitFlush returns why it gave up, or "" once the guest has flushed.
func (v *VM) awaitFlush(synced <-chan error, overruled func() string) string {
	patience, began := v.manager.Node.Settings.FlushWait, time.Now()
	for seen, seenAt := v.diskActivity(), began; ; {
		select {
		case err := <-synced:
			if err != nil {
				return "the operation ran out of time"
			}
			return ""
		case <-time.After(flushCheckInterval):
		}
		if time.Since(began) > patience {
			if why := overruled(); why != "" {
				return why
			}
		}
		if activity := v.diskActivity(); activity != seen {
			seen, seenAt = activity, time.Now()
		} else if time.Since(seenAt) > patience {
			return fmt.Sprintf("it wrote nothing for %s", patience)
		}
	}
}

// diskActivity changes whenever the guest writes to its disk, waits for a block, or the host writes
// that out. The host sees all that without help from the guest's agent.
type diskActivity struct {
	modifiedNano int64
	writeback    localdisk.Writeback
	waitedNano   int64
}

func (v *VM) diskActivity() diskActivity {
	return diskActivity{v.manager.Disk.Stat(v.diskFile()).ModifiedNano, v.manager.Disk.Writeback(v.diskFile()), v.waitedAt()}
}
