package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	maxStartMiB = 64
	// readerMiB gives the rows that read a file a boot snapshot of their own. Otherwise
	// the file could be recorded as something that every start of the image touches.
	readerMiB = 768
)

// coldStart is what a start took until its first output.
type coldStart struct {
	took time.Duration
	read int64
}

// startLog is one side's starts, in order.
type startLog []coldStart

// measure times start until the first output, with S3 limited.
func (l *startLog) measure(ctx context.Context, host Host, start func() (*sandbox, error)) (*sandbox, []time.Duration, error) {
	defer host.LimitS3()()
	before := host.ReadFromS3()
	began := begin(ctx)
	box, err := start()
	if err != nil {
		return nil, nil, err
	}
	took, err := firstOutput(ctx, box, began)
	*l = append(*l, coldStart{took[0], host.ReadFromS3() - before})
	return box, took, err
}

// String shows the first start, since the later ones can use its record of what to fetch ahead.
func (l *startLog) String() string {
	first, last := (*l)[0], (*l)[len(*l)-1]
	return fmt.Sprintf("the first took %d ms and read %.1f MiB from S3, the last %d ms and %.1f MiB",
		first.took.Milliseconds(), mib(first.read), last.took.Milliseconds(), mib(last.read))
}

func (l *startLog) mostMiB() float64 {
	return mib(slices.MaxFunc(*l, func(a, b coldStart) int { return cmp.Compare(a.read, b.read) }).read)
}

// logStarts returns a log for each side, which the row's report then shows.
func (b *bench) logStarts() (ours, baseline *startLog) {
	ours, baseline = &startLog{}, &startLog{}
	b.conclude = func() string { return fmt.Sprintf("\n  %s\n  baseline: %s", ours, baseline) }
	return ours, baseline
}

// creating times a create from a template, on a host that has just started on cache.
func (h *coldHost) creating(from *service, cache Cache, log *startLog) trial {
	return func(ctx context.Context) ([]time.Duration, error) {
		if err := restart(h, cache); err != nil {
			return nil, err
		}
		box, took, err := log.measure(ctx, h, func() (*sandbox, error) { return from.create(ctx, 0) })
		if box == nil {
			return nil, err
		}
		if err == nil && cache == KeptCache {
			err = h.wantPlainLayers(box)
		}
		return took, errors.Join(err, box.Close())
	}
}

func (b *bench) imageCold(ctx context.Context) (contest, error) {
	h, err := b.coldHost(ctx, smallMiB)
	if err != nil {
		return contest{}, err
	}
	large, base := b.logStarts()
	return contest{h.creating(h.large, EmptyCache, large), h.creating(h.base, EmptyCache, base)}, nil
}

func (b *bench) imageCached(ctx context.Context) (contest, error) {
	h, err := b.fullHost(ctx, smallMiB)
	if err != nil {
		return contest{}, err
	}
	cold, cached := b.logStarts()
	return contest{h.creating(h.large, EmptyCache, cold), h.creating(h.large, KeptCache, cached)}, nil
}

// imageBytes makes the starts of imageCold, and judges the most that one of them read.
func (b *bench) imageBytes(ctx context.Context) (contest, error) {
	h, err := b.coldHost(ctx, smallMiB)
	if err != nil {
		return contest{}, err
	}
	var large, base startLog
	b.outcome.untimed = true
	b.conclude = func() string {
		return fmt.Sprintf("%s; the most of %d cold starts was %.1f MiB, and %.1f MiB for %s",
			verdict(large.mostMiB() <= maxStartMiB), len(large), large.mostMiB(), base.mostMiB(), b.Template)
	}
	return contest{h.creating(h.large, EmptyCache, &large), h.creating(h.base, EmptyCache, &base)}, nil
}

// readFile has the guest read the large file. Large direct reads pass the guest's page cache
// and copy nothing, which leaves an emulated guest as little to do as can be.
func (h *coldHost) readFile(ctx context.Context, box *sandbox) error {
	return box.Run(ctx, "dd status=none iflag=direct bs=8M of=/dev/null if="+h.template.File, nil)
}

// rereading times the second read of the file, on a host that started on cache.
func (h *coldHost) rereading(cache Cache) trial {
	return func(ctx context.Context) (took []time.Duration, err error) {
		if err := restart(h, cache); err != nil {
			return nil, err
		}
		err = h.large.use(ctx, readerMiB, func(box *sandbox) error {
			if cache == KeptCache {
				if err := h.wantPlainLayers(box); err != nil {
					return err
				}
			}
			if err := h.readFile(ctx, box); err != nil {
				return err
			}
			defer h.LimitS3()()
			took, err = timed(func(ctx context.Context) error { return h.readFile(ctx, box) })(ctx)
			return err
		})
		return took, err
	}
}

func (b *bench) readCached(ctx context.Context) (contest, error) {
	h, err := b.fullHost(ctx, readerMiB)
	if err != nil {
		return contest{}, err
	}
	b.outcome.bytes = int64(b.FileMiB) << 20
	return contest{h.rereading(EmptyCache), h.rereading(KeptCache)}, nil
}

func (b *bench) readCold(ctx context.Context) (contest, error) {
	h, err := b.fullHost(ctx, readerMiB)
	if err != nil {
		return contest{}, err
	}
	b.outcome.bytes = int64(b.FileMiB) << 20
	plain, err := h.rereading(KeptCache)(ctx)
	if err != nil {
		return contest{}, err
	}
	download, err := h.PlainDownload(ctx, b.outcome.bytes)
	if err != nil {
		return contest{}, err
	}
	var fetched []int64
	b.conclude = func() (note string) {
		// What the host fetches before the guest asks for it flatters the rate.
		if slices.Min(fetched) < b.outcome.bytes*9/10 {
			note = ", but NOT COLD: the host had over a tenth of the file beforehand"
		}
		return note + fmt.Sprintf("\n  the host read %.1f to %.1f MiB from S3 meanwhile; the guest reads a plain file at %.1f MB/s",
			mib(slices.Min(fetched)), mib(slices.Max(fetched)), b.outcome.figure(plain, 0.5))
	}
	return contest{
		ours: func(ctx context.Context) (took []time.Duration, err error) {
			if err := restart(h, EmptyCache); err != nil {
				return nil, err
			}
			defer h.LimitS3()()
			err = h.large.use(ctx, readerMiB, func(box *sandbox) error {
				// This loads the shell and dd, which are no part of the file.
				if err := box.Run(ctx, "dd status=none count=0 if=/dev/null", nil); err != nil {
					return err
				}
				before := h.ReadFromS3()
				took, err = timed(func(ctx context.Context) error { return h.readFile(ctx, box) })(ctx)
				fetched = append(fetched, h.ReadFromS3()-before)
				return err
			})
			return took, err
		},
		baseline: func(ctx context.Context) ([]time.Duration, error) {
			defer h.LimitS3()()
			return timed(download)(ctx)
		},
	}, nil
}
