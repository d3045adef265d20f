package store

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"time"

	"sandbar/internal/sandbox"
)

// How long a result is replayed. One with no key only has to outlast Update's own retries.
const (
	keyedRetention   = 24 * time.Hour
	unkeyedRetention = 10 * time.Minute
)

// Idempotency identifies a request that may be sent again. The zero value is one that will not be.
type Idempotency struct {
	// Scope holds the organization and the route.
	Scope string
	Key   string
	// Fingerprint is a digest of what was asked.
	Fingerprint string
}

// Digest names the scope and key in 64 hex digits.
func (i Idempotency) Digest() string {
	sum := sha256.Sum256([]byte(i.Scope + "\x00" + i.Key))
	return hex.EncodeToString(sum[:])
}

type storedResult struct {
	Digest      string `json:"digest"`
	Fingerprint string `json:"fingerprint"`
	// Writer tells a call whose reply was lost from a duplicate.
	Writer  string          `json:"writer"`
	Result  json.RawMessage `json:"result"`
	Expires time.Time       `json:"expires"`
}

func storedResultKey(digest string) Key { return Single("idempotency", digest) }

var storedResults = &Kind[storedResult]{
	Name:    "idempotency record",
	Key:     func(r *storedResult) Key { return storedResultKey(r.Digest) },
	Expires: func(r *storedResult) time.Time { return r.Expires },
}

// Once is Update for a change that must commit at most once. Its result is
// stored as JSON in the same transaction, and returned with replayed set to every
// later or concurrent call with the same key. Errors are not stored. The same
// key with another fingerprint is a CodeIdempotencyConflict.
//
// change may run, uncommitted, on a replay too.
func Once[T any](ctx context.Context, s *Store, key Idempotency, change func(*Tx) (T, error)) (result T, replayed bool, err error) {
	writer, retention := rand.Text(), keyedRetention
	if key.Key == "" {
		key.Key, retention = writer, unkeyedRetention
	}
	digest := key.Digest()
	var earlier *storedResult
	var refusal error
	retry := false
	err = s.Update(ctx, func(tx *Tx) (err error) {
		// Most keys are new, so the first attempt leaves the check to its commit.
		if retry {
			if earlier, err = storedResults.Find(ctx, tx, storedResultKey(digest)); err != nil || earlier != nil {
				return err
			}
		}
		retry = true
		if result, refusal = change(tx); refusal != nil {
			return refusal
		}
		encoded, err := json.Marshal(result)
		storedResults.Put(tx, &storedResult{digest, key.Fingerprint, writer, encoded, tx.Now.Add(retention)})
		return err
	})
	if sandbox.CodeOf(err) == sandbox.CodeQuotaExceeded {
		refusal = err
	}
	if refusal != nil {
		// The first request's own effect, such as a deletion, may be what refuses this one.
		if earlier, err = storedResults.Find(ctx, s, storedResultKey(digest)); err == nil && earlier == nil {
			err = refusal
		}
	}
	var stored T
	switch {
	case err != nil:
		return stored, false, err
	case earlier == nil:
		return result, false, nil
	case earlier.Fingerprint != key.Fingerprint:
		return stored, false, sandbox.Errorf(sandbox.CodeIdempotencyConflict, "this Idempotency-Key was already used for a different request")
	}
	if err := json.Unmarshal(earlier.Result, &stored); err != nil {
		return stored, false, fmt.Errorf("decode the stored result %s: %w", digest, err)
	}
	return stored, earlier.Writer != writer, nil
}
