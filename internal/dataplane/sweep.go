package dataplane

import (
	"context"
	"log/slog"
	"time"

	"sandbar/internal/guest"
	"sandbar/internal/store"
)

const (
	sweepEvery = 30 * time.Second
	// agentPatience bounds a call that no client is waiting for.
	agentPatience = 10 * time.Second
)

// Run lets processes go on whose readers went away unseen: while hostd was
// down, or the sandbox was suspended, or in the parent of a fork. It gives them
// at least sweepEvery to return, and ends with ctx.
func (s *Service) Run(ctx context.Context) {
	swept := map[*guest.Client]bool{}
	for sleep(ctx, sweepEvery, nil) {
		ids, err := s.store.Links(ctx, store.SandboxesOn(s.host.ID()))
		if err != nil {
			slog.WarnContext(ctx, "list this host's sandboxes", "error", err)
			continue
		}
		next := map[*guest.Client]bool{}
		for _, id := range ids {
			local, err := s.host.Acquire(id, "")
			if err != nil {
				continue
			}
			done, known := swept[local.Client]
			next[local.Client] = done || known && detachUnread(local.Drain, local.Client) == nil
			local.Release()
		}
		swept = next
	}
}

func detachUnread(ctx context.Context, client *guest.Client) error {
	ctx, cancel := context.WithTimeout(ctx, agentPatience)
	defer cancel()
	processes, err := client.List(ctx)
	for _, process := range processes {
		if err == nil && process.Exit == nil {
			err = client.Detach(ctx, process.ID)
		}
	}
	return err
}
