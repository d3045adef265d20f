package api_test

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"sandbar/internal/api"
	"sandbar/internal/auth"
	"sandbar/internal/control"
	"sandbar/internal/dataplane"
	"sandbar/internal/sandbox"
	"sandbar/internal/settings"
	"sandbar/internal/simulation/fake"
	"sandbar/internal/store"
	"sandbar/internal/store/storetest"
)

// countingTable counts the calls to a table, and the items that they return.
type countingTable struct {
	store.Table
	calls, items atomic.Int64
}

func (t *countingTable) count(items int) {
	t.calls.Add(1)
	t.items.Add(int64(items))
}

func (t *countingTable) Get(ctx context.Context, key store.Key) (*store.Item, error) {
	t.count(1)
	return t.Table.Get(ctx, key)
}

func (t *countingTable) Query(ctx context.Context, q store.Query) ([]*store.Item, bool, error) {
	page, more, err := t.Table.Query(ctx, q)
	t.count(len(page))
	return page, more, err
}

func (t *countingTable) Due(ctx context.Context, shard, before string, limit int32) ([]*store.Item, error) {
	due, err := t.Table.Due(ctx, shard, before, limit)
	t.count(len(due))
	return due, err
}

func (t *countingTable) Commit(ctx context.Context, change store.Commit) error {
	t.count(0)
	return t.Table.Commit(ctx, change)
}

// catalogue is an organization with many templates, on a table in memory.
type catalogue struct {
	*service
	tenant
	table    *countingTable
	settings settings.Service
}

func newCatalogue(t *testing.T) *catalogue {
	c := &catalogue{
		service: &service{t: t}, table: &countingTable{Table: storetest.NewMemory()},
		settings: settings.Service{
			Name: "test", DataURL: "http://127.0.0.1:1", Domain: "sandbar.localhost", DispatchQueueURL: "dispatch",
			DefaultVCPU: 1, DefaultMemoryMiB: 512, DefaultDiskMiB: 1024, RequestsPerSecond: 1 << 20, CapacityWait: time.Hour, RingAgain: time.Hour,
		},
	}
	c.restart()
	var err error
	_, c.adminKey, err = c.Auth.CreateAdminKey(t.Context(), "")
	c.check(err)
	c.tenant = c.newTenant()
	c.newTemplate(sandbox.BuiltinOrg, "base")
	return c
}

// restart gives the catalogue a new process, so that no cache hides a read or expires under one.
func (c *catalogue) restart() {
	table := store.On(c.table)
	c.Control = control.NewWith(c.settings, control.Adapters{Store: table, Queue: fake.NewQueues(), Objects: fake.NewBucket()})
	c.Control.Metrics.Out, c.Auth = io.Discard, auth.New(table)
	c.Data = dataplane.NewOnHost(dataplane.Config{Settings: c.settings, Store: table, Control: c.Control}, emptyHost{}, nil)
	c.handler = api.New(c.Config)
}

func numberedDigest(i int) string { return fmt.Sprintf("sha256:%012x%052d", i, 0) }

func numberedBuild(i int) string { return fmt.Sprintf("00000000-0000-7000-8000-%012x", i) }

// add stores template number i as its build left it: with a release, a boot snapshot and the build's record.
func (c *catalogue) add(name, description string, i int) {
	shape, image := c.settings.DefaultShape(), sandbox.Image{Owner: c.org, Digest: numberedDigest(i)}
	c.check(c.Control.Store.Update(c.t.Context(), func(tx *store.Tx) error {
		build := &sandbox.Build{ID: sandbox.BuildPrefix + numberedBuild(i), Org: c.org, Template: name, Shape: shape, CreatedAt: tx.Now}
		build.Succeed(image.Digest, tx.Now)
		store.AddBuild(tx, build, tx.Now)
		store.Templates.Put(tx, &sandbox.Template{Org: c.org, Name: name, Description: description, Tags: map[string]string{sandbox.DefaultTag: image.Digest}})
		store.Releases.Put(tx, &sandbox.Release{Template: name, Image: image, Build: build.ID})
		store.BootSnapshots.Put(tx, &sandbox.BootSnapshot{Owner: c.org, Digest: image.Digest, Setup: "any", Saved: sandbox.Saved{Shape: shape, Memory: &sandbox.Compat{}}})
		return nil
	}))
}

