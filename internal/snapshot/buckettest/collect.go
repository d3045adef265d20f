package buckettest

import (
	"context"
	"errors"
	"slices"
	"time"

	"sandbar/internal/snapshot"
)

// Collect deletes owner's objects, except the roots, what was written or claimed since
// olderThan, and all that those name. It works as earlier releases did: all at once, and with no memory of the last time.
func Collect(ctx context.Context, store *snapshot.Store, owner string, roots []string, olderThan time.Time) error {
	c := collection{store, olderThan, map[snapshot.Kind][]snapshot.Object{}, map[string]bool{}}
	err := store.Walk(ctx, owner+"/", "", func(o snapshot.Object) bool {
		_, kind := snapshot.KindOf(o.Name)
		c.objects[kind] = append(c.objects[kind], o)
		return true
	})
	if err != nil {
		return err
	}
	if err := c.mark(ctx, roots, true); err != nil {
		return err
	}
	if err := c.markRecent(ctx, slices.Concat(c.objects[snapshot.KindManifest], c.objects[snapshot.KindBlob], c.objects[snapshot.KindClaim])); err != nil {
		return err
	}
	if err := store.Delete(ctx, c.garbage(snapshot.KindManifest)); err != nil {
		return err
	}
	if len(c.garbage(snapshot.KindBlob)) > 0 {
		if err := store.SweepBlobs(ctx, owner, func(ctx context.Context, claims []snapshot.Object) ([]string, error) {
			err := c.markRecent(ctx, claims)
			return c.garbage(snapshot.KindBlob), err
		}); err != nil {
			return err
		}
	}
	return store.Delete(ctx, slices.Concat(c.garbage(snapshot.KindPack), c.garbage(snapshot.KindClaim), c.garbage(snapshot.KindStart)))
}

type collection struct {
	store     *snapshot.Store
	olderThan time.Time
	objects   map[snapshot.Kind][]snapshot.Object
	live      map[string]bool
}

func (c collection) mark(ctx context.Context, names []string, required bool) error {
	for _, name := range names {
		_, kind := snapshot.KindOf(name)
		known := c.live[name]
		if c.live[name], c.live[snapshot.StartListOf(name)] = true, true; known || kind == snapshot.KindPack {
			continue
		}
		needs, err := c.store.Needs(ctx, name)
		if _, damaged := errors.AsType[*snapshot.DamageError](err); err == nil || damaged && !required {
			err = c.mark(ctx, needs, false)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c collection) markRecent(ctx context.Context, objects []snapshot.Object) error {
	var refs []string
	for _, o := range objects {
		ref := o.Name
		if _, kind := snapshot.KindOf(ref); kind == snapshot.KindClaim {
			ref, _ = o.Claim()
		}
		if o.WrittenBy().After(c.olderThan) {
			refs = append(refs, ref)
		}
	}
	return c.mark(ctx, refs, false)
}

func (c collection) garbage(kind snapshot.Kind) (names []string) {
	for _, o := range c.objects[kind] {
		if !c.live[o.Name] && !o.WrittenBy().After(c.olderThan) {
			names = append(names, o.Name)
		}
	}
	return names
}
