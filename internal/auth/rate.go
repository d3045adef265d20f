package auth

import (
	"cmp"

	"golang.org/x/time/rate"

	"sandbar/internal/sandbox"
)

// burstSeconds is how many seconds' worth of requests may come at once.
const burstSeconds = 10

// Throttle counts a request against its organization's rate in this process, and
// returns a CodeRateLimited if that is used up. Administrators have no limit.
func (s *Service) Throttle(who Principal) error {
	perSecond := cmp.Or(who.requestsPerSecond, s.requestsPerSecond)
	if who.Admin || perSecond <= 0 {
		return nil
	}
	key := bucketKey{who.Org, perSecond}
	bucket, ok := s.buckets.Get(key)
	if !ok {
		bucket = rate.NewLimiter(rate.Limit(perSecond), perSecond*burstSeconds)
		if first, raced, _ := s.buckets.PeekOrAdd(key, bucket); raced {
			bucket = first
		}
	}
	if bucket.AllowN(s.now(), 1) {
		return nil
	}
	return sandbox.Errorf(sandbox.CodeRateLimited, "the organization is over its limit of %d requests a second", perSecond)
}

// bucketKey holds the rate, so that a new limit starts with a new bucket.
type bucketKey struct {
	org       string
	perSecond int
}
