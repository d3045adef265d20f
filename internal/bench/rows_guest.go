package bench

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
)

// scratchFile is in the guest's memory, so that no row measures its disk.
const scratchFile = "/dev/shm/sandbar-bench"

func randomBytes(size int) []byte {
	content := make([]byte, size)
	_, _ = rand.Read(content) // never fails
	return content
}

// onGuest does the same work in the same guest, through the service and past it.
func (b *bench) onGuest(box *sandbox, via Guest, work func(context.Context, Guest) error) (contest, error) {
	sides := contest{ours: timed(func(ctx context.Context) error { return work(ctx, via) })}
	if b.Lab == nil {
		return sides, nil
	}
	agent, err := b.agent(box)
	sides.baseline = timed(func(ctx context.Context) error { return work(ctx, agent) })
	return sides, err
}

func runCommand(ctx context.Context, guest Guest) error {
	return receive(int64(len("ready\n")), func(to io.Writer) error { return guest.Run(ctx, theCommand, to) })
}

func (b *bench) command(ctx context.Context) (contest, error) {
	box, err := b.sandbox(ctx, 0)
	if err != nil {
		return contest{}, err
	}
	return b.onGuest(box, box, runCommand)
}

func (b *bench) commandE2B(ctx context.Context) (contest, error) {
	box, err := b.service.createE2B(ctx)
	if err != nil {
		return contest{}, err
	}
	b.afterRow(box.Close)
	return b.onGuest(box.sandbox, box, runCommand)
}

func (b *bench) output(ctx context.Context) (contest, error) {
	return b.transfer(ctx, func(ctx context.Context, guest Guest, content []byte) error {
		return receive(int64(len(content)), func(to io.Writer) error { return guest.Run(ctx, "cat "+scratchFile, to) })
	})
}

func (b *bench) upload(ctx context.Context) (contest, error) {
	return b.transfer(ctx, func(ctx context.Context, guest Guest, content []byte) error {
		return guest.Upload(ctx, scratchFile, bytes.NewReader(content))
	})
}

func (b *bench) download(ctx context.Context) (contest, error) {
	return b.transfer(ctx, func(ctx context.Context, guest Guest, content []byte) error {
		return receive(int64(len(content)), func(to io.Writer) error { return guest.Download(ctx, scratchFile, to) })
	})
}

// transfer gives move a guest whose scratchFile holds content.
func (b *bench) transfer(ctx context.Context, move func(ctx context.Context, guest Guest, content []byte) error) (contest, error) {
	content := randomBytes(b.TransferMiB << 20)
	b.outcome.bytes = int64(len(content))
	box, err := b.sandbox(ctx, 0)
	if err == nil {
		err = box.Upload(ctx, scratchFile, bytes.NewReader(content))
	}
	if err != nil {
		return contest{}, err
	}
	return b.onGuest(box, box, func(ctx context.Context, guest Guest) error { return move(ctx, guest, content) })
}

type byteCount int64

func (c *byteCount) Write(data []byte) (int, error) {
	*c += byteCount(len(data))
	return len(data), nil
}

// receive fails unless read writes size bytes.
func receive(size int64, read func(to io.Writer) error) error {
	var got byteCount
	err := read(&got)
	if err == nil && int64(got) != size {
		err = fmt.Errorf("received %d bytes of %d", got, size)
	}
	return err
}
