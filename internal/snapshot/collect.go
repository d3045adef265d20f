package snapshot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// The kinds of object that no record names, for the collector.
const (
	KindPack   = kindPack
	KindStart  = kindStart
	KindClaim  = kindClaim
	KindSweep  = kindSweep
	KindUpload = kindUpload
	// KindLedger is what the collector remembers from one pass to the next.
	KindLedger Kind = "ledger"
)

const (
	// A collector gives up deleting blobs sweepLimit after it announced that.
	// Writers ignore the announcement after sweepExpiry; the difference allows
	// for requests in flight and for clocks that disagree.
	sweepLimit  = 30 * time.Second
	sweepExpiry = 2 * time.Minute

	deleteBatch = 1000 // S3's limit

	// shortHead holds the header of a manifest that names up to about a hundred packs.
	shortHead = 8 << 10
	// longestHead keeps a damaged length from taking a Lambda's memory.
	longestHead = 16 << 20

	// claimSuffix ends the claims of releases that note in the table each pin that they add.
	claimSuffix = ".noted"
)

// KindOf returns the owner and the kind of any object.
func KindOf(name string) (owner string, kind Kind) {
	owner, kind, _ = split(name)
	return owner, kind
}

// StartListOf returns the name of a manifest's start list.
func StartListOf(manifest string) string { return startOf(manifest) }

// Manifest returns the manifest that a start list belongs to.
func (o Object) Manifest() string {
	owner, _, id := split(o.Name)
	return join(owner, KindManifest, id)
}

// Claim returns the blob that a claim is for. noted is false if an earlier release made it.
func (o Object) Claim() (blob string, noted bool) {
	owner, _, name := split(o.Name)
	digest, _, _ := strings.Cut(name, ".")
	return BlobRef(owner, digest), strings.HasSuffix(name, claimSuffix)
}

// WrittenBy allows for S3 rounding its times down to the second.
func (o Object) WrittenBy() time.Time { return o.Modified.Add(time.Second) }

// Expired says that the object is an upload or a sweep, and that its time has passed.
func (o Object) Expired() bool {
	_, kind, _ := split(o.Name)
	age := time.Since(o.Modified)
	return kind == kindSweep && age > sweepExpiry || kind == kindUpload && age >= uploadKept
}

// Walk is as in Bucket.
func (s *Store) Walk(ctx context.Context, prefix, after string, visit func(Object) (more bool)) error {
	if err := s.bucket.Walk(ctx, prefix, after, visit); err != nil {
		return fmt.Errorf("list %s: %w", prefix, err)
	}
	return nil
}

// Stat describes an object. Its error is a DamageError if there is none.
func (s *Store) Stat(ctx context.Context, name string) (Object, error) {
	object, err := s.bucket.Stat(ctx, name)
	if errors.Is(err, ErrMissing) {
		return object, &DamageError{Object: name, Err: ErrMissing}
	} else if err != nil {
		return object, fmt.Errorf("look for %s: %w", name, err)
	}
	return object, nil
}

// Needs returns the packs and blobs that a snapshot or a blob names. It reads only the
// header, if that has a checksum of its own. Its errors are those of Manifest.
func (s *Store) Needs(ctx context.Context, ref string) ([]string, error) {
	if _, _, _, err := ParseRef(ref); err != nil {
		return nil, err
	}
	head, err := s.readRange(ctx, ref, Range{0, shortHead})
	if length := headerEnd(head); err == nil && length > int64(len(head)) && length <= longestHead {
		head, err = s.readRange(ctx, ref, Range{0, length})
	}
	if err != nil {
		return nil, err
	}
	if index, err := parseIndex(ref, head); err == nil {
		return slices.Concat(index.header.Packs, index.header.Blobs), nil
	}
	m, err := s.manifestWith(ctx, ref)
	if err != nil {
		return nil, err
	}
	return slices.Concat(m.Packs, m.Blobs), nil
}

// Delete removes objects, a batch after the other, and passes over those that are absent. For blobs, use SweepBlobs.
func (s *Store) Delete(ctx context.Context, names []string) error {
	for batch := range slices.Chunk(names, deleteBatch) {
		if err := s.bucket.Delete(ctx, batch); err != nil {
			return fmt.Errorf("delete %s and %d more: %w", batch[0], len(batch)-1, err)
		}
	}
	return nil
}

// SweepBlobs deletes the blobs that choose returns, given all of owner's claims. A blob's name
// can come back into use at any moment; ClaimBlob is the other half of the exchange that makes this safe.
func (s *Store) SweepBlobs(ctx context.Context, owner string, choose func(ctx context.Context, claims []Object) ([]string, error)) error {
	ctx, cancel := context.WithTimeout(ctx, sweepLimit)
	defer cancel()
	sweep := join(owner, kindSweep, newID())
	withdraw := func() error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), sweepLimit)
		defer cancel()
		return s.Delete(ctx, []string{sweep})
	}
	var claims []Object
	var blobs []string
	err := s.put(ctx, sweep, nil)
	if err == nil {
		claims, err = s.list(ctx, join(owner, kindClaim, ""))
	}
	if err == nil {
		blobs, err = choose(ctx, claims)
	}
	if err != nil {
		return errors.Join(err, withdraw())
	}
	if err := s.Delete(ctx, blobs); err != nil {
		return err // The deletion may yet land, so the sweep stands until it expires.
	}
	return withdraw()
}

// PutLedger stores a part of owner's ledger, and returns the new name that it gave it.
func (s *Store) PutLedger(ctx context.Context, owner string, data []byte) (string, error) {
	name := join(owner, KindLedger, newID())
	return name, s.put(ctx, name, data)
}

// ReadLedger returns what PutLedger stored. Its error is a DamageError if that is missing.
func (s *Store) ReadLedger(ctx context.Context, name string) ([]byte, error) {
	return s.readRange(ctx, name, Range{0, maxManifestSize})
}
