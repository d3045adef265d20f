package vm

import (
	"cmp"
	"context"
	"math"
	"sync"

	"golang.org/x/sync/semaphore"

	"sandbar/internal/settings"
)

const (
	// largeSaveBytes is the most memory and data that a save may cover and still count as small.
	largeSaveBytes = 16 << 30
	// largeDiskSaveBytes is the same for what a background save reads or uploads, which has only seconds.
	largeDiskSaveBytes = 512 << 20
)

// saveTurns bounds the saves that are under way. Each takes some of the daemon's memory,
// and they share the disk and the network. With no bound, a burst of suspends would keep
// every guest frozen until the last was done, and all could run out of time together.
//
// Large saves take minutes, so they wait in a line of their own, and hold up no small one.
// A Manager has one set of lines for saves that end their VM and another for the rest. A checkpoint
// keeps its turn while it waits for disk space, which it may take a suspend to free.
type saveTurns struct {
	small, large *semaphore.Weighted
	largeAbove   int64
}

// newLine sets no bound where the settings have none, as only tests' do.
func newLine(atOnce int) *semaphore.Weighted {
	return semaphore.NewWeighted(int64(cmp.Or(atOnce, math.MaxInt)))
}

func newSaveTurns(set settings.Host) saveTurns {
	return saveTurns{newLine(set.SavesAtOnce), newLine(set.LargeSavesAtOnce), largeSaveBytes}
}

// newDiskSaveTurns is for background saves, so that they take no turn that somebody waits for.
func newDiskSaveTurns(set settings.Host) saveTurns {
	return saveTurns{newLine(set.DiskSavesAtOnce), newLine((set.DiskSavesAtOnce + 3) / 4), largeDiskSaveBytes}
}

// take waits for the turn of a save that covers so many bytes. Turns are given in the order of asking.
func (t saveTurns) take(ctx context.Context, bytes int64) (release func(), err error) {
	line := t.small
	if bytes > t.largeAbove {
		line = t.large
	}
	if line.Acquire(ctx, 1) != nil {
		return nil, context.Cause(ctx)
	}
	return sync.OnceFunc(func() { line.Release(1) }), nil
}
