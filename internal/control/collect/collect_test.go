package collect_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sandbar/internal/control/collect"
	"sandbar/internal/sandbox"
	"sandbar/internal/snapshot"
	"sandbar/internal/snapshot/buckettest"
	"sandbar/internal/store"
)

// inWorld gives test a built-in image, and enough suspended sandboxes for a ledger, which the first pass has made.
func inWorld(t *testing.T, test func(w writer, base sandbox.Image)) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 1).current()
		base, _ := w.publishBase(0)
		for range 5 {
			w.suspended(base)
		}
		w.collectFor(2*grace, grace)
		test(w, base)
		w.needed()
	})
}

func (w writer) suspended(image sandbox.Image, packs ...string) (id, manifest string) {
	saved := w.putManifest(org, append(packs, w.putPack(org)), image)
	return w.create(templates[image.Owner], image, "", saved), saved.Manifest
}

func TestNothingGoesWhileAPinnedManifestIsUnreadable(t *testing.T) {
	for name, damage := range map[string]func(w writer, ref string) error{
		"missing": func(w writer, ref string) error { return w.bucket.Delete(w.ctx, []string{ref}) },
		"corrupt": func(w writer, ref string) error { return w.bucket.Put(w.ctx, ref, []byte("cut short")) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w writer, base sandbox.Image) {
				pack, unused := w.putPack(org), w.putPack(org)
				id, manifest := w.suspended(base, pack)
				w.check(damage(w, manifest))
				time.Sleep(2 * grace)
				if err := w.review(direct, org); err == nil || !strings.Contains(err.Error(), manifest) || !strings.Contains(err.Error(), id) || !w.has(pack) || !w.has(unused) {
					w.t.Errorf("the pass ended with %v; the packs are there: %t, %t", err, w.has(pack), w.has(unused))
				}
				w.deleteSandbox(id)
				time.Sleep(2 * grace)
				if w.check(w.review(direct, org)); len(w.garbage(org)) > 0 {
					w.t.Errorf("once its sandbox is deleted, %q stay", w.garbage(org))
				}
			})
		})
	}
}

func TestOnlyAMissingOriginOrEarlierStateDoesNotBlock(t *testing.T) {
	for name, pin := range map[string]func(s *sandbox.Sandbox, old *sandbox.Saved){
		"origin":  func(s *sandbox.Sandbox, old *sandbox.Saved) { s.Host, s.Origin = "host", old.Manifest },
		"gone":    func(s *sandbox.Sandbox, old *sandbox.Saved) { s.GoneHost, s.Origin = "host", old.Manifest },
		"earlier": func(s *sandbox.Sandbox, old *sandbox.Saved) { s.Saved.Earlier = old },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w writer, base sandbox.Image) {
				id, _ := w.suspended(base)
				old := w.putManifest(org, []string{w.putPack(org)}, base)
				w.edit(id, func(_ *store.Tx, s *sandbox.Sandbox) { pin(s, old) })
				if w.collectFor(3*grace, grace); !w.needed()[old.Manifest] {
					w.t.Error("it is not pinned")
				}
				w.check(w.bucket.Put(w.ctx, old.Manifest, []byte("cut short")))
				if time.Sleep(8 * day); w.review(direct, org) == nil {
					w.t.Error("a corrupt one did not block")
				}
				unused := w.putPack(org)
				w.check(w.bucket.Delete(w.ctx, []string{old.Manifest}))
				if w.collectFor(2*grace, grace); w.has(unused) {
					w.t.Error("a missing one blocked")
				}
				w.edit(id, func(_ *store.Tx, s *sandbox.Sandbox) { s.Parent = old.Manifest })
				if w.review(direct, org) == nil {
					w.t.Error("it did not block as the parent")
				}
				// Origin stays, as an earlier release leaves it, and pins nothing.
				w.edit(id, func(_ *store.Tx, s *sandbox.Sandbox) { s.Host, s.GoneHost, s.Parent, s.Saved.Earlier = "", "", "", nil })
			})
		})
	}
}

func TestAnOutdatedBootSnapshotGoesSoonAfterItsLastHost(t *testing.T) {
	inWorld(t, func(w writer, base sandbox.Image) {
		image := imageOf(org, base.Kernel)
		w.publish(templates[org], image)
		old := w.boot(image)
		renewed := &sandbox.BootSnapshot{Owner: org, Digest: image.Digest, Setup: "new", Saved: *w.putManifest(org, nil, image)}
		renewed.Saved.Memory = &sandbox.Compat{}
		w.update(func(tx *store.Tx) { store.BootSnapshots.Put(tx, renewed) })
		if w.collectFor(4*grace, grace); !w.has(old.Manifest) {
			w.t.Error("it went before any host used its successor")
		}
		w.update(func(tx *store.Tx) {
			store.Hosts.Put(tx, &sandbox.Host{ID: "host", Setup: "new", LeaseUntil: tx.Now.Add(day)})
		})
		if w.collectFor(4*grace, grace); w.has(old.Manifest) || !w.has(renewed.Saved.Manifest) {
			w.t.Errorf("the old one is there: %t, and the new: %t", w.has(old.Manifest), w.has(renewed.Saved.Manifest))
		}
	})
}

