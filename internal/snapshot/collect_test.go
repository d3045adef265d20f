package snapshot_test

import (
	"bytes"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"sandbar/internal/snapshot"
	"sandbar/internal/snapshot/buckettest"
	st "sandbar/internal/snapshot/snapshottest"
)

// everything is a cut-off that spares nothing for being new.
func everything() time.Time { return time.Now().Add(time.Hour) }

// cutOff separates what has been written from what will be.
func cutOff() time.Time {
	time.Sleep(1100 * time.Millisecond) // S3's times are whole seconds
	return time.Now()
}

func collect(t *testing.T, b *st.Bucket, owner string, olderThan time.Time, roots ...string) {
	t.Helper()
	st.Must(t, buckettest.Collect(t.Context(), b.Store, owner, roots, olderThan))
}

func TestWrittenSinceFindsAllThatASaveWritesAndNothingOlder(t *testing.T) {
	t.Parallel()
	b := st.NewBucket(t)
	save(t, b, st.NewGuest(1).Request(t, org, ""))
	since, want := cutOff(), b.Objects()
	req := st.NewGuest(2).Request(t, org, "")
	req.Touched = snapshot.StartList{"memory": {1}}
	_, _, err := b.Store.DropMemory(t.Context(), save(t, b, req).Ref, 1)
	st.Must(t, err)
	for _, stretch := range snapshot.WrittenSince(org, since) {
		st.Must(t, b.Store.Walk(t.Context(), stretch.Prefix, stretch.After, func(o snapshot.Object) bool {
			if _, known := want[o.Name]; known {
				t.Errorf("%s is older, or was listed twice", o.Name)
			}
			want[o.Name] = o.Size
			return true
		}))
	}
	if all := b.Objects(); !maps.Equal(all, want) {
		t.Errorf("the bucket has %v; found only %v", all, want)
	}
}

func TestNeedsReadsAHeaderOfAnyLengthAndRefusesADamagedOne(t *testing.T) {
	t.Parallel()
	bucket := new(buckettest.Memory)
	store, ref := snapshot.On(bucket), snapshot.NameAt(org, snapshot.KindManifest, time.Now(), 0)
	for _, count := range []int{1, 1000} {
		var packs []string
		for i := range count {
			packs = append(packs, snapshot.NameAt(org, snapshot.KindPack, time.Now(), uint64(i)))
		}
		blobs := []string{snapshot.BlobRef(snapshot.Builtin, strings.Repeat("a", 64))}
		st.Must(t, buckettest.PutManifest(t.Context(), bucket, ref, packs, blobs))
		if got, err := store.Needs(t.Context(), ref); err != nil || !slices.Equal(got, append(packs, blobs...)) {
			t.Errorf("of %d packs and a blob, Needs found %d: %v", count, len(got), err)
		}
	}
	data, err := store.ReadLedger(t.Context(), ref)
	st.Must(t, err)
	st.Must(t, bucket.Put(t.Context(), ref, bytes.Replace(data, []byte("packs/c"), []byte("packs/d"), 1)))
	if _, err := store.Needs(t.Context(), ref); !errors.Is(err, snapshot.ErrCorrupt) {
		t.Errorf("with one pack's name changed: %v", err)
	}
}

// An old, unused blob is put again just before each of a collection's requests
// in turn: list, sweep, list claims, delete, withdraw the sweep, delete packs.
func TestPutBlobAtEveryStepOfACollection(t *testing.T) {
	t.Parallel()
	content := []byte("layer")
	buckets := make([]*st.Bucket, 6)
	for i := range buckets {
		buckets[i] = st.NewBucket(t)
		putBlob(t, buckets[i], org, content)
	}
	olderThan, path := cutOff(), st.File(t, content)
	for step, b := range buckets {
		var (
			mu       sync.Mutex
			requests int
			ref      string
			err      error
		)
		put := make(chan struct{})
		looks := make(chan struct{}, 100) // the writer's, for sweeps
		b.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			mu.Lock()
			due := requests == step
			requests++
			mu.Unlock()
			if strings.Contains(r.URL.Query().Get("prefix"), "sweeps") {
				looks <- struct{}{}
			}
			if due {
				go func() {
					defer close(put)
					ref, err = b.Store.PutBlob(t.Context(), org, path)
				}()
				for range 2 { // A second look means that it waits for the collection.
					select {
					case <-looks:
					case <-put:
					}
				}
			}
			next.ServeHTTP(w, r)
		})
		collect(t, b, org, olderThan)
		<-put
		st.Must(t, err)
		checkBlob(t, b, ref, content)
	}
}