func (c *catalogue) newCredentialReference() string {
	arn := "arn:aws:secretsmanager:us-east-1:123456789012:secret:test/orgs/" + c.org + "/key-AbCdEf"
	id, err := c.Control.Orgs.CreateCredentialReference(c.t.Context(), c.org, "any", arn)
	c.check(err)
	return id
}

// costs says what each kind of request takes of the table, when the organization has so many templates.
func costs(t *testing.T, templates int) map[string]string {
	c := newCatalogue(t)
	for i := range templates {
		c.add(fmt.Sprintf("t%06d", i), "", i)
	}
	for i := range max(10, templates/10) {
		c.addImage(fmt.Sprintf("ghcr.io/task:%06d", i), templates+i)
	}
	all := map[string]string{}
	measure := func(what string, work func()) {
		c.restart()
		calls, items := c.table.calls.Load(), c.table.items.Load()
		work()
		all[what] = fmt.Sprintf("%d calls and %d items", c.table.calls.Load()-calls, c.table.items.Load()-items)
	}
	// Garbage collection has to read every release.
	skipCollection := func(context.Context, store.Key) error { return nil }
	measure("a pass of the reconciler", func() { c.check(c.Control.ReconcileWith(t.Context(), skipCollection)) })
	reference := c.newCredentialReference()
	measure("deleting a credential reference", func() { c.check(c.Control.Orgs.DeleteCredentialReference(t.Context(), c.org, reference)) })
	for _, each := range []struct {
		method, path, body string
		status             int
		contents           string
	}{
		{"GET", "/v1/templates?limit=3", "", 200, `"name":"t000001"`},
		{"GET", "/v1/templates?limit=2&prefix=t00000", "", 200, `"name":"t000001"`},
		{"GET", "/v1/templates/t000002", "", 200, `"has_base_snapshot":true`},
		{"GET", "/v1/templates/t000002/releases/" + numberedDigest(2), "", 200, numberedDigest(2)},
		{"GET", "/v1/templates/t000002/releases/" + numberedBuild(2), "", 200, numberedDigest(2)},
		{"GET", "/v1/template-builds?limit=3", "", 200, "next_cursor"},
		{"GET", "/v1/template-builds?template=t000002", "", 200, numberedBuild(2)},
		{"GET", "/v1/images?limit=3", "", 200, "task:000002"},
		{"POST", "/v1/sandboxes", `{"image": "ghcr.io/task:000002"}`, 202, ""},
		{"POST", "/v1/sandboxes", `{"image": "ghcr.io/task:new"}`, 202, ""},
		{"DELETE", "/v1/images/ghcr.io/task:000002", "", 204, ""},
		{"GET", "/v1/usage", "", 200, ""},
		{"GET", "/v2/templates?limit=3", "", 200, numberedBuild(2)},
		{"GET", "/templates?limit=3", "", 200, numberedBuild(2)},
		{"GET", "/default-templates", "", 200, "base"},
		{"GET", "/v2/templates/t000002", "", 200, numberedBuild(2)},
		{"GET", "/templates/t000002", "", 200, numberedBuild(2)},
		{"GET", "/templates/t000002/builds", "", 200, numberedBuild(2)},
		{"GET", "/templates/t000002/tags", "", 200, numberedBuild(2)},
		{"GET", "/templates/aliases/t000002", "", 200, "t000002"},
		{"POST", "/v2/sandboxes", `{"templateID": "absent"}`, 404, ""},
		{"POST", "/v1/sandboxes", `{"template": "t000002"}`, 202, ""},
		{"POST", "/v1/sandboxes", `{"template": "t000002@` + numberedDigest(2)[:19] + `"}`, 202, ""},
		{"POST", "/v1/sandboxes", `{"template": "seed"}`, 202, ""},
		{"POST", "/v1/templates", `{"name": "new"}`, 201, ""},
		{"POST", "/v1/templates/new/builds", `{"recipe": {"origin": {"from_template": {"base": "t000002"}}}}`, 202, ""},
		{"DELETE", "/v1/templates/t000002", "", 202, ""},
	} {
		measure(each.method+" "+each.path+" "+each.body, func() { c.do(c.key, each.method, each.path, each.body).expect(each.status, each.contents) })
	}
	return all
}

