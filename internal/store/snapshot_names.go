package store

import (
	"context"
	"slices"
	"strings"
	"time"

	"sandbar/internal/sandbox"
	"sandbar/internal/syncutil"
)

const (
	// nameSettles is far longer than it takes to write a snapshot's record once it has its id.
	nameSettles = 5 * time.Minute
	// fewSnapshots are cheaper to read again than to note as read.
	fewSnapshots      = 32
	snapshotsPerShard = 128
	linksAtOnce       = 50
)

// SnapshotName splits a snapshot's label. The name is "" unless that has the form NAME:TAG.
func SnapshotName(snapshot *sandbox.Snapshot) (name, tag string) {
	if name, tag, _ = strings.Cut(snapshot.Label, ":"); tag == "" {
		return "", ""
	}
	return name, tag
}

// snapshotsNamed selects the links to the snapshots with a name. It is hashed, since a caller may ask for any text.
func snapshotsNamed(org, name string) Query {
	return Query{Partition: "named-snapshots#" + org + "#" + sandbox.DerivedID(name)}
}

func nameLinks(snapshot *sandbox.Snapshot) []Key {
	if name, _ := SnapshotName(snapshot); name != "" {
		return []Key{{snapshotsNamed(snapshot.Org, name).Partition, snapshot.ID}}
	}
	return nil
}

// linkedNames says that every named snapshot up to Through has its link. An earlier release
// writes none, and may still be at work, so the newer ones are always looked through.
type linkedNames struct {
	Org     string `json:"org"`
	Through string `json:"through"`
}

func linkedNamesKey(org string) Key { return Single("linked-names", org) }

var linkedNamesKind = &Kind[linkedNames]{Name: "linked names", Key: func(l *linkedNames) Key { return linkedNamesKey(l.Org) }}

// SnapshotsNamed returns up to limit of the snapshots with a name that keep accepts, newest first. Limit 0 is all.
func (s *Store) SnapshotsNamed(ctx context.Context, org, name string, limit int, keep func(*sandbox.Snapshot) bool) (found []*sandbox.Snapshot, _ error) {
	after, err := s.namesLinkedThrough(ctx, org)
	for linking := true; err == nil; {
		var page []*sandbox.Snapshot
		if page, after, err = s.snapshotsAfter(ctx, org, after); err == nil && linking {
			linking, err = s.linkNames(ctx, org, page)
		}
		for _, each := range page {
			if has, _ := SnapshotName(each); has == name && keep(each) {
				found = append(found, each)
			}
		}
		if after == "" {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	linked, err := Snapshots.ListLinked(ctx, s, snapshotsNamed(org, name), func(id string) Key { return SnapshotKey(org, id) }, Window{Limit: limit}, keep)
	found = append(found, linked...)
	slices.SortFunc(found, func(a, b *sandbox.Snapshot) int { return strings.Compare(b.ID, a.ID) })
	found = slices.CompactFunc(found, func(a, b *sandbox.Snapshot) bool { return a.ID == b.ID })
	if limit > 0 {
		found = found[:min(len(found), limit)]
	}
	return found, err
}

// LinkSnapshotNames does a part of the work that SnapshotsNamed would otherwise have to do.
func (s *Store) LinkSnapshotNames(ctx context.Context, org string) (more bool, _ error) {
	after, err := s.namesLinkedThrough(ctx, org)
	if err != nil {
		return false, err
	}
	page, next, err := s.snapshotsAfter(ctx, org, after)
	if err != nil {
		return false, err
	}
	all, err := s.linkNames(ctx, org, page)
	return all && next != "", err
}

func (s *Store) namesLinkedThrough(ctx context.Context, org string) (string, error) {
	linked, err := linkedNamesKind.Find(ctx, s, linkedNamesKey(org))
	if linked == nil {
		return "", err
	}
	return linked.Through, nil
}

func (s *Store) snapshotsAfter(ctx context.Context, org, after string) (_ []*sandbox.Snapshot, next string, _ error) {
	q := SnapshotsOf(org)
	q.After, q.Limit = after, snapshotsPerShard
	return Snapshots.Stride(ctx, s, q)
}

// linkNames takes the snapshots that follow Through, and moves that past those before which no other can still appear.
func (s *Store) linkNames(ctx context.Context, org string, page []*sandbox.Snapshot) (all bool, _ error) {
	settled := page
	if young := slices.IndexFunc(page, func(each *sandbox.Snapshot) bool { return time.Since(each.CreatedAt) < nameSettles }); young >= 0 {
		settled = page[:young]
	}
	if len(settled) < fewSnapshots {
		return false, nil
	}
	var links []Key
	for _, each := range settled {
		links = append(links, nameLinks(each)...)
	}
	if err := syncutil.ForEach(slices.Collect(slices.Chunk(links, linksAtOnce)), func(links []Key) error {
		return s.Update(ctx, func(tx *Tx) error {
			for _, link := range links {
				tx.link(link)
			}
			return nil
		})
	}); err != nil {
		return false, err
	}
	through := settled[len(settled)-1].ID
	return len(settled) == len(page), s.Update(ctx, func(tx *Tx) error {
		linked, err := linkedNamesKind.Find(ctx, tx, linkedNamesKey(org))
		if err == nil && (linked == nil || linked.Through < through) {
			linkedNamesKind.Put(tx, &linkedNames{Org: org, Through: through})
		}
		return err
	})
}
