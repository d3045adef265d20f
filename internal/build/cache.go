package build

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"sandbar/internal/build/fstree"
	"sandbar/internal/sandbox"
	"sandbar/internal/snapshot/cache"
	"sandbar/internal/store"
)

// cacheFormat is part of every key. Raise it when equal inputs should give another result.
const cacheFormat = 1

func cacheKey(inputs ...any) string {
	hash := sha256.New()
	_ = json.NewEncoder(hash).Encode(append(inputs, cacheFormat)) // plain values cannot fail to encode
	return hex.EncodeToString(hash.Sum(nil))
}

// recall returns the work cached under key, or nil. It stays pinned for longer than any build runs.
func (j *job) recall(ctx context.Context, key string) (work *store.CachedWork, err error) {
	err = j.Table.Update(ctx, func(tx *store.Tx) (err error) {
		// Many builds may share one layer, so they do not all write to it.
		work, err = store.BuildCache.Find(ctx, tx, store.BuildCacheKey(j.Org, key))
		if work != nil && tx.Now.Sub(work.UsedAt) > store.BuildRetention/7 {
			work.UsedAt = tx.Now
			store.BuildCache.Put(tx, work)
		}
		return err
	})
	return work, err
}

// remember caches work under key, which pins it.
func (j *job) remember(ctx context.Context, key, ref string, size int64) (*store.CachedWork, error) {
	work := &store.CachedWork{Org: j.Org, Key: key, Ref: ref, Bytes: size}
	return work, j.Table.Update(ctx, func(tx *store.Tx) error {
		replaced, err := store.BuildCache.Find(ctx, tx, store.BuildCacheKey(j.Org, key))
		if replaced != nil && replaced.Ref != ref {
			// Another build may be using it, so it stays under a key that none asks for. It is
			// backdated so as to expire once every such build has ended, and not to use up the quota for a week.
			replaced.UsedAt = tx.Now.Add(sandbox.MaxBuildTimeout + time.Hour - store.BuildRetention)
			replaced.Key = cacheKey("replaced", replaced.Ref)
			store.BuildCache.Overwrite(tx, replaced)
		}
		work.UsedAt = tx.Now
		store.BuildCache.Put(tx, work)
		return err
	})
}

// recallLayer is recall for a layer, which must also be whole in S3.
func (j *job) recallLayer(ctx context.Context, key string) (*store.CachedWork, error) {
	work, err := j.recall(ctx, key)
	if err != nil || work == nil {
		return nil, err
	}
	if whole, err := j.Objects.ClaimBlob(ctx, work.Ref); !whole {
		return nil, err
	}
	return work, nil
}

// openLayer opens a saved layer, which stays in the host's cache until closeLayer.
func (j *job) openLayer(ctx context.Context, ref string) (_ io.ReaderAt, closeLayer func(), _ error) {
	blob, err := j.Cache.Whole(ctx, cache.Blob(ref))
	if err != nil {
		return nil, nil, err
	}
	file, err := os.Open(blob.Path)
	if err != nil {
		blob.Release()
		return nil, nil, err
	}
	return file, func() {
		_ = file.Close()
		blob.Release()
	}, nil
}

// withLayer reads a saved layer, whose content lasts for the length of use.
func (j *job) withLayer(ctx context.Context, ref string, use func(*fstree.Node) error) error {
	file, closeLayer, err := j.openLayer(ctx, ref)
	if err != nil {
		return err
	}
	defer closeLayer()
	tree, err := fstree.ReadEROFS(file)
	if err != nil {
		return err
	}
	return use(tree)
}

// saveLayer puts a tree in S3, in this host's cache and in the build cache.
func (j *job) saveLayer(ctx context.Context, key string, tree *fstree.Node) (*store.CachedWork, error) {
	// The writer keeps a copy of the content until it is done.
	if err := j.checkDisk(2 * tree.ContentBytes()); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(j.dir, "layer-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, "erofs")
	if err := tree.WriteEROFS(file); err != nil {
		return nil, err
	}
	info, err := os.Stat(file)
	if err != nil {
		return nil, err
	}
	ref, err := j.Cache.SaveBlob(ctx, j.Org, file)
	if err != nil {
		return nil, fmt.Errorf("save a layer: %w", err)
	}
	return j.remember(ctx, key, ref, info.Size())
}