func TestTheNumberOfTemplatesCostsNothing(t *testing.T) {
	many := 100_000
	if testing.Short() {
		many = 3000
	}
	few, most := costs(t, 10), costs(t, many)
	for _, what := range slices.Sorted(maps.Keys(few)) {
		if t.Log(what, "takes", few[what]); few[what] != most[what] {
			t.Errorf("%s takes %s with 10 templates, and %s with %d", what, few[what], most[what], many)
		}
	}
}

func TestBuildsThatAnEarlierReleaseRecordedAreListed(t *testing.T) {
	c := newCatalogue(t)
	c.add("app", "", 2)
	earlier := &store.Kind[store.BuildEntry]{Key: func(e *store.BuildEntry) store.Key {
		return store.Key{Partition: "build-history#" + e.Org, Sort: e.Build}
	}}
	c.check(c.Control.Store.Update(t.Context(), func(tx *store.Tx) error {
		for i, template := range []string{"app", "other"} {
			id := sandbox.BuildPrefix + numberedBuild(i)
			store.Builds.Put(tx, &sandbox.Build{ID: id, Org: c.org, Template: template, State: sandbox.BuildFailed, EndedAt: tx.Now})
			earlier.Put(tx, &store.BuildEntry{Org: c.org, Build: id})
		}
		return nil
	}))
	c.do(c.key, "GET", "/templates/app/builds", "").wantColumn("buildID", numberedBuild(2), numberedBuild(0))
	next := c.do(c.key, "GET", "/v1/template-builds?limit=2", "").expect(200, numberedBuild(2), numberedBuild(1)).text("next_cursor")
	c.do(c.key, "GET", "/v1/template-builds?cursor="+next, "").expect(200, numberedBuild(0))
}

func TestTemplatesAreListedByPrefix(t *testing.T) {
	c := newCatalogue(t)
	for i, name := range []string{"a", "azz", "b", "b-1", "bz", "c"} {
		c.add(name, "", i)
	}
	var names []string
	for cursor := ""; cursor != "<nil>"; {
		var page struct{ Data []struct{ Name string } }
		reply := c.do(c.key, "GET", "/v1/templates?prefix=b&limit=3&cursor="+cursor, "").expect(200)
		reply.decode(&page)
		for _, each := range page.Data {
			names = append(names, each.Name)
		}
		cursor = reply.text("next_cursor")
	}
	if want := []string{"b", "b-1", "base", "bz"}; !slices.Equal(names, want) {
		t.Errorf("the names are %q; want %q", names, want)
	}
	c.do(c.key, "GET", "/v1/templates?prefix=%00", "").expect(400, "prefix")
}

func TestATemplateKeepsItsCredentialReference(t *testing.T) {
	for _, earlierRelease := range []bool{false, true} {
		c, ctx, templates := newCatalogue(t), t.Context(), *store.Templates
		id := c.newCredentialReference()
		c.check(c.Control.Store.Update(ctx, func(tx *store.Tx) error {
			if earlierRelease {
				templates.Derive = nil
				store.CredentialReferences.Overwrite(tx, &store.CredentialReference{ID: id, Org: c.org})
			}
			headers := []sandbox.RuleHeader{{Value: []sandbox.HeaderPart{{Reference: id}}}}
			templates.Put(tx, &sandbox.Template{Org: c.org, Name: "app", Network: &sandbox.NetworkPolicy{HeaderRules: []sandbox.HeaderRule{{Headers: headers}}}})
			return nil
		}))
		if err := c.Control.Orgs.DeleteCredentialReference(ctx, c.org, id); sandbox.CodeOf(err) != sandbox.CodeFailedPrecondition {
			t.Errorf("earlier release %t: deleting a reference that is in use gives %v", earlierRelease, err)
		}
		c.do(c.key, "DELETE", "/v1/templates/app", "").expect(202)
		c.check(c.Control.Orgs.DeleteCredentialReference(ctx, c.org, id))
	}
}
