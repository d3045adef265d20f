package collect

import (
	"context"
	"errors"
	"slices"
	"strings"

	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

// pruneBootSnapshots removes the records of those that are outdated, or of variants not in use. Later passes take their objects.
func (s *step) pruneBootSnapshots(ctx context.Context) error {
	prefix := s.prefix(kindVariant)
	variants, rest, err := s.ledger.next(ctx, prefix, s.Cursor, atOnce, func(e *entry) bool { return e.Stale || e.Count == 0 })
	if s.Cursor = rest; len(variants) == 0 {
		return err
	}
	hosts, err := s.fleet.Hosts(ctx, s.settings.HostLease)
	if err != nil {
		return err
	}
	setups := map[string]bool{}
	for _, host := range hosts {
		setups[host.Setup] = setups[host.Setup] || !host.Lost
	}
	_, err = readAll(ctx, variants, func(ctx context.Context, e *entry) (none struct{}, _ error) {
		q := store.BootSnapshotsOf(s.owner)
		q.Prefix = strings.TrimPrefix(e.Key, prefix) + "/"
		booted, err := store.BootSnapshots.List(ctx, s.store, q)
		if err != nil {
			return none, err
		}
		renewed := slices.ContainsFunc(booted, func(each *sandbox.BootSnapshot) bool { return setups[each.Setup] })
		// Nothing notes when the hosts of a setup have gone, so of several, any may be outdated by the next pass.
		e.Stale, e.gone = e.Count > 0 && len(booted) > 1, e.Count == 0
		for _, each := range booted {
			// One that no host uses stays until it has a successor, as hosts fall back on it.
			switch outdated := !setups[each.Setup] && renewed; {
			case e.Count > 0 && !outdated:
			case each.Saved.At.After(s.Cutoff):
				e.Stale, e.gone = true, false
			default:
				err = errors.Join(err, store.BootSnapshots.Remove(ctx, s.store, store.BootSnapshots.Key(each)))
			}
		}
		return none, err
	})
	return err
}
