package collect_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"sandbar/internal/control/collect"
	"sandbar/internal/control/orgs"
	"sandbar/internal/sandbox"
	"sandbar/internal/settings"
	"sandbar/internal/snapshot"
	"sandbar/internal/snapshot/buckettest"
	"sandbar/internal/store"
	"sandbar/internal/store/storetest"
)

const (
	org     = "org_1"
	builtin = sandbox.BuiltinOrg
	grace   = time.Hour
	day     = 24 * time.Hour
)

var shape = sandbox.Shape{VCPU: 1, MemoryMiB: 512, DiskMiB: 1024}

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	os.Exit(m.Run())
}

// world is a table and a bucket in memory, with one organization. It needs the clock of testing/synctest.
type world struct {
	t      *testing.T
	ctx    context.Context
	rand   *rand.Rand
	table  store.Table
	bucket snapshot.Bucket
	limits collect.Limits
}

func newWorld(t *testing.T, seed uint64) *world {
	return (&world{table: storetest.NewMemory(), bucket: new(buckettest.Memory)}).start(t, seed)
}

func (w *world) start(t *testing.T, seed uint64) *world {
	w.t, w.ctx, w.rand = t, t.Context(), rand.New(rand.NewPCG(seed, 0))
	w.limits = collect.Limits{Small: 8, Page: 24, Memory: 96, Batch: 3}
	w.current().update(func(tx *store.Tx) {
		store.Orgs.Put(tx, &sandbox.Org{ID: org, CreatedAt: tx.Now})
		store.Collections.Put(tx, &store.Collection{Org: org, DueAt: tx.Now})
	})
	return w
}

func (w *world) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Error(err) // not Fatal, since the collector's goroutines call this too
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// call is one request of a collector. Its counts are set once it has been made.
type call struct {
	name, subject string
	deletes       []string
	requests      int
	bytes         int64
}

// around makes a call, or does not.
type around func(ctx context.Context, c *call, do func() error) error

func direct(_ context.Context, _ *call, do func() error) error { return do() }

// collector returns a new one, as each Lambda has it.
func (w *world) collector(via around) *collect.Collector {
	set := &settings.Service{CollectGrace: grace, DefaultVCPU: shape.VCPU, DefaultMemoryMiB: shape.MemoryMiB, DefaultDiskMiB: shape.DiskMiB}
	table := store.On(hookedTable{w.table, via})
	c := collect.New(set, table, snapshot.On(hookedBucket{w.bucket, via}), orgs.New(set, table, nil), store.NewFleet(table))
	c.Limits = w.limits
	return c
}

// review is the reconciler's Lambda.
func (w *world) review(via around, owner string) error {
	ctx, cancel := context.WithTimeout(w.ctx, 5*time.Minute)
	defer cancel()
	return w.collector(via).Review(ctx, store.CollectionKey(owner))
}

// collectFor lets time pass, with the reconciler at work every so often.
func (w *world) collectFor(total, every time.Duration) {
	w.t.Helper()
	for began := time.Now(); time.Since(began) <= total; time.Sleep(every) {
		w.check(w.review(direct, org))
		w.check(w.review(direct, builtin))
	}
}

type hookedTable struct {
	store.Table
	via around
}

func sizeOf(items ...*store.Item) (bytes int64) {
	for _, item := range items {
		if item != nil {
			bytes += int64(len(item.Partition) + len(item.Sort) + len(item.Plain) + len(item.Compressed))
		}
	}
	return bytes
}

func (h hookedTable) Get(ctx context.Context, key store.Key) (item *store.Item, err error) {
	c := &call{name: "get item", subject: key.Partition, requests: 1}
	err = h.via(ctx, c, func() (err error) {
		item, err = h.Table.Get(ctx, key)
		c.bytes = sizeOf(item)
		return err
	})
	return item, err
}

func (h hookedTable) Query(ctx context.Context, q store.Query) (page []*store.Item, more bool, err error) {
	c := &call{name: "query", subject: q.Partition, requests: 1}
	err = h.via(ctx, c, func() (err error) {
		page, more, err = h.Table.Query(ctx, q)
		c.bytes = sizeOf(page...)
		return err
	})
	return page, more, err
}