func TestStartListsGoWithTheirManifestsAndAbsentOnesAreNotDeleted(t *testing.T) {
	inWorld(t, func(w writer, base sandbox.Image) {
		old := w.sandboxes()[0]
		with, without := w.putManifest(org, nil, base).Manifest, w.putManifest(org, nil, base).Manifest
		for _, ref := range []string{old.Saved.Manifest, with} {
			w.check(w.objects.PutStartList(w.ctx, ref, snapshot.StartList{}))
		}
		w.deleteSandbox(old.ID)
		time.Sleep(2 * grace)
		w.check(w.review(func(_ context.Context, c *call, do func() error) error {
			if slices.Contains(c.deletes, snapshot.StartListOf(without)) {
				w.t.Error("it deleted a start list that never was")
			}
			return do()
		}, org))
		if left := w.garbage(org); len(left) > 0 {
			w.t.Errorf("%q stay", left)
		}
	})
}

func TestALostOrDamagedLedgerIsMadeAgain(t *testing.T) {
	inWorld(t, func(w writer, _ sandbox.Image) {
		for i, box := range w.sandboxes()[:3] {
			ledger := must(store.Collections.Find(w.ctx, w.store, store.CollectionKey(org))).Ledger
			for _, part := range must(snapshot.List(w.ctx, w.bucket, org+"/ledger/")) {
				if i == 0 {
					w.check(w.bucket.Delete(w.ctx, []string{part.Name}))
				} else if i == 1 || part.Name != ledger {
					w.check(w.bucket.Put(w.ctx, part.Name, []byte("damaged")))
				}
			}
			w.deleteSandbox(box.ID)
			if w.collectFor(2*grace, grace); len(w.garbage(org)) > 0 {
				w.t.Errorf("in round %d, %q stay", i, w.garbage(org))
			}
		}
	})
}

func TestAPassWithNothingToDoReadsNoRecordManifestOrPage(t *testing.T) {
	inWorld(t, func(w writer, _ sandbox.Image) {
		w.collectFor(2*grace, grace)
		var m meter
		var read []string
		w.check(w.review(func(ctx context.Context, c *call, do func() error) error {
			m.mu.Lock()
			if c.name == "get object" || strings.HasPrefix(c.subject, "sandbox#") {
				read = append(read, c.subject)
			}
			m.mu.Unlock()
			return m.around(ctx, c, do)
		}, org))
		// The ledger's list of pages, and the page that has the built-in objects.
		if len(read) == 0 || len(read) > 3 || slices.ContainsFunc(read, func(name string) bool { return !strings.Contains(name, "/ledger/") }) {
			w.t.Errorf("it read %q", read)
		}
	})
}

func TestPinsThatAnEarlierReleaseAddsWithoutANoteHold(t *testing.T) {
	for name, add := range map[string]func(api writer, shot *sandbox.Snapshot){
		"create": func(api writer, shot *sandbox.Snapshot) { api.create("base", shot.Image, "", shot.Saved) },
		"rollback": func(api writer, shot *sandbox.Snapshot) {
			api.edit(shot.Sandbox, func(_ *store.Tx, s *sandbox.Sandbox) {
				s.Line = []sandbox.Operation{{ID: "op", Org: org, Action: sandbox.Rollback, Target: shot.Saved}}
			})
		},
		"checkpoint": func(api writer, shot *sandbox.Snapshot) {
			api.update(func(tx *store.Tx) {
				api.checkpoint(tx, &sandbox.Sandbox{ID: "other", Image: shot.Image, Saved: shot.Saved})
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w writer, base sandbox.Image) {
				id, _ := w.suspended(base)
				w.edit(id, func(tx *store.Tx, s *sandbox.Sandbox) {
					w.checkpoint(tx, s)
					s.Saved = w.putManifest(org, nil, base)
				})
				w.collectFor(3*grace, grace)
				shot := w.snapshots()[0]
				add(w.earlier(), shot)
				w.check(store.Snapshots.Remove(w.ctx, w.store, store.Snapshots.Key(shot)))
				w.collectFor(3*grace, grace)
			})
		})
	}
}

func TestALayerThatAnEarlierReleasePublishesLongAfterItsClaimHolds(t *testing.T) {
	inWorld(t, func(w writer, base sandbox.Image) {
		host, layer := w.earlier(), blobRef(org, 1)
		build := &sandbox.Build{ID: "build", Org: org, Template: templates[org], State: sandbox.BuildRunning}
		host.putBlob(layer)
		host.update(func(tx *store.Tx) {
			store.Builds.Put(tx, build)
			store.BuildCache.Put(tx, &store.CachedWork{Org: org, Key: "step", Ref: layer, UsedAt: tx.Now.Add(day - store.BuildRetention)})
		})
		w.collectFor(4*grace, grace)
		image := imageOf(org, base.Kernel, layer)
		host.publish(build.Template, image)
		host.update(func(tx *store.Tx) {
			must(store.Builds.Find(w.ctx, tx, store.BuildKey(build.ID)))
			build.Succeed(image.Digest, tx.Now)
			store.Builds.Put(tx, build)
		})
		w.collectFor(2*day, 6*grace)
	})
}

