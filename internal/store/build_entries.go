package store

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"sandbar/internal/sandbox"
)

// BuildEntry lists a build. Unlike a link it expires, as the build does.
type BuildEntry struct {
	Org   string `json:"org"`
	Build string `json:"build"`
	// Template is empty in the entry that lists the build among all of its organization's.
	Template  string    `json:"template,omitempty"`
	ExpiresAt time.Time `json:"expires_at"`
}

func buildEntriesOf(org, template string) Query {
	return Query{Partition: "build-entries#" + org + "#" + template}
}

// earlierBuildEntriesOf is where earlier releases listed builds, with no list for each
// template. Nothing is added there, so it is empty about a week after an upgrade.
func earlierBuildEntriesOf(org string) Query { return Query{Partition: "build-history#" + org} }

var buildEntries = &Kind[BuildEntry]{
	Name:    "build entry",
	Key:     func(e *BuildEntry) Key { return Key{buildEntriesOf(e.Org, e.Template).Partition, e.Build} },
	Expires: func(e *BuildEntry) time.Time { return e.ExpiresAt },
}

// AddBuild writes a new build, and lists it for its organization and for its template.
func AddBuild(tx *Tx, build *sandbox.Build, latestEnd time.Time) {
	Builds.Put(tx, build)
	for _, template := range []string{"", build.Template} {
		buildEntries.Put(tx, &BuildEntry{Org: build.Org, Build: build.ID, Template: template, ExpiresAt: latestEnd.Add(BuildRetention)})
	}
}

// ListBuilds returns an organization's builds, ended or not, newest first. With templates,
// it returns only theirs, and reads no other build that this release recorded.
func (s *Store) ListBuilds(ctx context.Context, org string, window Window, templates ...string) ([]*sandbox.Build, error) {
	wanted := func(build *sandbox.Build) bool {
		return len(templates) == 0 || slices.Contains(templates, build.Template)
	}
	lists := []Query{earlierBuildEntriesOf(org)}
	for _, template := range templates {
		lists = append(lists, buildEntriesOf(org, template))
	}
	if len(templates) == 0 {
		lists = append(lists, buildEntriesOf(org, ""))
	}
	found := make([][]*sandbox.Build, len(lists))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(shards)
	for i, list := range lists {
		group.Go(func() (err error) {
			found[i], err = Builds.ListLinked(ctx, s, list, BuildKey, window, wanted)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	builds := slices.Concat(found...)
	slices.SortFunc(builds, func(a, b *sandbox.Build) int { return strings.Compare(b.ID, a.ID) })
	return builds[:min(len(builds), cmp.Or(window.Limit, len(builds)))], nil
}
