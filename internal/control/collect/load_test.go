package collect_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"sandbar/internal/control/collect"
	"sandbar/internal/sandbox"
	"sandbar/internal/snapshot"
	"sandbar/internal/store"
)

// load is an organization whose running sandboxes each save once a minute. One save in a
// hundred fails, and one is kept as a checkpoint in place of any of the old ones.
type load struct {
	running, kept, templates, hours int
	limits                          collect.Limits
}

// cost is what the collector asked of AWS.
type cost struct {
	requests, bytes int64
	// ofTemplates counts the requests for templates and releases.
	ofTemplates int
}

// meter counts calls, and has each request take 20 ms.
type meter struct {
	mu sync.Mutex
	cost
}

func (m *meter) around(ctx context.Context, c *call, do func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	err := do()
	time.Sleep(time.Duration(c.requests) * 20 * time.Millisecond)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.requests, m.bytes = m.requests+int64(c.requests), m.bytes+c.bytes
	if strings.HasPrefix(c.subject, "templates#") || strings.HasPrefix(c.subject, "releases#") {
		m.ofTemplates++
	}
	return err
}

func (m *meter) take() (taken cost) {
	m.mu.Lock()
	defer m.mu.Unlock()
	taken, m.cost = m.cost, cost{}
	return taken
}

// measured is one pass, and the size of the bucket and of the notes when it ended.
type measured struct {
	cost
	steps, objects, notes int
	took                  time.Duration
}

// fill stores what is kept. An earlier release stored half of the snapshots, and none has left a note.
func (l load) fill(w *world, image sandbox.Image) (kept []string) {
	const inLine = 25
	for len(kept) < l.kept {
		host := w.current()
		if len(kept) < l.kept/2 {
			host = w.earlier()
		}
		of := &sandbox.Sandbox{ID: w.newID(sandbox.SandboxPrefix), Template: "base", Image: image}
		w.earlier().update(func(tx *store.Tx) {
			for shared, i := host.putPack(org), 0; i < inLine; i++ {
				of.Saved = host.putManifest(org, []string{shared, host.putPack(org)}, image)
				kept = append(kept, host.checkpoint(tx, of))
			}
		})
		time.Sleep(time.Minute)
	}
	for i := range l.templates {
		w.earlier().publish(fmt.Sprint("template", i), imageOf(org, image.Kernel))
	}
	time.Sleep(2 * grace)
	return kept
}

// save runs the sandboxes until ctx ends.
func (l load) save(ctx context.Context, w writer, image sandbox.Image, kept []string) {
	ids, packs := make([]string, l.running), make([][]string, l.running)
	for i := range ids {
		ids[i] = w.create("base", image, "", nil)
	}
	for n := 0; ctx.Err() == nil; n++ {
		i := n % l.running
		if i == 0 {
			time.Sleep(time.Minute)
		}
		next := append(slices.Clone(packs[i][max(0, len(packs[i])-7):]), w.putPack(org))
		if n%101 == 0 {
			continue
		}
		if n%101 == 1 {
			next = next[len(next)-1:] // so that the checkpoint is as large as the one that it replaces
		}
		packs[i] = next
		saved, old := w.putManifest(org, next, image), w.rand.IntN(len(kept))
		w.edit(ids[i], func(tx *store.Tx, s *sandbox.Sandbox) {
			if s.Saved = saved; n%101 == 1 {
				must(store.Snapshots.Find(w.ctx, tx, store.SnapshotKey(org, kept[old])))
				store.Snapshots.Delete(tx, store.SnapshotKey(org, kept[old]))
				kept[old] = w.checkpoint(tx, s)
			}
		})
	}
}

// run returns the first pass, which is full, and those of the hours that follow.
func (l load) run(t *testing.T) (passes []measured) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 1)
		w.limits = l.limits
		image, _ := w.current().publishBase(0)
		kept := l.fill(w, image)
		ctx, stop := context.WithCancel(w.ctx)
		var saving sync.WaitGroup
		saving.Go(func() { l.save(ctx, w.current(), image, kept) })
		defer saving.Wait()
		defer stop()
		var m meter
		for table := store.On(w.table); len(passes) <= l.hours && !t.Failed(); {
			due := func() time.Time { return must(store.Collections.Find(w.ctx, table, store.CollectionKey(org))).DueAt }
			time.Sleep(time.Until(due()))
			pass, began := measured{}, time.Now()
			for ; !due().After(time.Now()) && !t.Failed(); pass.steps++ {
				w.check(w.review(m.around, org))
			}
			pass.cost, pass.took, pass.notes = m.take(), time.Since(began), len(must(table.Links(w.ctx, store.DropsOf(org))))
			w.check(w.bucket.Walk(w.ctx, org+"/", "", func(snapshot.Object) bool { pass.objects++; return true }))
			t.Logf("%d steps in %s: %d requests, %d KiB; %d objects and %d notes are left", pass.steps, pass.took, pass.requests, pass.bytes>>10, pass.objects, pass.notes)
			passes = append(passes, pass)
		}
		if record := must(store.Collections.Find(w.ctx, store.On(w.table), store.CollectionKey(org))); record.Ledger == "" {
			t.Error("the organization has no ledger")
		}
	})
	return passes
}

// check returns the requests and bytes for each save, with the weekly full pass counted in.
func (l load) check(t *testing.T) (requests, bytes float64) {
	t.Helper()
	passes := l.run(t)
	if t.Failed() {
		t.FailNow()
	}
	// Garbage first goes in the third hour.
	full, steady, last := passes[0], passes[3], passes[l.hours]
	savesAnHour := l.running * 60
	if grown := last.objects - steady.objects; grown > savesAnHour/20 {
		t.Errorf("the bucket has grown by %d objects in %d hours of %d saves", grown, l.hours-3, savesAnHour)
	}
	if last.notes > savesAnHour*11/10 || last.requests > steady.requests*11/10 || last.bytes > steady.bytes*12/10 || last.took > grace/6 {
		t.Errorf("a pass went from %+v to %+v", steady, last)
	}
	if last.ofTemplates > 0 || full.ofTemplates < l.templates {
		t.Errorf("templates were read %d times in the full pass, and %d times in the last", full.ofTemplates, last.ofTemplates)
	}
	const hoursAWeek = 7 * 24
	requests = (float64(last.requests) + float64(full.requests)/hoursAWeek) / float64(savesAnHour)
	bytes = (float64(last.bytes) + float64(full.bytes)/hoursAWeek) / float64(savesAnHour)
	if t.Logf("for each save: %.2f requests and %.0f bytes", requests, bytes); requests > 2 || bytes > 12<<10 {
		t.Error("that is more than 2 requests or 12 KiB")
	}
	return requests, bytes
}

func TestCostOfASaveStaysFlatAsMoreIsKept(t *testing.T) {
	few := load{running: 15, kept: 400, templates: 80, hours: 5, limits: collect.Limits{Small: 256, Page: 256, Memory: 8192, Batch: 256}}
	many := few
	many.kept, many.templates = 10*few.kept, 10*few.templates
	requests, bytes := few.check(t)
	// It costs a little more because the checkpoints that are deleted share fewer pages.
	if moreRequests, moreBytes := many.check(t); moreRequests > requests*1.5 || moreBytes > bytes*1.5 {
		t.Error("with ten times as much kept, a save costs over half as much again")
	}
}
