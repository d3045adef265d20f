package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"sandbar/client"
	"sandbar/client/wire"
)

const forkCount = 8

// change fills some of the guest's memory with new bytes, which neither compress nor repeat.
func (b *bench) change(ctx context.Context, guest Guest) error {
	if err := guest.Run(ctx, "rm -f "+scratchFile, nil); err != nil {
		return err
	}
	return guest.Upload(ctx, scratchFile, bytes.NewReader(randomBytes(b.ChangedMB*1e6)))
}

func (b *bench) suspend(context.Context) (contest, error) {
	of := func(memoryMiB int) trial {
		return func(ctx context.Context) (took []time.Duration, err error) {
			box, err := b.service.create(ctx, memoryMiB)
			if err != nil {
				return nil, err
			}
			if err = b.change(ctx, box); err == nil {
				took, err = timed(func(ctx context.Context) error { return box.act(ctx, client.Suspend) })(ctx)
			}
			return took, errors.Join(err, box.Close())
		}
	}
	return contest{ours: of(2048), baseline: of(512)}, nil
}

// waking suspends box, calls meanwhile, and times the wake.
func waking(box *sandbox, meanwhile func() error) trial {
	return func(ctx context.Context) ([]time.Duration, error) {
		if err := errors.Join(box.act(ctx, client.Suspend), meanwhile()); err != nil {
			return nil, err
		}
		began := begin(ctx)
		if err := box.act(ctx, client.Wake); err != nil {
			return nil, err
		}
		return firstOutput(ctx, box, began)
	}
}

// sleeper returns a sandbox that has changed, slept and woken, and a trial that
// restores the same snapshot bare.
func (b *bench) sleeper(ctx context.Context) (box *sandbox, bare trial, err error) {
	if box, err = b.sandbox(ctx, 0); err != nil {
		return nil, nil, err
	}
	if err := b.change(ctx, box); err != nil {
		return nil, nil, err
	}
	if _, err := waking(box, func() error { return nil })(ctx); err != nil || b.Lab == nil {
		return box, nil, err
	}
	origin, err := b.origin(ctx, box)
	return box, starting(1, restorer(origin)), err
}

func (b *bench) wake(ctx context.Context) (contest, error) {
	box, bare, err := b.sleeper(ctx)
	return contest{waking(box, func() error { return nil }), bare}, err
}

func (b *bench) wakeCold(ctx context.Context) (contest, error) {
	host, err := b.oneHost()
	if err != nil {
		return contest{}, err
	}
	box, bare, err := b.sleeper(ctx)
	var download func(context.Context) error
	return contest{
		ours: func(ctx context.Context) ([]time.Duration, error) {
			var forgotten time.Time
			took, err := waking(box, func() error {
				err := host.Restart(LayersCache)
				forgotten = time.Now()
				return err
			})(ctx)
			if err == nil {
				download, err = b.Lab.DownloadAgain(forgotten, time.Now())
			}
			return took, err
		},
		baseline: func(ctx context.Context) ([]time.Duration, error) {
			fetched, err := timed(download)(ctx)
			if err != nil {
				return nil, err
			}
			restored, err := bare(ctx)
			return []time.Duration{fetched[0] + restored[0]}, err
		},
	}, err
}

// fork times until the last copy has answered.
func (b *bench) fork(ctx context.Context) (contest, error) {
	b.service.diskSaveInterval = wire.DiskSavesOff // the row counts the snapshots that reach S3
	parent, err := b.sandbox(ctx, 0)
	if err != nil {
		return contest{}, err
	}
	sides := contest{ours: func(ctx context.Context) ([]time.Duration, error) {
		if err := b.change(ctx, parent); err != nil {
			return nil, err
		}
		began := begin(ctx)
		copies, err := parent.fork(ctx, forkCount)
		if err != nil {
			return nil, err
		}
		took, err := startAll(ctx, began, copies)
		if err == nil && b.Lab != nil {
			b.outcome.note = "; one snapshot"
			if saved := b.Lab.SnapshotsSaved(began); saved != 1 {
				err = fmt.Errorf("the fork saved %d snapshots, not one", saved)
			}
		}
		return []time.Duration{slices.Max(took)}, err
	}}
	if b.Lab != nil {
		sides.baseline, err = b.forkBare(ctx, parent)
	}
	return sides, err
}

// bareLike restores a VM from the same snapshot as box. It lasts as long as the row.
func (b *bench) bareLike(ctx context.Context, box *sandbox) (VM, error) {
	origin, err := b.origin(ctx, box)
	if err != nil {
		return nil, err
	}
	bare, err := origin.Restore(ctx)
	if err == nil {
		b.afterRow(bare.Close)
	}
	return bare, err
}

func (b *bench) forkBare(ctx context.Context, like *sandbox) (trial, error) {
	parent, err := b.bareLike(ctx, like)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) ([]time.Duration, error) {
		if err := b.change(ctx, parent); err != nil {
			return nil, err
		}
		began := begin(ctx)
		taken, err := parent.Snapshot(ctx)
		if err != nil {
			return nil, err
		}
		took, err := startAll(ctx, began, times(forkCount, restorer(taken)))
		return []time.Duration{slices.Max(took)}, errors.Join(err, taken.Close())
	}, nil
}
