package auth

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

const (
	// burstSeconds is how many seconds' worth of requests may come at once.
	burstSeconds = 10
	// settlementsPerSecond is how often an organization at its limit has its account written.
	settlementsPerSecond = 20
	settleTimeout        = time.Second
)

// bucketKey holds the rate, so that a new limit starts with a new bucket.
type bucketKey struct {
	org       string
	perSecond int
}

// bucket is one process's count of an organization's requests.
type bucket struct {
	*rate.Limiter

	mu sync.Mutex
	// unsettled are the requests that the shared account does not have yet.
	unsettled int
	// closedUntil is when the shared account stops being overdrawn.
	closedUntil time.Time
}

// Throttle counts a request against its organization's rate, and returns a
// CodeRateLimited if that is used up. Administrators have no limit.
func (s *Service) Throttle(ctx context.Context, who Principal) error {
	key := bucketKey{who.Org, cmp.Or(who.requestsPerSecond, s.requestsPerSecond)}
	if who.Admin || key.perSecond <= 0 {
		return nil
	}
	counted := s.bucketOf(key)
	allowed, batch := counted.take(s.now(), max(1, key.perSecond/settlementsPerSecond))
	if !allowed {
		return sandbox.Errorf(sandbox.CodeRateLimited, "the organization is over its limit of %d requests a second", key.perSecond)
	}
	if batch > 0 && s.sharesRates {
		s.settle(ctx, key, counted, batch)
	}
	return nil
}

func (s *Service) bucketOf(key bucketKey) *bucket {
	if found, ok := s.buckets.Get(key); ok {
		return found
	}
	made := &bucket{Limiter: rate.NewLimiter(rate.Limit(key.perSecond), key.perSecond*burstSeconds)}
	if first, raced, _ := s.buckets.PeekOrAdd(key, made); raced {
		return first
	}
	return made
}

// take counts a request. With each that completes a batch, it returns the batch to settle.
func (b *bucket) take(now time.Time, batchSize int) (allowed bool, batch int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if now.Before(b.closedUntil) || !b.AllowN(now, 1) {
		return false, 0
	}
	if b.unsettled++; b.unsettled >= batchSize {
		batch, b.unsettled = b.unsettled, 0
	}
	return true, batch
}

// settle charges requests to the shared account, and closes the bucket while that
// is overdrawn. So every instance pays for what it let through before it lets more.
func (s *Service) settle(ctx context.Context, key bucketKey, counted *bucket, requests int) {
	ctx, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	var paidAt time.Time
	err := s.store.Update(ctx, func(tx *store.Tx) error {
		account, err := store.RateAccounts.Find(ctx, tx, store.RateAccountKey(key.org, key.perSecond))
		if err != nil {
			return err
		}
		if paidAt = s.now(); account != nil && account.PaidAt.After(paidAt) {
			paidAt = account.PaidAt
		}
		paidAt = paidAt.Add(time.Duration(requests) * time.Second / time.Duration(key.perSecond))
		store.RateAccounts.Put(tx, &store.RateAccount{Org: key.org, PerSecond: key.perSecond, PaidAt: paidAt})
		return nil
	})
	if err != nil {
		slog.WarnContext(ctx, "cannot share the rate limit; only this instance's count applies", "error", err)
		return
	}
	counted.mu.Lock()
	defer counted.mu.Unlock()
	counted.closedUntil = paidAt.Add(-burstSeconds * time.Second)
}
