package catalog

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"sandbar/internal/sandbox"
	"sandbar/internal/store"
	"sandbar/internal/syncutil"
)

const (
	// MaxUnfinishedBuilds bounds one organization's builds. Simultaneous requests can overshoot it.
	MaxUnfinishedBuilds = 100
	// MaxLogLines bounds one read of a log.
	MaxLogLines = 1000
	// recipeWait is how long a build waits for its uploads and its recipe.
	recipeWait   = 2 * time.Hour
	logPagesRead = 16
)

// BuildSpec is a release that a caller wants.
type BuildSpec struct {
	// Template is NAME or NAME:TAG.
	Template string
	// Tags move to the release, along with Template's. With none, "latest" does.
	Tags []string
	// Description, if set, replaces the template's.
	Description string
	// Shape's zero fields come from a parent template, then from the settings.
	Shape sandbox.Shape
	// Recipe starts the build at once. Without one it waits for StartBuild.
	Recipe *sandbox.Recipe
}

// CreateBuild accepts a build of a template of req.Org, which may be sandbox.BuiltinOrg.
func (s *Service) CreateBuild(ctx context.Context, req Request, spec BuildSpec) (*sandbox.Build, error) {
	name, tag, tagged := strings.Cut(spec.Template, ":")
	tags := slices.Clone(spec.Tags)
	if tagged || len(tags) == 0 {
		tags = append(tags, cmp.Or(tag, sandbox.DefaultTag))
	}
	slices.Sort(tags)
	tags = slices.Compact(tags)
	if err := cmp.Or(checkOwnName(req.Org, name), checkTags(tags), checkDescription(spec.Description),
		s.settings.CheckShape(spec.Shape)); err != nil {
		return nil, err
	}
	id, _, err := store.Once(ctx, s.store, req.Key, func(tx *store.Tx) (string, error) {
		if err := s.checkBuildQuota(ctx, req.Org); err != nil {
			return "", err
		}
		build := &sandbox.Build{
			ID: sandbox.NewID(sandbox.BuildPrefix), Org: req.Org, Template: name, Description: spec.Description, Tags: tags,
			Shape: spec.Shape, State: sandbox.BuildWaiting, RequestID: req.ID,
			CreatedAt: tx.Now, Deadline: tx.Now.Add(recipeWait), ReviewAt: tx.Now.Add(recipeWait),
		}
		s.addBuild(tx, build)
		if spec.Recipe == nil {
			return build.ID, s.checkBuildFits(ctx, build.Org, build.Shape)
		}
		return build.ID, s.queueBuild(ctx, build, *spec.Recipe, tx.Now)
	})
	if err != nil {
		return nil, err
	}
	build, err := s.Build(ctx, req.Org, id)
	if err == nil {
		s.announceBuild(ctx, build)
	}
	return build, err
}

func (s *Service) addBuild(tx *store.Tx, build *sandbox.Build) {
	store.AddBuild(tx, build, tx.Now.Add(recipeWait+s.longestQueueWait()+sandbox.MaxBuildTimeout))
}

func (s *Service) checkBuildQuota(ctx context.Context, org string) error {
	if err := s.orgs.CheckStorage(ctx, org); err != nil {
		return err
	}
	unfinished, err := s.store.Links(ctx, store.BuildsOf(org))
	if err == nil && len(unfinished) >= MaxUnfinishedBuilds {
		return sandbox.Errorf(sandbox.CodeQuotaExceeded, "the organization has %d unfinished builds, which is the limit", len(unfinished))
	}
	return err
}

// StartBuild gives a waiting build its recipe. For any other build it changes
// nothing, so it may be repeated.
func (s *Service) StartBuild(ctx context.Context, org, id string, recipe sandbox.Recipe) (*sandbox.Build, error) {
	return s.changeBuild(ctx, org, id, func(build *sandbox.Build, now time.Time) error {
		if build.State != sandbox.BuildWaiting {
			return nil
		}
		return s.queueBuild(ctx, build, recipe, now)
	})
}

// CancelBuild fails a build, unless it has ended.
func (s *Service) CancelBuild(ctx context.Context, org, id string) (*sandbox.Build, error) {
	return s.changeBuild(ctx, org, id, func(build *sandbox.Build, now time.Time) error {
		build.Abort(sandbox.Errorf(sandbox.CodeOperationFailed, "the build was canceled"), now)
		return nil
	})
}

