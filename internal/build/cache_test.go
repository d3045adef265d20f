package build

import (
	"testing"
	"time"

	"sandbar/internal/sandbox"
	"sandbar/internal/store"
	"sandbar/internal/store/storetest"
)

// Each step that mounts a cache saves it anew, under the same key.
func TestReplacedWorkExpiresEarly(t *testing.T) {
	j := jobOf(t, sandbox.Recipe{}, sandbox.Image{})
	j.Org, j.Table = "org", store.On(storetest.NewMemory())
	for _, ref := range []string{"first", "second", "second"} {
		if _, err := j.remember(t.Context(), "mount", ref, 1); err != nil {
			t.Fatal(err)
		}
	}
	entries, err := store.BuildCache.List(t.Context(), j.Table, store.BuildCacheOf(j.Org))
	if err != nil || len(entries) != 2 {
		t.Fatalf("the cache has %d entries (%v)", len(entries), err)
	}
	left := map[string]time.Duration{}
	for _, entry := range entries {
		left[entry.Ref] = time.Until(store.BuildCache.Expires(entry))
	}
	if left["first"] < sandbox.MaxBuildTimeout || left["first"] > 2*sandbox.MaxBuildTimeout {
		t.Errorf("what was replaced stays for %s; want a little longer than a build can take", left["first"])
	}
	if current, err := j.recall(t.Context(), "mount"); err != nil || current.Ref != "second" || left["second"] < store.BuildRetention-time.Hour {
		t.Errorf("the key gives %+v, for %s (%v)", current, left["second"], err)
	}
}
