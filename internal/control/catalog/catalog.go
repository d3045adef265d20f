// Package catalog holds the use cases on what sandboxes are made from: templates and
// their releases, converted images, builds, and warm pools.
package catalog

import (
	"context"

	lru "github.com/hashicorp/golang-lru/v2"

	"sandbar/internal/control/orgs"
	"sandbar/internal/control/placement"
	"sandbar/internal/sandbox"
	"sandbar/internal/settings"
	"sandbar/internal/store"
)

const cachedReleases = 1000

// Uploads holds build contexts; see snapshot.Store.
type Uploads interface {
	HasUpload(ctx context.Context, owner, name string) (bool, error)
	UploadURL(ctx context.Context, owner, name string) (string, error)
}

// Service is safe for concurrent use.
type Service struct {
	settings *settings.Service
	store    *store.Store
	uploads  Uploads
	orgs     *orgs.Service
	placer   *placement.Placer
	releases *lru.Cache[releaseVersion, *sandbox.Release]
}

// New returns a Service.
func New(set *settings.Service, table *store.Store, uploads Uploads, organizations *orgs.Service, placer *placement.Placer) *Service {
	releases, _ := lru.New[releaseVersion, *sandbox.Release](cachedReleases) // fails only for a size below 1
	return &Service{settings: set, store: table, uploads: uploads, orgs: organizations, placer: placer, releases: releases}
}

// Request says who asks for something new. Only Org is required.
type Request struct {
	Org string
	// ID goes into the logs of the work that follows.
	ID  string
	Key store.Idempotency
}
