// Package snapshot keeps VM snapshots and blobs in a Bucket, as manifests that map
// blocks to places in immutable packs.
//
// Every object has an owner: an organization's id, or Builtin. A ref is the
// string "<owner>/manifests/<id>" or "<owner>/blobs/<sha256 hex>".
package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// requestTimeout frees a transfer from a connection that has gone silent.
	requestTimeout = 2 * time.Minute
	readAttempts   = 3
	parallelism    = 8
)

// Store is safe for concurrent use.
type Store struct {
	bucket Bucket
	// packing bounds the memory of all uploads together.
	packing *semaphore.Weighted
}

// On returns a Store that keeps its objects in bucket.
func On(bucket Bucket) *Store {
	return &Store{bucket: bucket, packing: semaphore.NewWeighted(4 * parallelism)}
}

// Manifest reads the manifest of a snapshot or a blob. Its error is a
// DamageError if that is missing or corrupt.
func (s *Store) Manifest(ctx context.Context, ref string) (*Manifest, error) {
	return s.manifestWith(ctx, ref, Parts...)
}

// manifestWith is Manifest that keeps the blocks of these parts alone. Those of a large
// guest take hundreds of megabytes, which a Lambda cannot spare.
func (s *Store) manifestWith(ctx context.Context, ref string, parts ...Part) (m *Manifest, _ error) {
	if _, _, _, err := ParseRef(ref); err != nil {
		return nil, err
	}
	err := s.read(ctx, ref, Range{}, func(body io.Reader, size int64) (err error) {
		if size > maxManifestSize {
			return corrupt(ref, "it has %d bytes, the limit is %d", size, maxManifestSize)
		}
		m, err = decode(ref, body, size, parts)
		return err
	})
	return m, err
}

// Exists says whether the bucket has the manifest of a snapshot or a blob.
func (s *Store) Exists(ctx context.Context, ref string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := s.bucket.Stat(ctx, ref)
	if err != nil && !errors.Is(err, ErrMissing) {
		return false, fmt.Errorf("look for %s: %w", ref, err)
	}
	return err == nil, nil
}

// errInterrupted marks a body that broke off, which the SDK does not retry.
var errInterrupted = errors.New("download interrupted")

func readFull(body io.Reader, into []byte) error {
	if _, err := io.ReadFull(body, into); err != nil {
		return fmt.Errorf("%w: %w", errInterrupted, err)
	}
	return nil
}

// read passes an object, or a byte range of it, to consume, and does so again
// if that returns errInterrupted.
func (s *Store) read(ctx context.Context, object string, part Range, consume func(body io.Reader, size int64) error) error {
	once := func() error {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		body, size, err := s.bucket.Get(ctx, object, part)
		if errors.Is(err, ErrMissing) {
			return &DamageError{Object: object, Err: ErrMissing}
		} else if err != nil {
			return err
		}
		defer body.Close()
		return consume(body, size)
	}
	err := once()
	for attempt := 1; attempt < readAttempts && errors.Is(err, errInterrupted); attempt++ {
		err = once()
	}
	if err != nil && !isDamage(err) {
		return fmt.Errorf("read %s: %w", object, err)
	}
	return err
}

func (s *Store) put(ctx context.Context, object string, data []byte) error {
	return write(ctx, s.bucket.Put, object, data)
}

func write(ctx context.Context, put func(context.Context, string, []byte) error, object string, data []byte) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := put(ctx, object, data); err != nil {
		return fmt.Errorf("write %s: %w", object, err)
	}
	return nil
}

func (s *Store) list(ctx context.Context, prefix string) ([]Object, error) {
	objects, err := List(ctx, s.bucket, prefix)
	if err != nil {
		return nil, fmt.Errorf("list %s: %w", prefix, err)
	}
	return objects, nil
}