// The blob comes back into use while the collector is stalled, and others remove every trace of that.
func TestAnOvertakenCollectorDeletesNoBlob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, layer := newWorld(t, 1).current(), blobRef(org, 1)
		w.limits = collect.DefaultLimits
		w.check(buckettest.PutManifest(w.ctx, w.bucket, layer, []string{w.putPack(org)}, nil))
		time.Sleep(2 * grace)
		readsOfNotes := 0
		err := w.collector(func(_ context.Context, c *call, do func() error) error {
			if c.subject == store.DropsOf(org).Partition+"#0" {
				if readsOfNotes++; readsOfNotes == 2 { // it has read all records
					w.putBlob(layer)
					w.publish(templates[org], imageOf(org, layer))
					w.collectFor(3*grace, grace)
				}
			}
			return do()
		}).Review(w.ctx, store.CollectionKey(org))
		if w.needed(); err == nil {
			t.Error("it did not notice that it was overtaken")
		}
	})
}

func TestCachedWorkGoesWhenItExpires(t *testing.T) {
	inWorld(t, func(w writer, _ sandbox.Image) {
		layer := blobRef(org, 1)
		w.putBlob(layer)
		w.update(func(tx *store.Tx) {
			store.BuildCache.Put(tx, &store.CachedWork{Org: org, Key: "step", Ref: layer, UsedAt: tx.Now.Add(6*grace - store.BuildRetention)})
		})
		w.collectFor(4*grace, grace)
		kept := w.has(layer)
		if w.collectFor(2*grace, grace); !kept || len(w.garbage(org)) > 0 {
			w.t.Errorf("it was kept until then: %t; afterwards %q stay", kept, w.garbage(org))
		}
	})
}

func TestUploadsAndAbandonedSweepsGoInTheirTime(t *testing.T) {
	inWorld(t, func(w writer, _ sandbox.Image) {
		upload, sweep := org+"/uploads/context", org+"/sweeps/abandoned"
		w.check(w.bucket.Put(w.ctx, upload, nil))
		w.check(w.bucket.Put(w.ctx, sweep, nil))
		if w.collectFor(day, day); !w.has(upload) || w.has(sweep) {
			w.t.Errorf("after a day, the upload is there: %t, and the sweep: %t", w.has(upload), w.has(sweep))
		}
		if w.collectFor(0, day); w.has(upload) {
			w.t.Error("the upload is there after two days")
		}
	})
}

func TestOldBuiltinReleasesGoUnlessSomethingUsesThem(t *testing.T) {
	inWorld(t, func(w writer, sleptOn sandbox.Image) {
		_, packOnly := w.publishBase(1)
		w.suspended(sleptOn, must(w.objects.Needs(w.ctx, packOnly.Manifest))[0])
		tagged, _ := w.publishBase(2)
		pooled, _ := w.publishBase(3)
		parent, _ := w.publishBase(4)
		w.publish(templates[org], imageOf(org, parent.Kernel))
		unused, booted := w.publishBase(5)
		latest, _ := w.publishBase(6)
		w.update(func(tx *store.Tx) {
			template := must(store.Templates.Find(w.ctx, tx, store.TemplateKey(builtin, "base")))
			template.Tags["kept"] = tagged.Digest
			store.Templates.Put(tx, template)
			store.WarmPools.Put(tx, &sandbox.WarmPool{ID: "pool", Image: pooled, Shape: shape})
		})
		if w.collectFor(6*day, day); len(w.releases(builtin)) != 7 {
			w.t.Error("a release went within a week")
		}
		w.collectFor(24*day, day)
		var left []string
		for _, release := range w.releases(builtin) {
			left = append(left, release.Image.Digest)
		}
		want := []string{sleptOn.Digest, tagged.Digest, pooled.Digest, latest.Digest}
		if slices.Sort(want); !slices.Equal(left, want) || w.has(unused.Kernel) || w.has(booted.Manifest) || len(w.garbage(builtin)) > 0 {
			w.t.Errorf("the releases are %q; want %q. The garbage is %q", left, want, w.garbage(builtin))
		}
	})
}

func TestNoBuiltinObjectGoesWhileAnOrganizationIsNotCollected(t *testing.T) {
	inWorld(t, func(w writer, _ sandbox.Image) {
		used, _ := w.publishBase(1)
		w.suspended(used)
		w.publishBase(2)
		w.check(store.Releases.Remove(w.ctx, w.store, store.ReleaseKey(builtin, "base", used.Digest)))
		for range 40 {
			time.Sleep(day)
			w.check(w.review(direct, builtin))
		}
	})
}

func TestEarlierReleasesDoNotTakeTheBuiltinTemplatesForAnOrganization(t *testing.T) {
	if kind := store.CollectionKey(builtin).Kind(); kind == store.CollectionKey(org).Kind() {
		t.Errorf("both are of the kind %q", kind)
	}
}
