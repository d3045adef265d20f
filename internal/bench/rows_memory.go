package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"sandbar/client"
	"sandbar/client/wire"
)

// fillScript writes a file of so many MiB. An emulated guest makes random bytes slowly, so it
// makes only 4 MiB, and writes them again and again from a later start. No two stored
// blocks are then equal, and what repeats is much too far apart for their compression.
const fillScript = `
import os, sys
size, piece, shift = int(sys.argv[2]) << 20, 4 << 20, 8
random = memoryview(os.urandom(piece + size // piece * shift))
with open(sys.argv[1], "wb") as file:
    for done in range(0, size, piece):
        file.write(random[done // piece * shift:][:min(piece, size - done)])
`

// scatterScript changes every other page of a file. One byte is enough, since a VMM saves whole pages.
const scatterScript = `
import mmap, os, sys
with open(sys.argv[1], "r+b") as file:
    pages, step = mmap.mmap(file.fileno(), 0), 2 * mmap.PAGESIZE
    pages[::step] = os.urandom(len(pages) // step)
`

// fill uses up some of a guest's memory, with data that neither compresses nor repeats.
func fill(ctx context.Context, guest Guest, sizeMiB int) error {
	return guest.Run(ctx, fmt.Sprintf("python3 -Sc '%s' %s %d", fillScript, scratchFile, sizeMiB), nil)
}

func scatter(ctx context.Context, guest Guest) error {
	return guest.Run(ctx, fmt.Sprintf("python3 -Sc '%s' %s", scatterScript, scratchFile), nil)
}

// memoryToFill is that of a guest with room for fill. Its /dev/shm may take half of what its kernel leaves.
func memoryToFill(sizeMiB int) int {
	const step = 256
	return max(smallMiB, (sizeMiB*9/4+2*step-1)/step*step)
}

func (b *bench) wakeMemory(ctx context.Context) (sides contest, err error) {
	host, err := b.oneHost()
	if err != nil {
		return sides, err
	}
	more, less := b.logStarts()
	if sides.ours, err = b.wakingCold(ctx, host, b.UsedMiB, more); err == nil {
		sides.baseline, err = b.wakingCold(ctx, host, b.LessUsedMiB, less)
	}
	return sides, err
}

// wakingCold returns a trial whose sandbox is suspended before and after it.
func (b *bench) wakingCold(ctx context.Context, host Host, usedMiB int, log *startLog) (trial, error) {
	box, err := b.sandbox(ctx, memoryToFill(b.UsedMiB))
	if err != nil {
		return nil, err
	}
	if err := fill(ctx, box, usedMiB); err != nil {
		return nil, err
	}
	return func(ctx context.Context) ([]time.Duration, error) {
		if err := restart(host, EmptyCache); err != nil {
			return nil, err
		}
		_, took, err := log.measure(ctx, host, func() (*sandbox, error) { return box, box.act(ctx, client.Wake) })
		if err != nil {
			return nil, err
		}
		return took, box.act(ctx, client.Suspend)
	}, box.act(ctx, client.Suspend)
}

func (b *bench) pause(ctx context.Context) (contest, error) {
	host, err := b.oneHost()
	if err != nil {
		return contest{}, err
	}
	filledMiB := 2 * b.ScatteredMiB
	box, err := b.sandbox(ctx, memoryToFill(filledMiB))
	if err != nil {
		return contest{}, err
	}
	bare, err := b.bareLike(ctx, box)
	if err != nil {
		return contest{}, err
	}
	if err := errors.Join(fill(ctx, box, filledMiB), fill(ctx, bare, filledMiB)); err != nil {
		return contest{}, err
	}
	afterScatter := func(guest Guest, pause func(context.Context) (time.Duration, error)) trial {
		return func(ctx context.Context) ([]time.Duration, error) {
			if err := scatter(ctx, guest); err != nil {
				return nil, err
			}
			begin(ctx)
			defer lap(ctx)
			took, err := pause(ctx)
			return []time.Duration{took}, err
		}
	}
	return contest{
		ours:     afterScatter(box, func(ctx context.Context) (time.Duration, error) { return checkpointPause(ctx, host, box) }),
		baseline: afterScatter(bare, bare.SnapshotPause),
	}, nil
}

// checkpointPause makes a checkpoint, and returns how long the host says that the guest stood still.
func checkpointPause(ctx context.Context, host Host, box *sandbox) (time.Duration, error) {
	defer host.LimitS3()()
	countBefore, before, err := host.Pauses()
	if err != nil {
		return 0, err
	}
	saved, err := box.CreateSnapshot(ctx, box.id, wire.CheckpointRequest{})
	if err != nil {
		return 0, err
	}
	count, after, err := host.Pauses()
	if err == nil && count != countBefore+1 {
		err = fmt.Errorf("the host's metrics show %d pauses for one checkpoint", count-countBefore)
	}
	return after - before, errors.Join(err, box.DeleteSnapshot(context.WithoutCancel(ctx), saved.ID))
}
