package fake

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"sandbar/internal/snapshot"
	"sandbar/internal/snapshot/buckettest"
)

// Bucket is S3, as hosts and the control plane use it. It holds whole snapshots, not blocks.
// Each also has a real manifest and a pack, so that the real collector can work on it.
type Bucket struct {
	*snapshot.Store
	objects *buckettest.Memory

	mu    sync.Mutex
	saved map[string]Snapshot
}

// NewBucket returns an empty one.
func NewBucket() *Bucket {
	objects := new(buckettest.Memory)
	return &Bucket{Store: snapshot.On(objects), objects: objects, saved: map[string]Snapshot{}}
}

// Put implements Objects.
func (b *Bucket) Put(ctx context.Context, owner string, saved Snapshot) (string, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now, count := time.Now(), uint64(len(b.saved))
	ref, pack := snapshot.NameAt(owner, snapshot.KindManifest, now, count), snapshot.NameAt(owner, snapshot.KindPack, now, count)
	b.saved[ref] = saved
	return ref, errors.Join(b.objects.Put(ctx, pack, []byte{0}), buckettest.PutManifest(ctx, b.objects, ref, []string{pack}, nil))
}

// Get implements Objects.
func (b *Bucket) Get(ctx context.Context, ref string) (Snapshot, error) {
	for _, name := range []string{ref, strings.Replace(ref, string(snapshot.KindManifest), string(snapshot.KindPack), 1)} {
		if _, err := b.Stat(ctx, name); err != nil {
			return Snapshot{}, err
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.saved[ref], nil
}

// Lose removes a snapshot that may still be needed.
func (b *Bucket) Lose(ref string) { _ = b.objects.Delete(context.Background(), []string{ref}) } // memory cannot fail

// Refs lists an owner's snapshots, oldest first.
func (b *Bucket) Refs(owner string) (refs []string) {
	listed, _ := snapshot.List(context.Background(), b.objects, owner+"/"+string(snapshot.KindManifest)+"/")
	for _, each := range listed {
		refs = append(refs, each.Name)
	}
	return refs
}

// DropMemory is as in snapshot.Store.
func (b *Bucket) DropMemory(ctx context.Context, ref string, _ int64) (_ snapshot.Saved, done bool, _ error) {
	whole, err := b.Get(ctx, ref)
	if err != nil {
		return snapshot.Saved{}, false, err
	}
	owner, _, _ := strings.Cut(ref, "/")
	disk, err := b.Put(ctx, owner, Snapshot{Disk: whole.Disk})
	return snapshot.Saved{Ref: disk, Size: whole.Disk.Bytes}, true, err
}
