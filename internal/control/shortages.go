package control

import (
	"context"
	"log/slog"
	"time"

	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

const (
	// shortageLife spans a few of the scaler's passes.
	shortageLife = 3 * time.Minute
	// shortageRenewal is how often one process writes a shortage that it meets every second.
	shortageRenewal = time.Minute
	notedShortages  = 10_000
)

// noteShortage tells the scaler of work that waits for room. It only logs a
// failure, since the work is looked at again in a second.
func (s *Service) noteShortage(ctx context.Context, shortage store.Shortage) {
	id := shortage.Sandbox + shortage.Build
	if last, ok := s.shortages.Get(id); ok && time.Since(last) < shortageRenewal {
		return
	}
	if err := s.Store.Update(ctx, func(tx *store.Tx) error {
		shortage.Expires = tx.Now.Add(shortageLife)
		store.Shortages.Overwrite(tx, &shortage)
		return nil
	}); err != nil {
		slog.WarnContext(ctx, "cannot note a shortage", "sandbox_id", shortage.Sandbox, "build_id", shortage.Build, "error", err)
		return
	}
	s.shortages.Add(id, time.Now())
}

// Shortages returns the shapes of the work that waits for room, and of the work
// that lately ended without getting any.
func (s *Service) Shortages(ctx context.Context) (waiting, turnedAway []sandbox.Shape, _ error) {
	shortages, err := store.Shortages.List(ctx, s.Store, store.AllShortages)
	if err != nil {
		return nil, nil, err
	}
	var sandboxIDs, buildIDs []string
	for _, shortage := range shortages {
		if shortage.Build != "" {
			buildIDs = append(buildIDs, shortage.Build)
		} else {
			sandboxIDs = append(sandboxIDs, shortage.Sandbox)
		}
	}
	records, err := store.Sandboxes.FindAll(ctx, s.Store, sandboxIDs, store.SandboxKey)
	if err != nil {
		return nil, nil, err
	}
	builds, err := store.Builds.FindAll(ctx, s.Store, buildIDs, store.BuildKey)
	if err != nil {
		return nil, nil, err
	}
	waits, placed := map[string]bool{}, map[string]bool{}
	for _, record := range records {
		waits[record.ID], placed[record.ID] = record.Need() == sandbox.NeedPlacement, record.Placed()
	}
	for _, build := range builds {
		waits[build.ID], placed[build.ID] = build.State == sandbox.BuildQueued, build.Host != ""
	}
	for _, shortage := range shortages {
		switch id := shortage.Sandbox + shortage.Build; {
		case placed[id]:
		case waits[id]:
			waiting = append(waiting, shortage.Shape)
		default:
			turnedAway = append(turnedAway, shortage.Shape)
		}
	}
	return waiting, turnedAway, nil
}
