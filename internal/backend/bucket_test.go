//go:build linux

package backend_test

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"sandbar/internal/backend"
	"sandbar/internal/snapshot"
)

func wantObject(t *testing.T, bucket snapshot.Bucket, name string, part snapshot.Range, want string) {
	t.Helper()
	body, size, err := bucket.Get(t.Context(), name, part)
	check(t, err)
	defer body.Close()
	if got := must(io.ReadAll(body))(t); string(got) != want || size != int64(len(want)) {
		t.Errorf("%s at %v = %q of %d bytes; want %q", name, part, got, size, want)
	}
}

func TestBucketReadsWhatWasWritten(t *testing.T) {
	onEach(t, func(t *testing.T, on backend.Backend) {
		const name = "org/packs/a"
		ctx, bucket, before := t.Context(), on.Bucket, time.Now().Add(-2*time.Second)
		_, _, getErr := bucket.Get(ctx, name, snapshot.Range{})
		if _, err := bucket.Stat(ctx, name); !errors.Is(err, snapshot.ErrMissing) || !errors.Is(getErr, snapshot.ErrMissing) {
			t.Errorf("of an absent object, Stat says %v and Get %v", err, getErr)
		}
		check(t, bucket.PutNew(ctx, name, []byte("first")))
		if err := bucket.PutNew(ctx, name, []byte("second")); !errors.Is(err, snapshot.ErrExists) {
			t.Errorf("a second PutNew: %v", err)
		}
		wantObject(t, bucket, name, snapshot.Range{}, "first")

		check(t, bucket.Put(ctx, name, []byte("0123456789")))
		for part, want := range map[snapshot.Range]string{
			{}: "0123456789", {Length: 1}: "0", {Offset: 2, Length: 3}: "234", {Offset: 8, Length: 5}: "89", {Offset: 12, Length: 1}: "",
		} {
			wantObject(t, bucket, name, part, want)
		}
		if got := must(bucket.Stat(ctx, name))(t); got.Name != name || got.Size != 10 || got.Modified.Before(before) || got.Modified.After(time.Now()) {
			t.Errorf("Stat = %+v", got)
		}
		check(t, bucket.Put(ctx, "org/claims/empty", nil))
		wantObject(t, bucket, "org/claims/empty", snapshot.Range{}, "")
	})
}

func TestBucketListsAndDeletes(t *testing.T) {
	onEach(t, func(t *testing.T, on backend.Backend) {
		ctx, bucket := t.Context(), on.Bucket
		for _, name := range []string{"org/packs/a", "org/packs/b", "org/blobs/c", "org2/packs/d"} {
			check(t, bucket.Put(ctx, name, []byte(name)))
		}
		wantListed := func(prefix string, want ...string) {
			t.Helper()
			var names []string
			for _, object := range must(snapshot.List(ctx, bucket, prefix))(t) {
				if names = append(names, object.Name); object.Size != int64(len(object.Name)) || object.Modified.IsZero() {
					t.Errorf("%s lists %+v", prefix, object)
				}
			}
			if slices.Sort(names); !slices.Equal(names, want) {
				t.Errorf("%s lists %q; want %q", prefix, names, want)
			}
		}
		wantListed("org/", "org/blobs/c", "org/packs/a", "org/packs/b")
		wantListed("org/packs/", "org/packs/a", "org/packs/b")
		wantListed("org/sweeps/")
		wantListed("nobody/")
		check(t, bucket.Delete(ctx, []string{"org/packs/a", "org/blobs/c", "org/packs/absent", "nobody/packs/absent"}))
		wantListed("org/", "org/packs/b")
	})
}

func TestBucketWalksInOrderFromAnyName(t *testing.T) {
	onEach(t, func(t *testing.T, on backend.Backend) {
		all := []string{"org/blobs/c", "org/packs/aa", "org/packs/ab", "org/packs/ac", "org/packs/b", "org/starts/a"}
		for _, name := range slices.Backward(all) {
			check(t, on.Bucket.Put(t.Context(), name, nil))
		}
		for _, each := range []struct {
			prefix, after string
			want          []string
		}{
			{"org/", "", all[:4]},
			{"org/", "org/packs/ab", all[3:]},
			{"org/", "org/manifests/absent", all[1:5]},
			{"org/packs/a", "org/packs/aa", all[2:4]},
			{"org/packs/a", "org/packs/az", nil},
		} {
			var names []string
			check(t, on.Bucket.Walk(t.Context(), each.prefix, each.after, func(o snapshot.Object) bool {
				names = append(names, o.Name)
				return len(names) < 4
			}))
			if !slices.Equal(names, each.want) {
				t.Errorf("%s after %q = %q; want %q", each.prefix, each.after, names, each.want)
			}
		}
	})
}

func TestBucketTakesAnUploadWithNoCredential(t *testing.T) {
	onEach(t, func(t *testing.T, on backend.Backend) {
		url := must(on.Bucket.PutURL(t.Context(), "org/uploads/context", time.Minute))(t)
		for _, content := range []string{"first", "replaced"} {
			response, err := http.DefaultClient.Do(must(http.NewRequestWithContext(t.Context(), http.MethodPut, url, strings.NewReader(content)))(t))
			check(t, err)
			if check(t, response.Body.Close()); response.StatusCode != http.StatusOK {
				t.Fatalf("PUT = %s", response.Status)
			}
			wantObject(t, on.Bucket, "org/uploads/context", snapshot.Range{}, content)
		}
	})
}