func (h hookedTable) Commit(ctx context.Context, change store.Commit) error {
	return h.via(ctx, &call{name: "commit", requests: 1}, func() error { return h.Table.Commit(ctx, change) })
}

type hookedBucket struct {
	snapshot.Bucket
	via around
}

func (h hookedBucket) Get(ctx context.Context, name string, part snapshot.Range) (body io.ReadCloser, size int64, err error) {
	c := &call{name: "get object", subject: name, requests: 1}
	err = h.via(ctx, c, func() (err error) {
		body, size, err = h.Bucket.Get(ctx, name, part)
		c.bytes = size
		return err
	})
	return body, size, err
}

func (h hookedBucket) Stat(ctx context.Context, name string) (object snapshot.Object, err error) {
	err = h.via(ctx, &call{name: "head object", subject: name, requests: 1}, func() (err error) {
		object, err = h.Bucket.Stat(ctx, name)
		return err
	})
	return object, err
}

func (h hookedBucket) Put(ctx context.Context, name string, data []byte) error {
	return h.via(ctx, &call{name: "put object", subject: name, requests: 1, bytes: int64(len(data))}, func() error { return h.Bucket.Put(ctx, name, data) })
}

func (h hookedBucket) Delete(ctx context.Context, names []string) error {
	return h.via(ctx, &call{name: "delete objects", deletes: names, requests: 1}, func() error { return h.Bucket.Delete(ctx, names) })
}

func (h hookedBucket) Walk(ctx context.Context, prefix, after string, visit func(snapshot.Object) bool) error {
	const perPage, bytesEach = 1000, 300 // as S3 lists them
	c, listed := &call{name: "list objects", subject: prefix, requests: 1}, 0
	return h.via(ctx, c, func() error {
		return h.Bucket.Walk(ctx, prefix, after, func(o snapshot.Object) bool {
			listed++
			c.requests, c.bytes = 1+listed/perPage, int64(listed)*bytesEach
			return visit(o)
		})
	})
}

// writer is a host or the API, of this release or of an earlier one.
type writer struct {
	*world
	store     *store.Store
	objects   *snapshot.Store
	isEarlier bool
}

func (w *world) current() writer {
	return writer{w, store.On(w.table), snapshot.On(w.bucket), false}
}

func (w *world) earlier() writer {
	return writer{w, store.On(earlierTable{w.table}), snapshot.On(earlierBucket{w.bucket}), true}
}

// earlierTable writes what earlier releases do: a note only of dropped pins, which names no record.
type earlierTable struct{ store.Table }

func (e earlierTable) Commit(ctx context.Context, change store.Commit) error {
	change.Writes = slices.DeleteFunc(change.Writes, func(write store.Write) bool {
		if write.Item == nil || write.Key.Kind() != "dropped" {
			return false
		}
		var note store.Dropped
		must(0, json.Unmarshal(must(write.Item.Document()), &note))
		note.Records = nil
		write.Item.Plain, write.Item.Compressed = string(must(json.Marshal(note))), nil
		return len(note.Refs) == 0
	})
	return e.Table.Commit(ctx, change)
}

type earlierBucket struct{ snapshot.Bucket }

func (e earlierBucket) Put(ctx context.Context, name string, data []byte) error {
	return e.Bucket.Put(ctx, strings.TrimSuffix(name, ".noted"), data)
}

func (w writer) update(change func(*store.Tx)) {
	w.check(w.store.Update(w.ctx, func(tx *store.Tx) error {
		change(tx)
		return nil
	}))
}

// newID is like sandbox.NewID, whose ids never go back in time as the clock of the next test does.
func (w *world) newID(prefix string) string {
	return fmt.Sprintf("%s-%016x", store.BeforeIDsAt(prefix, time.Now()), w.rand.Uint64())
}

