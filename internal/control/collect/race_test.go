package collect_test

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"sandbar/internal/sandbox"
	"sandbar/internal/snapshot"
	"sandbar/internal/snapshot/buckettest"
	"sandbar/internal/store"
	"sandbar/internal/store/storetest"
)

var seeds = flag.Uint64("seeds", 6, "how many runs TestNothingPinnedIsLostAndAllGarbageGoes makes")

// The seed chooses the work and the faults, but not the order of the calls that a collector makes at once.
func TestNothingPinnedIsLostAndAllGarbageGoes(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { newRace(t, seed).run() })
		})
	}
}

// race has users, hosts and other collectors act between any two calls of a collector.
type race struct {
	*world
	// One trace of an earlier release makes a pass full, which would hide the faults of the
	// others. So some runs have no such release, and some only one that leaves no trace.
	earlierAdds, earlierDoesAll bool

	log     *loggedTable
	history *versionedBucket
	jobs    []*job
	// partial counts the passes that were not full.
	partial int
}

// job is work of several steps. It is given up if it has not ended within the time limit of an operation.
type job struct {
	began time.Time
	steps []func()
}

func newRace(t *testing.T, seed uint64) *race {
	r := &race{earlierAdds: seed%3 > 0, earlierDoesAll: seed%3 == 2}
	r.log, r.history = &loggedTable{Table: storetest.NewMemory()}, &versionedBucket{Bucket: new(buckettest.Memory)}
	r.world = (&world{table: r.log, bucket: r.history}).start(t, seed)
	return r
}

func (r *race) chance(oneIn int) bool { return r.rand.IntN(oneIn) == 0 }

func (r *race) upTo(most time.Duration) time.Duration {
	return time.Duration(r.rand.Int64N(int64(most)))
}

func pick[T any](r *race, from []*T) *T {
	if len(from) == 0 {
		return nil
	}
	return from[r.rand.IntN(len(from))]
}

func (r *race) run() {
	r.current().publishBase(0)
	var restore func()
	for round := 0; round < 120 && !r.t.Failed(); round++ {
		for range r.rand.IntN(8) {
			r.act()
		}
		switch time.Sleep(r.upTo(25 * time.Minute)); {
		case r.chance(25):
			time.Sleep(r.upTo(6 * day))
		case r.chance(20):
			restore = r.backUp()
		case restore != nil && r.chance(30):
			restore()
			restore = nil
		}
		r.rival(true)
		r.needed()
	}
	if r.partial == 0 {
		r.t.Error("every pass was full")
	}
	if !r.t.Failed() {
		r.checkGarbageGoes()
	}
}

func (r *race) checkGarbageGoes() {
	garbage := r.garbage(org)
	if r.earlierDoesAll { // what its failed saves left is found only by a full pass
		r.collectFor(7*day, day)
	}
	r.collectFor(2*grace+10*time.Minute, time.Minute)
	if left := slices.DeleteFunc(garbage, func(name string) bool { return !r.has(name) }); len(left) > 0 {
		r.t.Errorf("after twice the grace, this garbage is left: %q", left)
	}
	r.collectFor(3*grace, 10*time.Minute) // for the boot snapshots
	var held int64
	needed := r.needed()
	for _, o := range must(snapshot.List(r.ctx, r.bucket, org+"/")) {
		if _, kind := snapshot.KindOf(o.Name); needed[o.Name] && kind != snapshot.KindStart {
			held += o.Size
		}
	}
	if noted := must(store.Orgs.Find(r.ctx, store.On(r.table), store.OrgKey(org))).StoredBytes; noted != held {
		r.t.Errorf("the organization is said to store %d bytes, and needs %d", noted, held)
	}

	w := r.current()
	for _, each := range r.sandboxes() {
		w.deleteSandbox(each.ID)
	}
	for _, each := range r.snapshots() {
		r.check(store.Snapshots.Remove(r.ctx, w.store, store.Snapshots.Key(each)))
	}
	for _, each := range r.releases(org) {
		r.check(store.Releases.Remove(r.ctx, w.store, store.Releases.Key(each)))
	}
	for _, each := range must(store.BuildCache.List(r.ctx, w.store, store.BuildCacheOf(org))) {
		r.check(store.BuildCache.Remove(r.ctx, w.store, store.BuildCache.Key(each)))
	}
	r.collectFor(3*grace+10*time.Minute, time.Minute)
	if left, notes := must(snapshot.List(r.ctx, r.bucket, org+"/")), must(w.store.Links(r.ctx, store.DropsOf(org))); len(left)+len(notes) > 0 {
		r.t.Errorf("with everything deleted, %d notes and these objects are left: %v", len(notes), left)
	}
	r.collectFor(21*day, day)
	if left, releases := r.garbage(builtin), r.releases(builtin); len(left) > 0 || len(releases) != 1 {
		r.t.Errorf("%d built-in releases are left, and this garbage: %q", len(releases), left)
	}
}

