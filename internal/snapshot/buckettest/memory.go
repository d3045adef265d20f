// Package buckettest has a bucket that needs no emulator, and a collector that needs no table.
package buckettest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"sandbar/internal/snapshot"
	"sandbar/internal/store/storetest"
)

// Memory is a snapshot.Bucket in a map. It never blocks, so it works under testing/synctest. Its zero value is empty.
type Memory struct {
	mu      sync.Mutex
	objects storetest.Sorted[object]
}

type object struct {
	data    []byte
	written int64 // in whole seconds, as on S3
}

func (o object) describe(name string) snapshot.Object {
	return snapshot.Object{Name: name, Size: int64(len(o.data)), Modified: time.Unix(o.written, 0)}
}

func (m *Memory) find(name string) (object, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if found, ok := m.objects.Get(name); ok {
		return found, nil
	}
	return object{}, snapshot.ErrMissing
}

// Get implements snapshot.Bucket.
func (m *Memory) Get(_ context.Context, name string, part snapshot.Range) (io.ReadCloser, int64, error) {
	found, err := m.find(name)
	if err != nil {
		return nil, 0, err
	}
	data := found.data
	if size := int64(len(data)); part != (snapshot.Range{}) {
		data = data[min(size, part.Offset):min(size, part.Offset+part.Length)]
	}
	return io.NopCloser(bytes.NewReader(data)), int64(len(data)), nil
}

// Stat implements snapshot.Bucket.
func (m *Memory) Stat(_ context.Context, name string) (snapshot.Object, error) {
	found, err := m.find(name)
	return found.describe(name), err
}

// Put implements snapshot.Bucket. It keeps data, which must not change afterwards.
func (m *Memory) Put(_ context.Context, name string, data []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.objects.Set(name, object{data, time.Now().Unix()})
	return nil
}

// PutNew implements snapshot.Bucket.
func (m *Memory) PutNew(_ context.Context, name string, data []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, exists := m.objects.Get(name); exists {
		return snapshot.ErrExists
	}
	m.objects.Set(name, object{data, time.Now().Unix()})
	return nil
}

// Walk implements snapshot.Bucket. Like S3, it takes a page at a time.
func (m *Memory) Walk(_ context.Context, prefix, after string, visit func(snapshot.Object) bool) error {
	const pageSize = 1000
	for after = max(after, prefix); ; {
		var page []snapshot.Object
		m.mu.Lock()
		for _, name := range m.objects.KeysAfter(after) {
			if len(page) == pageSize || !strings.HasPrefix(name, prefix) {
				break
			}
			found, _ := m.objects.Get(name)
			page = append(page, found.describe(name))
		}
		m.mu.Unlock()
		if slices.ContainsFunc(page, func(o snapshot.Object) bool { return !visit(o) }) || len(page) < pageSize {
			return nil
		}
		after = page[pageSize-1].Name
	}
}

// Delete implements snapshot.Bucket.
func (m *Memory) Delete(_ context.Context, names []string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, name := range names {
		m.objects.Delete(name)
	}
	return nil
}

// PutURL always fails.
func (*Memory) PutURL(context.Context, string, time.Duration) (string, error) {
	return "", errors.ErrUnsupported
}

// PutManifest stores a manifest that names these packs and blobs, and lists no block.
func PutManifest(ctx context.Context, in snapshot.Bucket, ref string, packs, blobs []string) error {
	part := snapshot.Disk
	if _, kind := snapshot.KindOf(ref); kind == snapshot.KindBlob {
		part = snapshot.Content
	}
	data, err := (&snapshot.Manifest{Ref: ref, Packs: packs, Blobs: blobs, Files: []snapshot.File{{Part: part}}}).Encode()
	if err != nil {
		return err
	}
	return in.Put(ctx, ref, data)
}