func (w writer) newName(owner string, kind snapshot.Kind) string {
	if w.isEarlier {
		return fmt.Sprintf("%s/%s/%016x%016x", owner, kind, w.rand.Uint64(), w.rand.Uint64())
	}
	return snapshot.NameAt(owner, kind, time.Now(), w.rand.Uint64())
}

var packContent = make([]byte, 100)

func (w writer) putPack(owner string) string {
	name := w.newName(owner, snapshot.KindPack)
	w.check(w.bucket.Put(w.ctx, name, packContent))
	return name
}

func (w writer) putManifest(owner string, packs []string, image sandbox.Image) *sandbox.Saved {
	ref := w.newName(owner, snapshot.KindManifest)
	w.check(buckettest.PutManifest(w.ctx, w.bucket, ref, packs, image.Blobs()))
	return &sandbox.Saved{Manifest: ref, Shape: shape, At: time.Now()}
}

func blobRef(owner string, n int) string { return snapshot.BlobRef(owner, fmt.Sprintf("%064x", n)) }

// putBlob gives up, and says so, where a host would wait for a sweep to end.
func (w writer) putBlob(ref string) bool {
	ctx, cancel := context.WithCancel(w.ctx)
	cancel()
	present, err := w.objects.ClaimBlob(ctx, ref)
	if owner, _ := snapshot.KindOf(ref); err == nil && !present {
		w.check(buckettest.PutManifest(w.ctx, w.bucket, ref, []string{w.putPack(owner)}, nil))
	}
	return err == nil
}

func imageOf(owner, kernel string, layers ...string) sandbox.Image {
	return sandbox.Image{Owner: owner, Kernel: kernel, Initramfs: kernel, Modules: kernel, Layers: layers}.Seal()
}

// publish makes image the latest release of a template.
func (w writer) publish(name string, image sandbox.Image) {
	w.update(func(tx *store.Tx) {
		template := must(store.Templates.Find(w.ctx, tx, store.TemplateKey(image.Owner, name)))
		if template == nil {
			template = &sandbox.Template{Org: image.Owner, Name: name, Tags: map[string]string{}}
		}
		template.Tags[sandbox.DefaultTag] = image.Digest
		store.Templates.Put(tx, template)
		if must(store.Releases.Find(w.ctx, tx, store.ReleaseKey(image.Owner, name, image.Digest))) == nil {
			store.Releases.Put(tx, &sandbox.Release{Template: name, Image: image, BuiltAt: tx.Now})
		}
	})
}

// publishBase publishes the nth built-in release, which has a boot snapshot.
func (w writer) publishBase(n int) (_ sandbox.Image, booted *sandbox.Saved) {
	image := imageOf(builtin, blobRef(builtin, n))
	if !w.putBlob(image.Kernel) {
		return image, nil
	}
	w.publish("base", image)
	return image, w.boot(image)
}

// boot finds or makes the boot snapshot of an image.
func (w writer) boot(image sandbox.Image) *sandbox.Saved {
	booted := must(store.BootSnapshots.Find(w.ctx, w.store, store.BootSnapshotKey(image.Owner, image.Digest, shape, "setup")))
	if booted == nil {
		booted = &sandbox.BootSnapshot{Owner: image.Owner, Digest: image.Digest, Setup: "setup"}
		booted.Saved = *w.putManifest(image.Owner, []string{w.putPack(image.Owner)}, image)
		booted.Saved.Memory = &sandbox.Compat{}
		w.update(func(tx *store.Tx) { store.BootSnapshots.Put(tx, booted) })
	}
	return &booted.Saved
}

// create makes a sandbox that runs, or with saved one that is suspended.
func (w writer) create(template string, image sandbox.Image, parent string, saved *sandbox.Saved) string {
	record := &sandbox.Sandbox{
		ID: w.newID(sandbox.SandboxPrefix), Org: org, Template: template, Image: image, Shape: shape, Parent: parent, Saved: saved,
		State: sandbox.Suspended,
	}
	if saved == nil {
		record.State, record.Host = sandbox.Running, "host"
	}
	w.update(func(tx *store.Tx) { store.Sandboxes.Put(tx, record) })
	return record.ID
}