var errKilled = errors.New("the collector was killed")

// rival runs a collector for each owner. Unless it is the first, it has come between two calls of another.
func (r *race) rival(first bool) {
	for _, owner := range []string{org, builtin} {
		if owner == org && r.earlierDoesAll && r.chance(20) {
			r.collectAsEarlierRelease()
		} else if err := r.collector(r.meddler(first)).Review(r.ctx, store.CollectionKey(owner)); err != nil && strings.Contains(err.Error(), "nothing deleted") {
			r.t.Error(err)
		}
	}
}

func (r *race) meddler(mayStall bool) around {
	turn, killed := make(chan struct{}, 1), false // a mutex would stop the simulated clock
	return func(ctx context.Context, c *call, do func() error) error {
		turn <- struct{}{}
		defer func() { <-turn }()
		// The calls that change something are few, and are where a fault would matter most.
		odds := 8
		if c.name == "commit" || c.name == "delete objects" || strings.Contains(c.subject, "/sweeps/") || strings.HasSuffix(c.subject, "/claims/") {
			odds = 1
		}
		if killed = killed || r.chance(100*odds); killed {
			return errKilled
		}
		if r.chance(2 * odds) {
			r.act()
		}
		if time.Sleep(r.upTo(time.Second)); mayStall && r.chance(60*odds) {
			for range 1 + r.rand.IntN(6) {
				r.act()
				time.Sleep(r.upTo(grace))
				r.rival(false)
			}
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if strings.HasSuffix(c.subject, "/uploads/") {
			r.partial++
		}
		err := do()
		if slices.ContainsFunc(c.deletes, func(name string) bool { return !strings.Contains(name, "/ledger/") }) {
			r.needed()
		}
		if killed = r.chance(100 * odds); killed {
			return errKilled
		}
		return err
	}
}

func (r *race) collectAsEarlierRelease() {
	w, due := r.earlier(), false
	w.update(func(tx *store.Tx) {
		record := must(store.Collections.Find(r.ctx, tx, store.CollectionKey(org)))
		if due = !record.DueAt.After(tx.Now); due {
			record.DueAt = tx.Now.Add(grace)
			store.Collections.Put(tx, record)
		}
	})
	if !due {
		return
	}
	roots, cutoff := r.pins(), time.Now().Add(-grace)
	drops := slices.DeleteFunc(must(store.Drops.List(r.ctx, w.store, store.DropsOf(org))), func(drop *store.Dropped) bool {
		if drop.At.After(cutoff) {
			roots = append(roots, drop.Refs...)
		}
		return drop.At.After(cutoff)
	})
	if buckettest.Collect(r.ctx, snapshot.On(hookedBucket{r.bucket, r.meddler(false)}), org, roots, cutoff) == nil {
		for _, spent := range drops {
			w.update(func(tx *store.Tx) { store.Drops.Discard(tx, store.Drops.Key(spent)) })
		}
	}
}

// act does one thing that a user or a host may do at any time.
func (r *race) act() {
	r.jobs = slices.DeleteFunc(r.jobs, func(j *job) bool { return len(j.steps) == 0 || time.Since(j.began) > grace*3/4 })
	if j := pick(r, r.jobs); j != nil && r.chance(2) {
		j.steps[0]()
		j.steps = j.steps[1:]
		return
	}
	w, adder := r.current(), r.current()
	if r.earlierDoesAll && r.chance(12) {
		w, adder = r.earlier(), r.earlier()
	} else if r.earlierAdds && r.chance(2) {
		adder = r.earlier()
	}
	box, shot := pick(r, r.sandboxes()), pick(r, r.snapshots())
	switch action := r.rand.IntN(20); {
	case action < 2 || box == nil:
		r.createFromTemplate(w, adder)
	case action < 8 && box.Host != "":
		r.save(w, box)
	case action < 5:
		adder.edit(box.ID, func(_ *store.Tx, s *sandbox.Sandbox) {
			s.State, s.Host, s.Parent = sandbox.Running, "host", s.Saved.Manifest
		})
	case action < 10 && box.Saved != nil:
		adder.edit(box.ID, func(tx *store.Tx, s *sandbox.Sandbox) { adder.checkpoint(tx, s) })
		if r.chance(3) {
			w.deleteSandbox(box.ID)
		}
	case action < 12 && shot != nil:
		if r.chance(2) {
			adder.create(shot.Template, shot.Image, "", shot.Saved)
		} else {
			r.rollBack(w, adder, shot)
		}
		if r.chance(2) { // as with a fork
			r.check(store.Snapshots.Remove(r.ctx, w.store, store.Snapshots.Key(shot)))
		}
	case action < 14 && shot != nil:
		r.check(store.Snapshots.Remove(r.ctx, w.store, store.Snapshots.Key(shot)))
	case action < 16:
		w.deleteSandbox(box.ID)
	case action < 18:
		r.build(w)
	case action < 19:
		if release := pick(r, r.releases(org)); release != nil {
			r.check(store.Releases.Remove(r.ctx, w.store, store.Releases.Key(release)))
		}
	case r.chance(4):
		w.publishBase(r.rand.IntN(6))
	}
}

// begin makes a job's first step. One in five is abandoned somewhere.
func (r *race) begin(steps ...func()) {
	if r.chance(5) {
		steps = steps[:1+r.rand.IntN(len(steps))]
	}
	steps[0]()
	r.jobs = append(r.jobs, &job{time.Now(), steps[1:]})
}

// createFromTemplate writes the sandbox some time after it has read the release.
func (r *race) createFromTemplate(host, api writer) {
	release := pick(r, slices.Concat(r.releases(org), r.releases(builtin)))
	var booted *sandbox.Saved
	r.begin(func() { booted = host.boot(release.Image) }, func() { api.create(release.Template, release.Image, booted.Manifest, nil) })
}

// save records its snapshot whatever has become of its parent meanwhile.
func (r *race) save(w writer, box *sandbox.Sandbox) {
	var packs []string
	var saved *sandbox.Saved
	r.begin(func() {
		inherited, _ := w.objects.Needs(r.ctx, box.Parent) // needed reports a lost one
		packs = slices.DeleteFunc(inherited, func(name string) bool { return !strings.Contains(name, "/packs/") || r.chance(4) })
		packs = append(packs, w.putPack(org))
	}, func() {
		if saved = w.putManifest(org, packs, box.Image); r.chance(3) {
			r.check(r.bucket.Put(r.ctx, snapshot.StartListOf(saved.Manifest), nil))
		}
	}, func() {
		w.edit(box.ID, func(tx *store.Tx, s *sandbox.Sandbox) {
			if s.Host == "" {
				return
			}
			if s.Saved, s.Parent = saved, saved.Manifest; r.chance(3) {
				w.checkpoint(tx, s)
			}
			if r.chance(2) {
				s.State, s.Host, s.Parent = sandbox.Suspended, "", ""
			}
		})
	})
}

// rollBack puts a rollback in line, where it may wait for any time, or ends the one that is there.
func (r *race) rollBack(host, api writer, to *sandbox.Snapshot) {
	host.edit(to.Sandbox, func(_ *store.Tx, s *sandbox.Sandbox) {
		if head := s.Head(); head != nil {
			s.State, s.Host, s.Parent, s.Saved, s.Line = sandbox.Suspended, "", "", head.Target, nil
		}
	})
	api.edit(to.Sandbox, func(tx *store.Tx, s *sandbox.Sandbox) {
		s.Line = []sandbox.Operation{{ID: r.newID(sandbox.OperationPrefix), Org: org, Action: sandbox.Rollback, Target: to.Saved, WaitingSince: tx.Now}}
	})
}

// build draws from few layers, so that their names come back into use.
func (r *race) build(w writer) {
	layer, base := blobRef(org, r.rand.IntN(8)), pick(r, r.releases(builtin))
	if !w.putBlob(layer) {
		return
	}
	r.begin(func() {}, func() {
		if r.chance(4) {
			w.update(func(tx *store.Tx) {
				work := cmp.Or(must(store.BuildCache.Find(r.ctx, tx, store.BuildCacheKey(org, layer))), &store.CachedWork{Org: org, Key: layer, Ref: layer})
				work.UsedAt = tx.Now
				store.BuildCache.Put(tx, work)
			})
		}
		w.publish(templates[org], imageOf(org, base.Image.Kernel, layer))
	})
}

// backUp returns the steps of the manual: the table as it was, and the bucket with what was deleted since.
func (r *race) backUp() (restore func()) {
	commits, deletions := len(r.log.commits), len(r.history.deleted)
	return func() {
		r.jobs, r.log.Table, r.log.commits = nil, storetest.NewMemory(), r.log.commits[:commits]
		for _, change := range r.log.commits {
			r.check(r.log.Table.Commit(r.ctx, change))
		}
		for _, object := range slices.Backward(r.history.deleted[deletions:]) {
			_ = r.bucket.PutNew(r.ctx, object.name, object.data) // a newer version stays
		}
	}
}

type loggedTable struct {
	store.Table
	mu      sync.Mutex
	commits []store.Commit
}

func (l *loggedTable) Commit(ctx context.Context, change store.Commit) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.Table.Commit(ctx, change)
	if err == nil {
		l.commits = append(l.commits, change)
	}
	return err
}

type version struct {
	name string
	data []byte
}

type versionedBucket struct {
	snapshot.Bucket
	deleted []version
}

func (v *versionedBucket) Delete(ctx context.Context, names []string) error {
	for _, name := range names {
		if body, _, err := v.Get(ctx, name, snapshot.Range{}); err == nil {
			v.deleted = append(v.deleted, version{name, must(io.ReadAll(body))})
		}
	}
	return v.Bucket.Delete(ctx, names)
}
