// Package auth keeps organizations and their API keys, and says who a key belongs to.
package auth

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"regexp"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

const (
	// RevocationBound is how long a revoked key may still be accepted.
	RevocationBound = 10 * time.Second
	// outageBound takes its place while the table cannot be read, so that
	// running sandboxes stay usable.
	outageBound = 5 * time.Minute
	cachedKeys  = 10_000
)

// A tenant's key has the form that E2B's SDKs insist on, so one key serves both dialects.
const (
	tenantPrefix = "e2b_"
	adminPrefix  = "sba_"
	keyIDPrefix  = "key_"
)

var (
	secretPattern = regexp.MustCompile(`^(` + tenantPrefix + `|` + adminPrefix + `)[0-9a-f]{40}$`)
	keyIDPattern  = regexp.MustCompile(`^` + keyIDPrefix + `[0-9a-f]{24}$`)
)

// Principal is who made a request.
type Principal struct {
	// Org is empty for an administrator, who operates the service and owns no sandbox.
	Org   string
	KeyID string
	Admin bool
}

// Service is safe for concurrent use, and starts no goroutine.
type Service struct {
	store *store.Store
	cache *lru.Cache[string, cachedKey]
	now   func() time.Time
}

type cachedKey struct {
	key    *store.APIKey
	readAt time.Time
}

// New returns a Service. In hostd and the Lambdas, pass control.Service's Store.
func New(records *store.Store) *Service {
	cache, _ := lru.New[string, cachedKey](cachedKeys) // fails only for a size below 1
	return &Service{store: records, cache: cache, now: time.Now}
}

func errBadKey() error {
	return sandbox.Errorf(sandbox.CodeUnauthorized, "the API key is not valid, or was revoked")
}

// Verify returns the owner of a key, or a CodeUnauthorized.
func (s *Service) Verify(ctx context.Context, secret string) (Principal, error) {
	if !secretPattern.MatchString(secret) {
		return Principal{}, errBadKey()
	}
	id, hash := identify(secret)
	key, err := s.lookUp(ctx, id)
	if err != nil {
		return Principal{}, err
	}
	if subtle.ConstantTimeCompare([]byte(key.Hash), []byte(hash)) != 1 {
		return Principal{}, errBadKey()
	}
	return Principal{Org: key.Org, KeyID: key.ID, Admin: key.Org == ""}, nil
}

// StillValid returns a CodeUnauthorized once a key that was verified has been revoked.
func (s *Service) StillValid(ctx context.Context, keyID string) error {
	_, err := s.lookUp(ctx, keyID)
	return err
}

func (s *Service) lookUp(ctx context.Context, id string) (*store.APIKey, error) {
	now := s.now()
	cached, ok := s.cache.Get(id)
	if ok && now.Sub(cached.readAt) < RevocationBound {
		return cached.key, nil
	}
	key, err := store.APIKeys.Find(ctx, s.store, store.APIKeyKey(id))
	switch {
	case err != nil && ok && now.Sub(cached.readAt) < outageBound:
		return cached.key, nil
	case err != nil:
		return nil, err
	case key == nil:
		s.cache.Remove(id)
		return nil, errBadKey()
	}
	s.cache.Add(id, cachedKey{key, now})
	return key, nil
}

// identify takes a key's id from its hash, so that one read finds the record by either.
// A secret has 160 random bits, so a fast hash is enough.
func identify(secret string) (id, hash string) {
	sum := sha256.Sum256([]byte(secret))
	hash = hex.EncodeToString(sum[:])
	return keyIDPrefix + hash[:24], hash
}