// changeBuild calls change unless the build has ended.
func (s *Service) changeBuild(ctx context.Context, org, id string, change func(*sandbox.Build, time.Time) error) (build *sandbox.Build, err error) {
	err = s.store.Update(ctx, func(tx *store.Tx) (err error) {
		if build, err = readBuild(ctx, tx, org, id); err != nil || build.Ended() {
			return err
		}
		store.Builds.Put(tx, build)
		return change(build, tx.Now)
	})
	if err != nil {
		return nil, err
	}
	s.announceBuild(ctx, build)
	return build, nil
}

func (s *Service) queueBuild(ctx context.Context, build *sandbox.Build, recipe sandbox.Recipe, now time.Time) error {
	if err := recipe.Check(); err != nil {
		return err
	}
	uploads := recipe.Contexts()
	// A base's ONBUILD instructions may read a context that no step does.
	if scope := recipe.Dockerfile; scope != nil && scope.Context != "" && !slices.Contains(uploads, scope.Context) {
		if err := sandbox.CheckContextHash("recipe.context", scope.Context); err != nil {
			return err
		}
		uploads = append(uploads, scope.Context)
	}
	if err := s.checkContexts(ctx, build.Org, uploads); err != nil {
		return err
	}
	if err := s.resolveOrigins(ctx, build, &recipe); err != nil {
		return err
	}
	build.Recipe, build.Shape = &recipe, build.Shape.Or(build.Base.Shape).Or(s.settings.DefaultShape())
	build.State, build.Deadline = sandbox.BuildQueued, now.Add(s.longestQueueWait())
	build.ReviewAt = build.Deadline // until it has its turn, its ledger is reviewed in its place
	if build.Converts() {
		return s.checkFleetFits(ctx, build.Shape)
	}
	return s.checkBuildFits(ctx, build.Org, build.Shape)
}

// longestQueueWait bounds a build's wait for its turn and for room together.
func (s *Service) longestQueueWait() time.Duration {
	return max(sandbox.MaxTurnWait, s.settings.CapacityWait)
}

func (s *Service) checkContexts(ctx context.Context, org string, hashes []string) error {
	return syncutil.ForEach(hashes, func(hash string) error {
		present, err := s.uploads.HasUpload(ctx, org, hash)
		if err == nil && !present {
			return sandbox.Errorf(sandbox.CodeFailedPrecondition, "the build context %s has not been uploaded", hash)
		}
		return err
	})
}

// Build reads one of an organization's builds.
func (s *Service) Build(ctx context.Context, org, id string) (*sandbox.Build, error) {
	return readBuild(ctx, s.store, org, id)
}

// Builds lists an organization's builds of one template, or of all if that is "".
func (s *Service) Builds(ctx context.Context, org, template string, window store.Window) ([]*sandbox.Build, error) {
	if template == "" {
		return s.store.ListBuilds(ctx, org, window)
	}
	if len(template) > maxNameBytes {
		return nil, nil // it would not fit in a key
	}
	return s.store.ListBuilds(ctx, org, window, template)
}

func readBuild(ctx context.Context, from store.Reader, org, id string) (*sandbox.Build, error) {
	if err := sandbox.CheckID("job_id", sandbox.BuildPrefix, id); err != nil {
		return nil, err
	}
	build, err := store.Builds.Get(ctx, from, store.BuildKey(id), id)
	if err == nil && build.Org != org {
		return nil, sandbox.NotFound("build", id)
	}
	return build, err
}

// BuildLog returns up to limit lines after the first offset. It may return fewer
// than there are: the log has been read to its end when a build that had Ended gives none.
func (s *Service) BuildLog(ctx context.Context, build *sandbox.Build, offset, limit int) ([]sandbox.LogEntry, error) {
	if offset < 0 {
		return nil, sandbox.Invalid("offset", "must not be negative")
	}
	query := store.LogFrom(build.ID, offset)
	query.Limit = logPagesRead
	pages, err := store.LogPages.List(ctx, s.store, query)
	var entries []sandbox.LogEntry
	for _, page := range pages {
		entries = append(entries, page.Entries[min(len(page.Entries), max(0, offset-page.Offset)):]...)
	}
	return entries[:min(len(entries), max(0, limit), MaxLogLines)], err
}

// ContextUpload says whether an organization has a build context of that hash,
// and gives a URL that takes it by PUT, with no credential, for an hour.
func (s *Service) ContextUpload(ctx context.Context, org, hash string) (present bool, url string, err error) {
	if err := sandbox.CheckContextHash("hash", hash); err != nil {
		return false, "", err
	}
	if present, err = s.uploads.HasUpload(ctx, org, hash); err != nil {
		return false, "", err
	}
	url, err = s.uploads.UploadURL(ctx, org, hash)
	return present, url, err
}
