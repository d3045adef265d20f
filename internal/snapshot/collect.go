package snapshot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// A collector gives up deleting blobs sweepLimit after it announced that.
	// Writers ignore the announcement after sweepExpiry; the difference allows
	// for requests in flight and for clocks that disagree.
	sweepLimit  = 30 * time.Second
	sweepExpiry = 2 * time.Minute

	deleteBatch = 1000 // S3's limit
	// manifestReads at once: a collection spends most of its time waiting for first bytes.
	manifestReads = 32
)

func (sweep Object) abandoned() bool { return time.Since(sweep.Modified) > sweepExpiry }

// Collected is the result of Collect, for one owner.
type Collected struct {
	KeptBytes, FreedBytes     int64
	KeptObjects, FreedObjects int
}

// Collect deletes owner's manifests, blobs and packs, except the roots, what
// was written or claimed since olderThan, and all that those name.
//
// olderThan must precede the start of every Save or PutBlob whose ref may be
// absent from roots yet. Organizations name Builtin's objects, so to collect
// Builtin pass every owner's roots. If a root, or a blob that one needs, cannot
// be read, nothing is deleted.
func (s *Store) Collect(ctx context.Context, owner string, roots []string, olderThan time.Time) (Collected, error) {
	if err := checkOwner(owner); err != nil {
		return Collected{}, err
	}
	c := &collection{store: s, owner: owner, olderThan: olderThan, live: map[string]bool{}}
	err := c.run(ctx, roots)
	if err != nil {
		err = fmt.Errorf("collect %s: %w", owner, err)
	}
	return c.result, err
}

type collection struct {
	store     *Store
	owner     string
	olderThan time.Time
	objects   []Object
	live      map[string]bool
	result    Collected
}

// recent allows for S3 rounding its times down to the second.
func (c *collection) recent(o Object) bool { return o.Modified.Add(time.Second).After(c.olderThan) }

func (c *collection) run(ctx context.Context, roots []string) (err error) {
	if c.objects, err = c.store.list(ctx, c.owner+"/"); err != nil {
		return err
	}
	var recent []string
	for _, o := range c.objects {
		c.result.KeptObjects++
		c.result.KeptBytes += o.Size
		if c.recent(o) && (isRef(o.Name, KindManifest) || isRef(o.Name, KindBlob)) {
			recent = append(recent, o.Name)
		}
	}
	if err := c.mark(ctx, roots, true); err != nil {
		return fmt.Errorf("nothing deleted: %w", err)
	}
	if err := c.mark(ctx, append(recent, c.claimed(c.objects)...), false); err != nil {
		return fmt.Errorf("nothing deleted: %w", err)
	}
	// In this order no manifest outlasts what it names, wherever we stop.
	if err := c.delete(ctx, c.garbage(KindManifest)); err != nil {
		return err
	}
	if err := c.sweepBlobs(ctx); err != nil {
		return err
	}
	abandoned := slices.DeleteFunc(c.garbage(kindSweep), func(o Object) bool { return !o.abandoned() })
	return c.delete(ctx, slices.Concat(c.garbage(kindPack), c.garbage(kindClaim), c.garbage(kindStart), abandoned, c.spentUploads()))
}

// mark keeps refs and all that they name. Unless they are required it passes
// over damaged ones, such as the remains of an upload that broke off.
func (c *collection) mark(ctx context.Context, refs []string, required bool) error {
	var unread []string
	for _, ref := range refs {
		owner, kind, _, err := ParseRef(ref)
		if err != nil {
			return err
		}
		mayNameOurs := owner == c.owner || c.owner == Builtin && kind == KindManifest
		if mayNameOurs && !c.live[ref] {
			c.live[ref], c.live[startOf(ref)] = true, true
			unread = append(unread, ref)
		}
	}
	var (
		mu    sync.Mutex
		blobs []string
	)
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(manifestReads)
	for _, ref := range unread {
		group.Go(func() error {
			m, err := c.store.manifestWith(groupCtx, ref)
			if err != nil {
				if isDamage(err) && !required {
					return nil
				}
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			for _, pack := range m.Packs {
				c.live[pack] = true
			}
			blobs = append(blobs, m.Blobs...)
			return nil
		})
	}
	if err := group.Wait(); err != nil || len(blobs) == 0 {
		return err
	}
	return c.mark(ctx, blobs, required)
}

// claimed returns the blobs that have a recent claim among objects.
func (c *collection) claimed(objects []Object) []string {
	var refs []string
	for _, o := range objects {
		_, kind, name := split(o.Name)
		digest, _, _ := strings.Cut(name, ".")
		if ref := BlobRef(c.owner, digest); kind == kindClaim && c.recent(o) && isRef(ref, KindBlob) {
			refs = append(refs, ref)
		}
	}
	return refs
}

func (c *collection) garbage(want Kind) []Object {
	var objects []Object
	for _, o := range c.objects {
		if _, kind, _ := split(o.Name); kind == want && !c.live[o.Name] && !c.recent(o) {
			objects = append(objects, o)
		}
	}
	return objects
}

// sweepBlobs deletes unused blobs. Their names can come back into use at any
// moment; ClaimBlob is the other half of the exchange that makes this safe.
func (c *collection) sweepBlobs(ctx context.Context) (err error) {
	if len(c.garbage(KindBlob)) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, sweepLimit)
	defer cancel()
	sweep := join(c.owner, kindSweep, newID())
	withdraw := func() error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), sweepLimit)
		defer cancel()
		return c.store.remove(ctx, []Object{{Name: sweep}})
	}
	var claims []Object
	if err = c.store.put(ctx, sweep, nil); err == nil {
		claims, err = c.store.list(ctx, join(c.owner, kindClaim, ""))
	}
	if err == nil {
		err = c.mark(ctx, c.claimed(claims), false)
	}
	if err != nil {
		return errors.Join(err, withdraw())
	}
	if err := c.delete(ctx, c.garbage(KindBlob)); err != nil {
		return err // The deletion may yet land, so the sweep stands until it expires.
	}
	return withdraw()
}

func (c *collection) delete(ctx context.Context, objects []Object) error {
	for batch := range slices.Chunk(objects, deleteBatch) {
		if err := c.store.remove(ctx, batch); err != nil {
			return err
		}
		for _, o := range batch {
			c.result.KeptObjects--
			c.result.KeptBytes -= o.Size
			c.result.FreedObjects++
			c.result.FreedBytes += o.Size
		}
	}
	return nil
}

func (s *Store) remove(ctx context.Context, batch []Object) error {
	names := make([]string, len(batch))
	for i, o := range batch {
		names[i] = o.Name
	}
	if err := s.bucket.Delete(ctx, names); err != nil {
		return fmt.Errorf("delete %s and %d more: %w", names[0], len(names)-1, err)
	}
	return nil
}
