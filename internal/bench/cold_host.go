package bench

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Host is the one host that takes sandboxes during a row that changes its cache.
type Host interface {
	// Restart replaces hostd with one that starts on that cache, and returns once
	// it is ready. The host must be running no sandbox.
	Restart(cache Cache) error
	// LargeTemplate stores a template with imageMiB of random data the first time
	// that it is called. fileMiB of that data is in one file.
	LargeTemplate(ctx context.Context, imageMiB, fileMiB int) (LargeTemplate, error)
	// HasPlainLayers says whether a running sandbox's layers are whole files on the host's disk.
	HasPlainLayers(id string) (bool, error)
	// LimitS3 gives S3 a real one's latency and rate, until undo.
	LimitS3() (undo func())
	// ReadFromS3 counts the bytes of objects that anyone has received so far.
	ReadFromS3() int64
	// PlainDownload returns a function that reads size bytes from S3, as fast as a client can, and drops them.
	PlainDownload(ctx context.Context, size int64) (func(context.Context) error, error)
	// Pauses returns how many checkpoints have paused a guest since hostd started, and for how long in all.
	Pauses() (count int, total time.Duration, err error)
	// Close lets the other hosts take sandboxes again.
	Close() error
}

// Cache names what a host finds in its cache as it starts.
type Cache int

const (
	// EmptyCache holds nothing.
	EmptyCache Cache = iota
	// LayersCache holds the template's kernel and layers, and no snapshot.
	LayersCache
	// KeptCache holds what it held when the host last ran on it.
	KeptCache
)

// LargeTemplate is `base` with one more layer.
type LargeTemplate struct {
	Org, Name string
	// File is the path of a file in that layer.
	File string
}

const (
	// strayBytes is more than a host reads from S3 when it has all that it needs.
	strayBytes = 1 << 20
	// quietTime without a read from S3 shows that no download is under way.
	quietTime = 2 * time.Second
)

// coldHost is a row's Host, with the two templates that the rows compare.
type coldHost struct {
	Host
	base, large *service
	template    LargeTemplate
}

func (b *bench) oneHost() (Host, error) {
	host, err := b.Lab.OneHost()
	if err == nil {
		b.afterRow(host.Close)
	}
	return host, err
}

// coldHost returns a host that runs on its kept cache. Both templates have a boot
// snapshot with memoryMiB by then, so that no sample pays for making one.
func (b *bench) coldHost(ctx context.Context, memoryMiB int) (*coldHost, error) {
	host, err := b.oneHost()
	if err != nil {
		return nil, err
	}
	template, err := host.LargeTemplate(ctx, b.ImageMiB, b.FileMiB)
	if err != nil {
		return nil, err
	}
	if err := host.Restart(KeptCache); err != nil {
		return nil, err
	}
	h := &coldHost{host, b.service, &service{Client: b.Client, template: template.Name}, template}
	for _, each := range []*service{h.base, h.large} {
		if err := each.use(ctx, memoryMiB, func(box *sandbox) error { return runCommand(ctx, box) }); err != nil {
			return nil, err
		}
	}
	return h, nil
}

// fullHost is coldHost with all of the large template in the kept cache.
func (b *bench) fullHost(ctx context.Context, memoryMiB int) (*coldHost, error) {
	h, err := b.coldHost(ctx, memoryMiB)
	if err != nil {
		return nil, err
	}
	// A host fetches the whole of what it keeps warm.
	warm := &pool{admin: b.Admin, org: h.template.Org, template: h.template.Name, memoryMiB: memoryMiB, ours: true}
	if err := warm.put(true); err != nil {
		return nil, fmt.Errorf("make a warm pool: %w", err)
	}
	err = warm.await(ctx, "fill", warm.full)
	for read := int64(-1); err == nil && read != h.ReadFromS3(); err = context.Cause(ctx) {
		read = h.ReadFromS3()
		time.Sleep(quietTime)
	}
	return h, errors.Join(err, warm.remove())
}

// restart is Restart that fails if the host does not leave an empty cache empty.
func restart(host Host, cache Cache) error {
	time.Sleep(500 * time.Millisecond) // what was being fetched ahead for the last guest is not the next hostd's doing
	before := host.ReadFromS3()
	if err := host.Restart(cache); err != nil {
		return err
	}
	if read := host.ReadFromS3() - before; cache == EmptyCache && read > strayBytes {
		return fmt.Errorf("the host read %.1f MiB from S3 as it started, so it is not cold", mib(read))
	}
	return nil
}

func (h *coldHost) wantPlainLayers(box *sandbox) error {
	plain, err := h.HasPlainLayers(box.id)
	if err == nil && !plain {
		err = errors.New("the host that should have the whole image serves it on demand")
	}
	return err
}

func mib(bytes int64) float64 { return float64(bytes) / (1 << 20) }
