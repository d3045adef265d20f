package collect

import (
	"context"
	"errors"
	"log/slog"

	"sandbar/internal/snapshot"
	"sandbar/internal/store"
)

// removeLitter deletes the parts of earlier ledgers, and of steps that never committed. pages are those of record's ledger.
func (s *step) removeLitter(ctx context.Context, record *store.Collection, pages []*page) error {
	kept := map[string]bool{record.Ledger: true, record.Uses: true}
	for _, each := range pages {
		kept[each.Name] = record.Ledger != ""
	}
	var litter []string
	err := s.objects.Walk(ctx, s.prefix(snapshot.KindLedger), "", func(o snapshot.Object) bool {
		if !kept[o.Name] {
			litter = append(litter, o.Name)
		}
		return true
	})
	if err != nil || len(litter) == 0 {
		return err
	}
	// If no other step has begun by now, none of them is another step's.
	current, err := s.ownRecord(ctx, s.store)
	if err != nil || current.Ledger != record.Ledger || current.Uses != record.Uses {
		return err
	}
	return s.objects.Delete(ctx, litter)
}

// tidyAfterFailure removes what a failed step wrote. That may be what has filled the disk, and then no later step could succeed.
//
// A commit may have landed though it failed, so it goes by what is stored. Should one land later still, parts
// of its ledger are missing. That costs a full pass, and no built-in object goes while a list of uses is missing.
func (s *step) tidyAfterFailure(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), afterwards)
	defer cancel()
	var stored pass
	record, err := s.ownRecord(ctx, s.store)
	if err == nil && record.Ledger != "" {
		err = readPart(ctx, s.objects, record.Ledger, &stored)
	}
	if err == nil || errors.Is(err, errStartOver) { // the pages of an unreadable ledger are of no use
		err = s.removeLitter(ctx, record, stored.Pages)
	}
	if err != nil && !errors.Is(err, errOvertaken) {
		slog.WarnContext(ctx, "cannot remove what a failed collection wrote; the next will", "org", s.owner, "error", err)
	}
}