// edit passes over a sandbox that is deleted.
func (w writer) edit(id string, change func(*store.Tx, *sandbox.Sandbox)) {
	w.update(func(tx *store.Tx) {
		if record := must(store.Sandboxes.Find(w.ctx, tx, store.SandboxKey(id))); record != nil && record.State != sandbox.Deleted {
			change(tx, record)
			record.UpdatedAt = tx.Now
			store.Sandboxes.Put(tx, record)
		}
	})
}

func (w writer) deleteSandbox(id string) {
	w.edit(id, func(_ *store.Tx, s *sandbox.Sandbox) { s.State, s.Host, s.Line = sandbox.Deleted, "", nil })
}

func (w writer) checkpoint(tx *store.Tx, of *sandbox.Sandbox) (id string) {
	id = w.newID(sandbox.SnapshotPrefix)
	store.Snapshots.Put(tx, &sandbox.Snapshot{
		ID: id, Org: org, Sandbox: of.ID, Kind: sandbox.SnapshotCheckpoint, State: sandbox.SnapshotReady,
		Saved: of.Saved, Template: of.Template, Image: of.Image, Shape: shape, CreatedAt: tx.Now,
	})
	return id
}

func (w *world) sandboxes() []*sandbox.Sandbox {
	return must(store.ListSandboxes(w.ctx, store.On(w.table), store.SandboxesOf(org), store.Window{}, nil))
}

func (w *world) snapshots() []*sandbox.Snapshot {
	return must(store.Snapshots.List(w.ctx, store.On(w.table), store.SnapshotsOf(org)))
}

// templates are the names under which an owner publishes in these tests.
var templates = map[string]string{org: "own", builtin: "base"}

func (w *world) releases(owner string) []*sandbox.Release {
	return must(store.Releases.List(w.ctx, store.On(w.table), store.ReleasesOf(owner, templates[owner])))
}

// pins reads every record at one instant.
func (w *world) pins() (refs []string) {
	for _, each := range w.sandboxes() {
		refs = append(refs, each.Pins()...)
	}
	for _, each := range w.snapshots() {
		refs = append(refs, each.Pins()...)
	}
	for _, owner := range []string{org, builtin} {
		for _, each := range w.releases(owner) {
			refs = append(refs, each.Image.Blobs()...)
		}
		for _, each := range must(store.BootSnapshots.List(w.ctx, store.On(w.table), store.BootSnapshotsOf(owner))) {
			refs = append(refs, each.Saved.Manifest)
		}
	}
	for _, each := range must(store.BuildCache.List(w.ctx, store.On(w.table), store.BuildCacheOf(org))) {
		refs = append(refs, each.Ref)
	}
	return refs
}

// needed returns all that the records need, and fails the test if any of it is lost.
func (w *world) needed() map[string]bool {
	w.t.Helper()
	objects, needed := snapshot.On(w.bucket), map[string]bool{}
	for names := w.pins(); len(names) > 0; names = names[1:] {
		name := names[0]
		if needed[name] {
			continue
		}
		needed[name], needed[snapshot.StartListOf(name)] = true, true
		_, err := objects.Stat(w.ctx, name)
		if _, kind := snapshot.KindOf(name); err == nil && kind != snapshot.KindPack {
			names = append(names, must(objects.Needs(w.ctx, name))...)
		}
		if err != nil {
			w.t.Errorf("at %s a pinned object is lost: %v", time.Now().Format(time.DateTime), err)
		}
	}
	return needed
}

// garbage returns an owner's objects that no record needs, apart from the collector's own.
func (w *world) garbage(owner string) (names []string) {
	needed := w.needed()
	for _, o := range must(snapshot.List(w.ctx, w.bucket, owner+"/")) {
		if _, kind := snapshot.KindOf(o.Name); kind != snapshot.KindLedger && !needed[o.Name] {
			names = append(names, o.Name)
		}
	}
	return names
}

func (w *world) has(name string) bool {
	_, err := w.bucket.Stat(w.ctx, name)
	return err == nil
}
