package control_test

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"sandbar/internal/build/dockerfile"
	"sandbar/internal/control/catalog"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

func (w *world) build(from string) *sandbox.Build {
	w.t.Helper()
	return must(w.Catalog.CreateBuild(w.ctx, catalog.Request{Org: w.org}, catalog.BuildSpec{Template: "made", Recipe: &sandbox.Recipe{FromTemplate: from}}))(w.t)
}

// reviewed changes a build's record as time or its host would, and lets the reconciler see it.
func (w *world) reviewed(build *sandbox.Build, change func(*store.Tx, *sandbox.Build)) *sandbox.Build {
	w.t.Helper()
	w.check(w.Store.Update(w.ctx, func(tx *store.Tx) error {
		record := must(store.Builds.Get(w.ctx, tx, store.BuildKey(build.ID), build.ID))(w.t)
		record.ReviewAt = tx.Now.Add(-time.Second)
		change(tx, record)
		store.Builds.Put(tx, record)
		return nil
	}))
	w.reconcile()
	return must(w.Catalog.Build(w.ctx, w.org, build.ID))(w.t)
}

func TestBuildsThatCannotGoOn(t *testing.T) {
	w := newWorld(t)
	wantFailure := func(build *sandbox.Build, code sandbox.Code) {
		t.Helper()
		if build.State != sandbox.BuildFailed || build.Failure.Code != code || build.Recipe != nil {
			t.Errorf("want a failure with %s; got %+v", code, build)
		}
	}
	late := func(tx *store.Tx, build *sandbox.Build) { build.Deadline = tx.Now.Add(-time.Second) }
	wantFailure(w.reviewed(w.build("base"), late), sandbox.CodeCapacityUnavailable)

	waiting := w.build("base")
	w.addHost(1)
	w.eventually("the build is placed", func() bool {
		for _, bell := range must(w.bells(w.Settings.DispatchQueueURL))(t) {
			w.check(w.Dispatch(w.ctx, bell))
		}
		return must(w.Catalog.Build(w.ctx, w.org, waiting.ID))(t).Host != ""
	})
	wantFailure(w.reviewed(waiting, func(tx *store.Tx, build *sandbox.Build) {
		host := must(store.Hosts.Get(w.ctx, tx, store.HostKey(build.Host), build.Host))(t)
		build.State, host.LeaseUntil = sandbox.BuildRunning, tx.Now.Add(-time.Second)
		store.Hosts.Put(tx, host)
	}), sandbox.CodeHostLost)
	_, err := w.Catalog.Template(w.ctx, w.org, "made")
	w.refused(err, sandbox.CodeNotFound)
}

func TestTemplatesThatOnBuildMayUse(t *testing.T) {
	w := newWorld(t)
	w.check(w.Store.Update(w.ctx, func(tx *store.Tx) error {
		for _, name := range []string{"parent", "tools"} {
			image := w.image
			image.Owner, image.ForChildren = w.org, &sandbox.ForChildren{OnBuild: []string{"COPY --from=tools /a /", "COPY --from=alpine /a /"}}
			image = image.Seal()
			store.Templates.Put(tx, &sandbox.Template{Org: w.org, Name: name, Tags: map[string]string{sandbox.DefaultTag: image.Digest}})
			store.Releases.Put(tx, &sandbox.Release{Template: name, Image: image})
		}
		return nil
	}))
	for text, want := range map[string]string{
		"FROM parent":                        "tools",
		"FROM scratch AS tools\nFROM parent": "",
		"FROM scratch AS first\nONBUILD RUN --mount=from=tools,target=/a true\nFROM first": "tools",
		"FROM tools AS builder\nFROM example.com/image-with-onbuild":                       "tools",
		"FROM scratch\nONBUILD COPY --from=tools /a /":                                     "",
	} {
		recipe := must(dockerfile.Parse(text, dockerfile.Options{}))(t)
		build := must(w.Catalog.CreateBuild(w.ctx, catalog.Request{Org: w.org}, catalog.BuildSpec{Template: "made", Recipe: &recipe}))(t)
		if got := strings.Join(slices.Sorted(maps.Keys(build.Parents)), " "); got != want {
			t.Errorf("%q has the templates %q beside its base, want %q", text, got, want)
		}
	}
}

func TestCollectionKeepsWhatBuildsNeed(t *testing.T) {
	w := newWorld(t)
	blob := func(content string) string {
		name := filepath.Join(t.TempDir(), "blob")
		w.check(os.WriteFile(name, []byte(content), 0o600))
		return must(w.objects.PutBlob(w.ctx, w.org, name))(t)
	}
	parent, cached := w.image, blob("cached")
	parent.Owner, parent.Layers = w.org, []string{blob("parent")}
	parent = parent.Seal()
	w.check(w.Store.Update(w.ctx, func(tx *store.Tx) error {
		store.Templates.Put(tx, &sandbox.Template{Org: w.org, Name: "parent", Tags: map[string]string{sandbox.DefaultTag: parent.Digest}})
		store.Releases.Put(tx, &sandbox.Release{Template: "parent", Image: parent})
		store.BuildCache.Put(tx, &store.CachedWork{Org: w.org, Key: "step", Ref: cached, UsedAt: tx.Now})
		return nil
	}))
	build := w.build("parent")
	w.check(w.Catalog.DeleteTemplate(w.ctx, w.org, "parent"))
	age()
	w.Settings.CollectGrace = 0
	survives := func(ref string) bool {
		must(w.Collector.Collect(w.ctx, w.org))(t)
		_, err := w.objects.Manifest(w.ctx, ref)
		return err == nil
	}
	if !survives(parent.Layers[0]) {
		t.Error("a layer went while a build needed it")
	}
	must(w.Catalog.CancelBuild(w.ctx, w.org, build.ID))(t)
	if survives(parent.Layers[0]) || !survives(cached) {
		t.Error("want the deleted template's layer to go with the build, and the cached step to stay")
	}
}
