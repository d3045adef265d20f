package store

import (
	"cmp"
	"context"
	"slices"
	"time"

	"sandbar/internal/sandbox"
)

// Kind describes how records of one type are stored. Only Name and Key are required.
type Kind[T any] struct {
	// Name is what a not-found error calls a record.
	Name string
	Key  func(*T) Key
	// Due is when the reconciler should look at the record; zero is never.
	Due func(*T) time.Time
	// Expires is when the record reads as absent; zero is never.
	Expires func(*T) time.Time
	// Pins gives the organization and the S3 objects that the record keeps from
	// collection. A change to them leaves a Dropped record. The collector
	// must know how to find and read each kind that has them.
	Pins func(*T) (org string, refs []string)
	// Links are keys of items that exist exactly as long as the record lists
	// them, so that it can be found by another order; see Store.Links.
	Links func(*T) []Key
	// Derive adds the writes that follow from a change. Either record may be nil.
	Derive func(ctx context.Context, tx *Tx, before, after *T) error
	// Upgrades turn a document of each released format version into one of the
	// next, so the kind's version is one more than their number. A new field needs
	// none. Add one only where an older release would misread the record, since
	// that release then refuses it.
	Upgrades []func(document map[string]any)
	// Emptied says that the record is only a marker of something that is gone, so
	// the members that this release does not know are dropped with the rest.
	Emptied func(*T) bool
}

// Find returns the record at key, or nil.
func (k *Kind[T]) Find(ctx context.Context, from Reader, key Key) (*T, error) {
	found, err := from.read(ctx, key)
	if err != nil || !found.live() {
		return nil, err
	}
	return k.decode(found)
}

// Get is Find, but its error for an absent record is a CodeNotFound that names id.
func (k *Kind[T]) Get(ctx context.Context, from Reader, key Key, id string) (*T, error) {
	record, err := k.Find(ctx, from, key)
	if err == nil && record == nil {
		return nil, sandbox.NotFound(k.Name, id)
	}
	return record, err
}

// Put writes record when tx commits, as it is then. If tx has read its key, the
// item must be unchanged; if not, there must be no item.
func (k *Kind[T]) Put(tx *Tx, record *T) {
	key := k.Key(record)
	tx.stage(key, func(ctx context.Context) error { return k.change(ctx, tx, key, record) })
}

// Delete removes the record at key, which tx must have read, when tx commits.
func (k *Kind[T]) Delete(tx *Tx, key Key) {
	tx.stage(key, func(ctx context.Context) error { return k.change(ctx, tx, key, nil) })
}

// Remove deletes the record at key, if there is one, in a transaction of its own.
func (k *Kind[T]) Remove(ctx context.Context, from *Store, key Key) error {
	return from.Update(ctx, func(tx *Tx) error {
		found, err := k.Find(ctx, tx, key)
		if found != nil {
			k.Delete(tx, key)
		}
		return err
	})
}

// Discard is Delete with no read and no condition, for a record that has no
// pins, links or derived writes.
func (k *Kind[T]) Discard(tx *Tx, key Key) {
	tx.blind[key] = true
	k.Delete(tx, key)
}

// Overwrite is Put with no condition, for a record that has one writer or that
// another record in tx guards.
func (k *Kind[T]) Overwrite(tx *Tx, record *T) {
	tx.blind[k.Key(record)] = true
	k.Put(tx, record)
}

func (k *Kind[T]) change(ctx context.Context, tx *Tx, key Key, after *T) (err error) {
	var before *T
	if seen := tx.seen[key]; seen.live() {
		if before, err = k.decodeReplaced(tx, seen); err != nil {
			return err
		}
	}
	return k.replace(ctx, tx, key, before, after)
}

func (k *Kind[T]) replace(ctx context.Context, tx *Tx, key Key, before, after *T) (err error) {
	var written *Item
	if after != nil {
		if written, err = k.encode(tx, key, after); err != nil {
			return err
		}
	}
	tx.writes[key] = written
	oldLinks, newLinks := call(k.Links, before), call(k.Links, after)
	for _, link := range without(oldLinks, newLinks) {
		tx.Unlink(link)
	}
	for _, link := range without(newLinks, oldLinks) {
		tx.link(link)
	}
	if k.Pins != nil {
		org, pinned := k.pins(before)
		newOrg, pins := k.pins(after)
		tx.notePins(cmp.Or(org, newOrg), key, pinned, pins)
	}
	if k.Derive == nil {
		return nil
	}
	return k.Derive(ctx, tx, before, after)
}

func (k *Kind[T]) pins(record *T) (org string, refs []string) {
	if record == nil {
		return "", nil
	}
	return k.Pins(record)
}

func (tx *Tx) link(key Key) {
	tx.blind[key], tx.writes[key] = true, &Item{Partition: key.Partition, Sort: key.Sort, Version: firstVersion}
}

// Unlink removes a link. A record's own writes do that, unless a release that does not know the link made them.
func (tx *Tx) Unlink(key Key) { tx.blind[key], tx.writes[key] = true, nil }

func call[T, R any](optional func(*T) R, record *T) (result R) {
	if optional == nil || record == nil {
		return result
	}
	return optional(record)
}

func without[T comparable](all, some []T) []T {
	return slices.DeleteFunc(slices.Clone(all), func(each T) bool { return slices.Contains(some, each) })
}
