package fake

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync/atomic"

	"sandbar/internal/snapshot"
	"sandbar/internal/snapshot/cache"
)

// Snapshot is the files of a saved VM. Memory is nil if only its disk was saved.
type Snapshot struct {
	Memory *File
	Disk   File
}

// Objects is where a Cache keeps snapshots, such as a Bucket.
type Objects interface {
	Put(ctx context.Context, owner string, saved Snapshot) (ref string, err error)
	// Get's error is a snapshot.DamageError if there is no such snapshot.
	Get(ctx context.Context, ref string) (Snapshot, error)
}

const cacheDir = "/cache"

// Cache is a host.Cache that keeps a snapshot only while it is in use. It has every blob.
type Cache struct {
	// Reserve is as in cache.Cache.
	Reserve func(bytes, diskBytes int64) (release func(), err error)

	disk      *Disk
	objects   Objects
	hook      Hook
	downloads atomic.Int64
}

func newCache(disk *Disk, objects Objects, hook Hook) *Cache {
	disk.removeAll(cacheDir)
	return &Cache{disk: disk, objects: objects, hook: hook}
}

// Hold implements host.Cache.
func (*Cache) Hold(cache.File) (release func()) { return func() {} }

// Recovered implements host.Cache.
func (*Cache) Recovered() {}

// NoteStart implements host.Cache.
func (*Cache) NoteStart(context.Context, string, snapshot.StartList) {}

// Partial implements host.Cache. A fake machine has no block server, so nothing asks for it.
func (*Cache) Partial(context.Context, cache.File) (*cache.Entry, error) {
	return nil, errors.ErrUnsupported
}

// Idle implements host.Cache.
func (*Cache) Idle() int64 { return 0 }

// Shed implements host.Cache.
func (*Cache) Shed(int64) {}

// Purge implements host.Cache.
func (*Cache) Purge(context.Context) error { return nil }

// Load implements host.Cache. The wants are blobs, and parts of one snapshot at most.
func (c *Cache) Load(ctx context.Context, _ string, wants ...cache.Want) (entries []*cache.Entry, err error) {
	var dir string
	if i := slices.IndexFunc(wants, func(want cache.Want) bool { return want.Part == snapshot.Disk }); i >= 0 {
		withMemory := slices.ContainsFunc(wants, func(want cache.Want) bool { return want.Part == snapshot.Memory })
		if dir, err = c.download(ctx, wants[i].Ref, withMemory); err != nil {
			return nil, err
		}
	}
	for _, want := range wants {
		entry := &cache.Entry{File: want.File, Path: want.Ref, Release: func() {}}
		if want.Part != snapshot.Content {
			entry.Path, entry.Release = dir+"/"+string(want.Part), func() { c.disk.removeAll(dir) }
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

// download returns a new directory with the snapshot's files.
func (c *Cache) download(ctx context.Context, ref string, withMemory bool) (dir string, _ error) {
	if err := c.hook(ctx, Call{"s3.Get", ref}); err != nil {
		return "", err
	}
	saved, err := c.objects.Get(ctx, ref)
	if err != nil {
		return "", err
	}
	withMemory = withMemory && saved.Memory != nil
	bytes := saved.Disk.Bytes
	if withMemory {
		bytes += saved.Memory.Bytes
	}
	release, err := c.Reserve(bytes, saved.Disk.Bytes)
	if err != nil {
		return "", err
	}
	defer release()
	dir = cacheDir + "/" + strconv.FormatInt(c.downloads.Add(1), 10)
	c.disk.mkdirAll(dir)
	if err = c.disk.Write(dir+"/disk", saved.Disk); err == nil && withMemory {
		err = c.disk.Write(dir+"/memory", *saved.Memory)
	}
	if err != nil {
		c.disk.removeAll(dir)
	}
	return dir, err
}

// SaveRunningDisk implements host.Cache.
func (c *Cache) SaveRunningDisk(ctx context.Context, disk cache.RunningDisk) (snapshot.Saved, error) {
	return c.Save(ctx, disk.SaveRequest)
}

// Save implements host.Cache.
func (c *Cache) Save(ctx context.Context, request snapshot.SaveRequest) (snapshot.Saved, error) {
	if err := c.hook(ctx, Call{Name: "s3.Save"}); err != nil {
		return snapshot.Saved{}, err
	}
	var saved Snapshot
	var diskErr, memoryErr error
	if saved.Disk, diskErr = c.disk.Read(request.Disk); request.Memory != "" {
		saved.Memory = &File{}
		*saved.Memory, memoryErr = c.disk.Read(request.Memory)
	}
	if err := errors.Join(diskErr, memoryErr); err != nil {
		return snapshot.Saved{}, errors.Join(snapshot.ErrInvalid, err)
	}
	ref, err := c.objects.Put(ctx, request.Owner, saved)
	if err == nil {
		err = c.hook(ctx, Call{Name: "s3.Save.reply"})
	}
	return snapshot.Saved{Ref: ref, Size: saved.Disk.Bytes}, err
}
