//go:build linux

package embedded

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"sandbar/internal/durable"
	"sandbar/internal/snapshot"
)

// tableReserve is the free space that objects leave. Without it a disk that snapshots
// have filled would also refuse the writes to the table that delete them.
const tableReserve = 64 << 20

// bucket is a snapshot.Bucket that keeps each object in a file of the same name.
type bucket struct {
	dir        string
	apiURL     string
	signingKey []byte
}

func (b *bucket) path(name string) (string, error) {
	if !fs.ValidPath(name) {
		return "", fmt.Errorf("%q cannot name an object: %w", name, snapshot.ErrInvalid)
	}
	return filepath.Join(b.dir, objectsDir, name), nil
}

func asMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return snapshot.ErrMissing
	}
	return err
}

func (b *bucket) Get(ctx context.Context, name string, part snapshot.Range) (io.ReadCloser, int64, error) {
	path, err := b.path(name)
	if err = errors.Join(err, ctx.Err()); err != nil {
		return nil, 0, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, 0, asMissing(err)
	}
	info, err := file.Stat()
	if err != nil {
		return nil, 0, errors.Join(err, file.Close())
	}
	if part == (snapshot.Range{}) {
		return file, info.Size(), nil
	}
	size := min(part.Length, max(0, info.Size()-part.Offset))
	return struct {
		io.Reader
		io.Closer
	}{io.NewSectionReader(file, part.Offset, size), file}, size, nil
}

func (b *bucket) Stat(_ context.Context, name string) (snapshot.Object, error) {
	path, err := b.path(name)
	if err != nil {
		return snapshot.Object{}, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return snapshot.Object{}, asMissing(err)
	}
	return snapshot.Object{Name: name, Size: info.Size(), Modified: info.ModTime()}, nil
}

func (b *bucket) Put(ctx context.Context, name string, data []byte) error {
	return b.write(ctx, name, bytes.NewReader(data), int64(len(data)), os.Rename)
}

func (b *bucket) PutNew(ctx context.Context, name string, data []byte) error {
	return b.write(ctx, name, bytes.NewReader(data), int64(len(data)), func(from, to string) error {
		if err := os.Link(from, to); !errors.Is(err, fs.ErrExist) {
			return err
		}
		return snapshot.ErrExists
	})
}

// write fills and syncs a temporary file, and then has place give it the object's path.
func (b *bucket) write(ctx context.Context, name string, body io.Reader, size int64, place func(from, to string) error) error {
	path, err := b.path(name)
	if err = errors.Join(err, ctx.Err()); err != nil {
		return err
	}
	// Collection has to write its ledger, and an empty object, before it can free any space.
	reserve := int64(tableReserve)
	if _, kind := snapshot.KindOf(name); kind == snapshot.KindLedger {
		reserve /= 4
	}
	if free, err := b.freeBytes(); err != nil {
		return err
	} else if size > 0 && free-size < reserve {
		return fmt.Errorf("only %d MiB are free: %w", free>>20, unix.ENOSPC)
	}
	file, err := os.CreateTemp(filepath.Join(b.dir, incomingDir), "")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if _, err = io.CopyN(file, body, size); err == nil {
		err = file.Sync()
	}
	kindDir := filepath.Dir(path)
	if err := errors.Join(err, file.Close(), os.MkdirAll(kindDir, 0o700)); err != nil {
		return err
	}
	// Each folder may be new, and whoever made it or the object may not have synced it yet.
	err = place(file.Name(), path)
	if err := durable.SyncDirs(kindDir, filepath.Dir(kindDir), filepath.Join(b.dir, objectsDir)); err != nil {
		return err
	}
	return err
}

func (b *bucket) freeBytes() (int64, error) {
	var space unix.Statfs_t
	if err := unix.Statfs(b.dir, &space); err != nil {
		return 0, fmt.Errorf("measure the free space in %s: %w", b.dir, err)
	}
	return int64(space.Bavail) * space.Bsize, nil
}

func (b *bucket) Walk(ctx context.Context, prefix, after string, visit func(snapshot.Object) bool) error {
	_, err := b.walk(ctx, prefix, after, visit)
	return err
}

func (b *bucket) walk(ctx context.Context, prefix, after string, visit func(snapshot.Object) bool) (more bool, _ error) {
	names, err := b.namesIn(prefix, after)
	if err != nil {
		return false, err
	}
	more = true
	for i := 0; i < len(names) && more && err == nil; i++ {
		if strings.HasSuffix(names[i], "/") {
			more, err = b.walk(ctx, names[i], after, visit)
		} else if object, statErr := b.Stat(ctx, names[i]); statErr == nil {
			more, err = visit(object), ctx.Err()
		} else if !errors.Is(statErr, snapshot.ErrMissing) {
			err = statErr
		}
	}
	return more, err
}

// namesIn returns, in order, what a walk must look at in the folder of prefix. A folder's name ends in a slash.
func (b *bucket) namesIn(prefix, after string) (names []string, _ error) {
	folder := prefix[:strings.LastIndex(prefix, "/")+1]
	path, err := b.path(strings.TrimSuffix(folder, "/"))
	if err != nil {
		return nil, err
	}
	dir, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer dir.Close()
	for {
		entries, err := dir.ReadDir(1024) // in parts, since most of a large folder is usually not wanted
		if errors.Is(err, io.EOF) {
			slices.Sort(names)
			return names, nil
		} else if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			name := folder + entry.Name()
			if entry.IsDir() {
				name += "/"
			}
			if strings.HasPrefix(name, prefix) && (name > after || entry.IsDir() && strings.HasPrefix(after, name)) {
				names = append(names, name)
			}
		}
	}
}

func (b *bucket) Delete(ctx context.Context, names []string) error {
	unlock, err := b.lockDeletes(ctx, asDeleter)
	if err != nil {
		return err
	}
	defer unlock()
	changed := map[string]bool{}
	for _, name := range names {
		path, err := b.path(name)
		if err != nil {
			return err
		}
		if err := os.Remove(path); err == nil {
			changed[filepath.Dir(path)] = true
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return durable.SyncDirs(slices.Collect(maps.Keys(changed))...)
}
