package catalog

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

// History is a template with its builds, for a dialect that speaks of builds and not of releases.
type History struct {
	*sandbox.Template
	// Builds are newest first. One that succeeded is here for as long as its release
	// is. If its record has expired, it is made up from the release.
	Builds []*sandbox.Build
	// Tagged has the build that each tag points at.
	Tagged map[string]*sandbox.Build
}

// BuildOf returns the id of the latest build that made a release. No build made
// the hosts' own releases, so they get an id that follows from their digest.
func BuildOf(release *sandbox.Release) string {
	return cmp.Or(release.Build, sandbox.BuildPrefix+sandbox.DerivedID(release.Image.Digest))
}

// History reads a template, or what it will be if its first build is under way.
func (s *Service) History(ctx context.Context, org, name string) (*History, error) {
	builds, err := s.Builds(ctx, org, name, store.Window{})
	if err != nil {
		return nil, err
	}
	return s.historyByName(ctx, org, name, builds)
}

// BriefHistory is History without the builds that failed or whose release a later
// one made again. Its cost does not grow with the template's past builds.
func (s *Service) BriefHistory(ctx context.Context, org, name string) (*History, error) {
	builds, err := store.Builds.ListLinked(ctx, s.store, store.BuildsOf(org), store.BuildKey, store.Window{},
		func(build *sandbox.Build) bool { return build.Template == name })
	if err != nil {
		return nil, err
	}
	return s.historyByName(ctx, org, name, builds)
}

// historyByName reads the template after its builds, so that one which succeeds
// meanwhile is seen in one or the other.
func (s *Service) historyByName(ctx context.Context, org, name string, builds []*sandbox.Build) (*History, error) {
	template, err := s.Template(ctx, org, name)
	if first := slices.IndexFunc(builds, UnderWay); first >= 0 && sandbox.CodeOf(err) == sandbox.CodeNotFound {
		began := builds[first].CreatedAt
		template, err = &sandbox.Template{Org: org, Name: name, CreatedAt: began, UpdatedAt: began}, nil
	}
	if err != nil {
		return nil, err
	}
	return s.history(ctx, template, builds)
}

// UnderWay says whether a build will end by itself. One that waits for its recipe may never get it.
func UnderWay(build *sandbox.Build) bool {
	return !build.Ended() && build.State != sandbox.BuildWaiting
}

// Histories lists by name the templates that owner has itself. For sandbox.BuiltinOrg
// it shows only the builds that succeeded, since the others are the operator's business.
func (s *Service) Histories(ctx context.Context, owner string, window store.Window) ([]*History, error) {
	var builds []*sandbox.Build
	templates, err := s.ownTemplates(ctx, owner, "", window)
	if len(templates) > 0 && owner != sandbox.BuiltinOrg {
		var names []string
		for _, template := range templates {
			names = append(names, template.Name)
		}
		builds, err = s.store.ListBuilds(ctx, owner, store.Window{}, names...)
	}
	if err != nil {
		return nil, err
	}
	histories := make([]*History, len(templates))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelTemplates)
	for i, template := range templates {
		group.Go(func() (err error) {
			histories[i], err = s.history(ctx, template, builds)
			return err
		})
	}
	return histories, group.Wait()
}

// history takes the template's builds from among recorded.
func (s *Service) history(ctx context.Context, template *sandbox.Template, recorded []*sandbox.Build) (*History, error) {
	releases, err := s.Releases(ctx, template)
	if err != nil {
		return nil, err
	}
	byID, byDigest := map[string]*sandbox.Build{}, map[string]*sandbox.Build{}
	for _, build := range recorded {
		if build.Org == template.Org && build.Template == template.Name {
			byID[build.ID] = build
		}
	}
	for _, release := range releases {
		id := BuildOf(release)
		if known := byID[id]; known == nil || !known.Ended() {
			byID[id] = &sandbox.Build{
				ID: id, Org: template.Org, Template: template.Name, Shape: release.Shape, State: sandbox.BuildSucceeded,
				Digest: release.Image.Digest, CreatedAt: release.BuiltAt, EndedAt: release.BuiltAt,
			}
		}
		byDigest[release.Image.Digest] = byID[id]
	}
	history := &History{Template: template, Tagged: map[string]*sandbox.Build{}}
	for _, build := range byID {
		if build.State != sandbox.BuildSucceeded || byDigest[build.Digest] != nil {
			history.Builds = append(history.Builds, build)
		}
	}
	slices.SortFunc(history.Builds, func(a, b *sandbox.Build) int {
		return cmp.Or(b.CreatedAt.Compare(a.CreatedAt), strings.Compare(b.ID, a.ID))
	})
	for tag, digest := range template.Tags {
		if build := byDigest[digest]; build != nil {
			history.Tagged[tag] = build
		}
	}
	return history, nil
}

// BuildID reads a build's id, with or without its prefix.
func BuildID(text string) (id string, ok bool) {
	id = sandbox.BuildPrefix + strings.TrimPrefix(text, sandbox.BuildPrefix)
	return id, sandbox.CheckID("", sandbox.BuildPrefix, id) == nil
}

// releaseByBuild finds the release that a build made. The release names only the
// latest build that made it, and the build's record names the release only until it expires.
func (s *Service) releaseByBuild(ctx context.Context, template *sandbox.Template, id string) (*sandbox.Release, error) {
	absent := func(why string) error {
		return sandbox.Errorf(sandbox.CodeFailedPrecondition, "template %s has no release of the build %s%s", template.Name, id, why)
	}
	build, err := store.Builds.Find(ctx, s.store, store.BuildKey(id))
	switch {
	case err != nil:
		return nil, err
	case build == nil || build.Org != template.Org || build.Template != template.Name:
		releases, err := s.Releases(ctx, template)
		if i := slices.IndexFunc(releases, func(each *sandbox.Release) bool { return BuildOf(each) == id }); i >= 0 {
			return releases[i], nil
		}
		return nil, cmp.Or(err, absent(""))
	case build.State == sandbox.BuildFailed:
		return nil, absent(", which failed")
	case !build.Ended():
		return nil, absent(", which has not ended yet")
	}
	release, err := s.cachedRelease(ctx, template, build.Digest)
	if sandbox.CodeOf(err) == sandbox.CodeNotFound {
		return nil, absent(": it was removed")
	}
	return release, err
}
