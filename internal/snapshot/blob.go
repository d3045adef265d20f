package snapshot

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sync/errgroup"
)

// PutBlob stores the file at path, unless owner has it already, and returns its
// ref. Either way collection counts the blob as written now.
func (s *Store) PutBlob(ctx context.Context, owner, path string) (string, error) {
	digest, err := digestOf(path)
	if err != nil {
		return "", fmt.Errorf("store blob: %w", err)
	}
	return s.putBlob(ctx, owner, path, digest, true)
}

// PutBlobDigest is PutBlob for a file whose SHA-256, in hex, is known. It reads
// the file only if it must upload it, and then refuses a wrong digest.
func (s *Store) PutBlobDigest(ctx context.Context, owner, path, digest string) (string, error) {
	return s.putBlob(ctx, owner, path, digest, false)
}

// ClaimBlob reports whether the blob is stored with all its packs. If so,
// collection counts it as written now, so that the caller may go on to record it.
func (s *Store) ClaimBlob(ctx context.Context, ref string) (bool, error) {
	if !isRef(ref, KindBlob) {
		return false, fmt.Errorf("%q is not <owner>/blobs/<sha256 hex>: %w", ref, ErrInvalid)
	}
	// We write a claim and then look for sweeps; SweepBlobs writes a sweep and then
	// looks for claims. So at least one sees the other.
	owner, _, digest := split(ref)
	if err := s.put(ctx, join(owner, kindClaim, digest+"."+newID()+claimSuffix), nil); err != nil {
		return false, err
	}
	if err := s.awaitSweeps(ctx, owner); err != nil {
		return false, err
	}
	return s.intact(ctx, ref)
}

func (s *Store) putBlob(ctx context.Context, owner, path, digest string, verified bool) (string, error) {
	ref := BlobRef(owner, digest)
	present, err := s.ClaimBlob(ctx, ref)
	if err == nil && !present && !verified {
		err = checkDigest(path, digest)
	}
	if err == nil && !present {
		err = s.uploadBlob(ctx, ref, path)
	}
	if err != nil {
		return "", fmt.Errorf("store %s: %w", ref, err)
	}
	return ref, nil
}

func (s *Store) uploadBlob(ctx context.Context, ref, path string) error {
	m := &Manifest{Ref: ref}
	if _, err := s.pack(ctx, m, &Manifest{}, []source{{part: Content, path: path}}); err != nil {
		return err
	}
	data, err := m.Encode()
	if err != nil {
		return err
	}
	err = write(ctx, s.bucket.PutNew, ref, data)
	if !errors.Is(err, ErrExists) {
		return err
	}
	// Another writer was first, or what is there is damaged and ours mends it.
	if present, err := s.intact(ctx, ref); present || err != nil {
		return err
	}
	return s.put(ctx, ref, data)
}

// intact reports whether ref's manifest is sound and its packs are long enough.
func (s *Store) intact(ctx context.Context, ref string) (bool, error) {
	m, err := s.Manifest(ctx, ref)
	if err == nil {
		err = s.checkPacks(ctx, m)
	}
	if isDamage(err) {
		return false, nil
	}
	return err == nil, err
}

func (s *Store) checkPacks(ctx context.Context, m *Manifest) error {
	ends := make([]int64, len(m.Packs))
	for _, f := range m.Files {
		for _, b := range f.blocks {
			ends[b.pack] = max(ends[b.pack], b.end())
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(downloads)
	for i, pack := range m.Packs {
		group.Go(func() error {
			stored, err := s.bucket.Stat(ctx, pack)
			switch {
			case errors.Is(err, ErrMissing):
				return &DamageError{Object: pack, Err: ErrMissing}
			case err != nil:
				return fmt.Errorf("look for %s: %w", pack, err)
			case stored.Size < ends[i]:
				return corrupt(pack, "it is shorter than %d bytes", ends[i])
			}
			return nil
		})
	}
	return group.Wait()
}

// awaitSweeps returns once no collection is deleting owner's blobs.
func (s *Store) awaitSweeps(ctx context.Context, owner string) error {
	for delay := 20 * time.Millisecond; ; delay = min(2*delay, time.Second) {
		sweeps, err := s.list(ctx, join(owner, kindSweep, ""))
		if err != nil {
			return err
		}
		live := false
		for _, sweep := range sweeps {
			live = live || !sweep.Expired()
		}
		if !live {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait for the collection of %s: %w", owner, ctx.Err())
		case <-time.After(delay):
		}
	}
}

func checkDigest(path, want string) error {
	got, err := digestOf(path)
	if err == nil && got != want {
		return fmt.Errorf("%s has the SHA-256 %s: %w", path, got, ErrInvalid)
	}
	return err
}

func digestOf(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	sum := sha256.New()
	_, err = io.Copy(sum, f)
	return hex.EncodeToString(sum.Sum(nil)), errors.Join(err, f.Close())
}
