// Package auth keeps organizations and their API keys, says who a key belongs to
// and what it may do, and keeps the audit log.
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
	"sandbar/internal/settings"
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
	Org    string
	KeyID  string
	Admin  bool
	Scopes []Scope

	requestsPerSecond int
}

// Service is safe for concurrent use.
type Service struct {
	store *store.Store
	cache *lru.Cache[string, cachedKey]
	now   func() time.Time

	requestsPerSecond int
	buckets           *lru.Cache[bucketKey, *bucket]
	// sharesRates is for the Lambda, whose instances multiply under load.
	sharesRates bool

	auditRetention time.Duration
	// auditWriters is nil where no work may outlast a request.
	auditWriters chan struct{}
}

type cachedKey struct {
	*store.APIKey
	requestsPerSecond int
	readAt            time.Time
}

// New returns a Service with no default rate limit and no audit log, for tools that make keys.
func New(records *store.Store) *Service { return ForLambda(records, settings.Service{}) }

// ForLambda returns a Service that finishes its work within each request.
func ForLambda(records *store.Store, set settings.Service) *Service {
	// These fail only for a size below 1.
	cache, _ := lru.New[string, cachedKey](cachedKeys)
	buckets, _ := lru.New[bucketKey, *bucket](cachedKeys)
	return &Service{
		store: records, cache: cache, now: time.Now,
		requestsPerSecond: set.RequestsPerSecond, buckets: buckets, sharesRates: true, auditRetention: set.AuditRetention,
	}
}

// ForHost returns a Service that writes the audit log in the background, and counts rates by itself.
func ForHost(records *store.Store, set settings.Service) *Service {
	s := ForLambda(records, set)
	s.auditWriters, s.sharesRates = make(chan struct{}, backgroundWriters), false
	return s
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
	return Principal{key.Org, key.ID, key.Org == "", ScopesOf(key.Org, key.Scopes), key.requestsPerSecond}, nil
}

// StillValid returns a CodeUnauthorized once a key that was verified has been revoked or has expired.
func (s *Service) StillValid(ctx context.Context, keyID string) error {
	_, err := s.lookUp(ctx, keyID)
	return err
}

func (s *Service) lookUp(ctx context.Context, id string) (cachedKey, error) {
	now := s.now()
	key, cached := s.cache.Get(id)
	if !cached || now.Sub(key.readAt) >= RevocationBound {
		switch fresh, err := s.readKey(ctx, id, now); {
		case err == nil:
			key = fresh
			s.cache.Add(id, key)
		case sandbox.CodeOf(err) == sandbox.CodeUnauthorized:
			s.cache.Remove(id)
			return fresh, err
		case !cached || now.Sub(key.readAt) >= outageBound:
			return fresh, err
		}
	}
	if !key.ExpiresAt.IsZero() && !now.Before(key.ExpiresAt) {
		return cachedKey{}, sandbox.Errorf(sandbox.CodeUnauthorized, "the API key expired at %s", key.ExpiresAt.Format(time.RFC3339))
	}
	return key, nil
}

func (s *Service) readKey(ctx context.Context, id string, now time.Time) (key cachedKey, err error) {
	key.readAt = now
	if key.APIKey, err = store.APIKeys.Find(ctx, s.store, store.APIKeyKey(id)); err == nil && key.APIKey == nil {
		err = errBadKey()
	}
	if err != nil || key.Org == "" {
		return key, err
	}
	org, err := s.Org(ctx, key.Org)
	if err == nil {
		key.requestsPerSecond = org.Limits.RequestsPerSecond
	}
	return key, err
}

// identify takes a key's id from its hash, so that one read finds the record by either.
// A secret has 160 random bits, so a fast hash is enough.
func identify(secret string) (id, hash string) {
	sum := sha256.Sum256([]byte(secret))
	hash = hex.EncodeToString(sum[:])
	return keyIDPrefix + hash[:24], hash
}
