package auth

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

const (
	// watchEvery is how often an open request looks at its key, mostly in the cache.
	watchEvery = 2 * time.Second
	// StreamBound is how long a request may outlast the revocation of its key.
	StreamBound = RevocationBound + watchEvery
)

// visit is what is known of a request while it is served. It travels in the
// context, so that every dialect and the core below them share it.
type visit struct {
	service *Service
	ctx     context.Context
	end     context.CancelCauseFunc

	mu        sync.Mutex
	keyID     string
	targets   []string
	forwarded bool
	watched   []string
	keysByOrg map[string][]string
}

type visitKey struct{}

// Track lets the functions in this file act on the requests that next serves.
// On any other context they do nothing.
func (s *Service) Track(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, end := context.WithCancelCause(r.Context())
		defer end(nil)
		next.ServeHTTP(w, r.WithContext(context.WithValue(ctx, visitKey{}, &visit{service: s, ctx: ctx, end: end, keysByOrg: map[string][]string{}})))
	})
}

func withVisit(ctx context.Context, use func(*visit)) {
	if v, ok := ctx.Value(visitKey{}).(*visit); ok {
		v.mu.Lock()
		defer v.mu.Unlock()
		use(v)
	}
}

// Bind makes a request depend on a key: the caller's, or the one that made the
// caller's token. It returns a CodeUnauthorized if the key is no longer valid,
// and ends the request's context with one when that happens later.
func Bind(ctx context.Context, keyID string) error {
	v, ok := ctx.Value(visitKey{}).(*visit)
	if !ok || keyID == "" {
		return nil
	}
	if err := v.service.StillValid(ctx, keyID); err != nil {
		return err
	}
	withVisit(ctx, func(v *visit) {
		if v.keyID = keyID; !slices.Contains(v.watched, keyID) {
			v.watched = append(v.watched, keyID)
			go v.watch(keyID)
		}
	})
	return nil
}

// watch leaves a request alone while the table cannot be read.
func (v *visit) watch(keyID string) {
	for {
		select {
		case <-v.ctx.Done():
			return
		case <-time.After(watchEvery):
		}
		if err := v.service.StillValid(v.ctx, keyID); sandbox.CodeOf(err) == sandbox.CodeUnauthorized {
			v.end(err)
		}
	}
}

// KeyOf returns the id of the key that a request is bound to, for the tokens that it makes.
func KeyOf(ctx context.Context) (keyID string) {
	withVisit(ctx, func(v *visit) { keyID = v.keyID })
	return keyID
}

// KeysOf returns the ids of an organization's keys, which it reads once for each request.
func KeysOf(ctx context.Context, org string) (ids []string, err error) {
	withVisit(ctx, func(v *visit) {
		if ids = v.keysByOrg[org]; ids == nil {
			ids, err = v.service.store.Links(ctx, store.APIKeysOf(org))
		}
		if err == nil {
			v.keysByOrg[org] = ids
		}
	})
	return ids, err
}

// maxTargets bounds an audit entry.
const maxTargets = 32

// NoteTargets adds ids to the request's audit entry.
func NoteTargets(ctx context.Context, ids ...string) {
	withVisit(ctx, func(v *visit) {
		for _, id := range ids {
			if id != "" && len(v.targets) < maxTargets && !slices.Contains(v.targets, id) {
				v.targets = append(v.targets, id)
			}
		}
	})
}

// NoteForwarded says that another process answered the request, and so records it.
func NoteForwarded(ctx context.Context) { withVisit(ctx, func(v *visit) { v.forwarded = true }) }
