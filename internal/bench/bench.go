// Package bench measures a deployment over HTTP. Given a Lab, it also measures
// the bare VMM, taking turns with the service so that noise hits both.
package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"sandbar/client"
)

// Guest is a running guest, reached through the service or directly.
type Guest interface {
	// Run has /bin/sh run script, which must succeed.
	Run(ctx context.Context, script string, stdout io.Writer) error
	Upload(ctx context.Context, path string, content io.Reader) error
	Download(ctx context.Context, path string, to io.Writer) error
	Close() error
}

// VM is a guest that the service does not know of.
type VM interface {
	Guest
	// Snapshot captures the VM to local files and lets it run on.
	Snapshot(ctx context.Context) (Snapshot, error)
	// SnapshotPause has the VMM take a snapshot, drops that, and returns how long the guest stood still.
	SnapshotPause(ctx context.Context) (time.Duration, error)
}

// Snapshot is a VM's files on this machine.
type Snapshot interface {
	Restore(ctx context.Context) (VM, error)
	Close() error
}

// Lab is the machine that the service runs on.
type Lab interface {
	// Agent connects straight to a running sandbox's agent.
	Agent(id string) (Guest, error)
	// Origin returns the snapshot that a running sandbox's VM was restored from.
	Origin(ctx context.Context, id string) (Snapshot, error)
	// DownloadAgain reads from S3 what the hosts read between two times, and drops it.
	DownloadAgain(from, to time.Time) (func(context.Context) error, error)
	// SnapshotsSaved counts those that reached S3 after a time.
	SnapshotsSaved(after time.Time) int
	// DelayAWS adds latency to every AWS call, until undo.
	DelayAWS() (undo func())
	// WatchMemory returns a function that says what the sandboxes made since cost.
	WatchMemory(ctx context.Context, warmUp func() error) (func(ids []string) (Memory, error), error)
	// OneHost keeps new sandboxes off every host but one, until that is closed.
	OneHost() (Host, error)
}

// Memory is what one idle sandbox costs, in MiB.
type Memory struct {
	Hostd float64
	// Resident counts a page that VMMs share in full, and Proportional in part.
	Resident, Proportional float64
}

// Config says what to measure.
type Config struct {
	Options
	Client *client.Client
	// Admin lets the benchmark keep a warm pool. It may be nil.
	Admin *client.Client
	// Lab may be nil, which leaves out the baselines and the rows that need it.
	Lab Lab
	// Profile, if set, has each row say who used the processor while it was timed.
	Profile CPUTimes
}

// Run reports each row as it ends. A missed target is no error, but a row that fails is.
func Run(ctx context.Context, cfg Config, report func(Result)) error {
	chosen, err := cfg.choose()
	if err != nil {
		return err
	}
	var failures []error
	for _, row := range chosen {
		b := &bench{Config: cfg, service: &service{Client: cfg.Client, template: cfg.Template}}
		measured, err := b.measure(ctx, row)
		if err = errors.Join(err, b.cleanUp()); ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", row.name, err))
			continue
		}
		report(measured.result(row))
	}
	return errors.Join(failures...)
}

// bench is one row's run.
type bench struct {
	Config
	service *service
	undo    []func() error
	outcome outcome
	// conclude, if a row sets it, adds to the report what is known only after the last trial.
	conclude func() string
}

// trial does a row's work once, and returns how long the part that counts took:
// once, or for each of several things done at the same time.
type trial func(context.Context) ([]time.Duration, error)

// contest is a row's two sides. baseline may be nil.
type contest struct{ ours, baseline trial }

func (b *bench) measure(ctx context.Context, row row) (outcome, error) {
	sides, err := row.prepare(b, ctx)
	if err != nil {
		return outcome{}, err
	}
	ours, baseline := &profile{read: b.Profile, used: map[string]time.Duration{}}, &profile{read: b.Profile, used: map[string]time.Duration{}}
	turns := []struct {
		try  trial
		into *[]time.Duration
		cpu  *profile
	}{{sides.ours, &b.outcome.ours, ours}, {sides.baseline, &b.outcome.baseline, baseline}}
	for round := -row.warmUps; round < row.samples; round++ {
		for _, turn := range turns {
			if turn.try == nil {
				continue
			}
			ctx := ctx
			if round >= 0 && b.Profile != nil {
				ctx = context.WithValue(ctx, profileKey{}, turn.cpu)
			}
			took, err := turn.try(ctx)
			if err != nil {
				return outcome{}, err
			}
			if round >= 0 {
				*turn.into = append(*turn.into, took...)
			}
		}
		turns[0], turns[1] = turns[1], turns[0]
	}
	if b.conclude != nil {
		b.outcome.note += b.conclude()
	}
	if len(ours.used) > 0 {
		b.outcome.note += fmt.Sprintf("\n  CPU ms: %s\n  baseline: %s", ours.describe(row.samples), baseline.describe(row.samples))
	}
	return b.outcome, nil
}

// afterRow has something undone when the row ends, the latest first.
func (b *bench) afterRow(undo func() error) { b.undo = append(b.undo, undo) }

func (b *bench) cleanUp() (err error) {
	for _, undo := range slices.Backward(b.undo) {
		err = errors.Join(err, undo())
	}
	return err
}

func timed(work func(context.Context) error) trial {
	return func(ctx context.Context) ([]time.Duration, error) {
		began := begin(ctx)
		defer lap(ctx)
		err := work(ctx)
		return []time.Duration{time.Since(began)}, err
	}
}
