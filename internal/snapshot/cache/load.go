package cache

import (
	"context"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"sandbar/internal/snapshot"
	"sandbar/internal/syncutil"
)

// Want is a file that a VM needs.
type Want struct {
	File
	// OnDemand says that a partial entry will do.
	OnDemand bool
}

// Load returns an entry for each want, in order. A file comes whole if it is here
// already, or small. startsFrom is optional: the snapshot whose start list says
// which blocks of a new partial entry to fetch before Load returns.
func (c *Cache) Load(ctx context.Context, startsFrom string, wants ...Want) ([]*Entry, error) {
	group, ctx := errgroup.WithContext(ctx)
	l := &loading{Cache: c, indexes: map[string]*onceIndex{}, startList: sync.OnceValue(func() snapshot.StartList {
		return c.startList(context.WithoutCancel(ctx), startsFrom)
	})}
	for _, want := range wants {
		l.indexes[want.Ref] = new(onceIndex)
	}
	entries := make([]*Entry, len(wants))
	for i, want := range wants {
		group.Go(func() (err error) {
			entries[i], err = l.load(ctx, want)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		for _, entry := range entries {
			if entry != nil {
				entry.Release()
			}
		}
		return nil, err
	}
	return entries, nil
}

// loading is one call of Load. It reads each thing from S3 once, if at all.
type loading struct {
	*Cache
	indexes   map[string]*onceIndex
	startList func() snapshot.StartList
}

type onceIndex struct {
	mu    sync.Mutex
	index *snapshot.Index
}

func (l *loading) load(ctx context.Context, want Want) (*Entry, error) {
	if err := want.check(); err != nil {
		return nil, err
	}
	// What is here must stay until the choice has been made.
	defer l.Hold(want.File)()
	partial, err := l.choosesPartial(ctx, want)
	if err != nil {
		return nil, err
	}
	k := key{want.File, partial}
	release, err := l.acquire(ctx, k, func(ctx context.Context) error {
		index, err := l.index(ctx, want.File)
		if err != nil {
			return err
		}
		if partial {
			return l.begin(ctx, k, index)
		}
		return l.download(ctx, k, index)
	})
	if err != nil {
		return nil, err
	}
	if !partial {
		return &Entry{File: want.File, Path: l.dataPath(k), Release: release}, nil
	}
	l.countStart(k)
	return l.partialEntry(k, release)
}

func (l *loading) choosesPartial(ctx context.Context, want Want) (bool, error) {
	if !want.OnDemand || l.Has(want.File) {
		return false, nil
	}
	l.mu.Lock()
	s := l.slots[key{want.File, true}]
	begun, damaged := l.present(s), s.damaged
	l.unlock()
	if begun || damaged {
		// A whole download finds damage before a guest depends on the file, and whoever asked may mend it.
		return !damaged, nil
	}
	go l.startList() // beside the index, not after it
	index, err := l.index(ctx, want.File)
	return err == nil && index.StoredBytes(want.Part) > l.policy.wholeUpTo[want.Part], err
}

// index returns that of a manifest which has this file.
func (l *loading) index(ctx context.Context, file File) (_ *snapshot.Index, err error) {
	once := l.indexes[file.Ref]
	once.mu.Lock()
	defer once.mu.Unlock()
	if once.index == nil {
		once.index, err = syncutil.Shared(ctx, &l.indexing, file.Ref, func(ctx context.Context) (*snapshot.Index, error) {
			return l.store.Index(ctx, file.Ref)
		})
	}
	if err == nil && once.index.File(file.Part) == nil {
		err = fmt.Errorf("%s has no %s: %w", file.Ref, file.Part, snapshot.ErrInvalid)
	}
	return once.index, err
}

// begin makes a partial entry, with the blocks that the start is likely to touch.
func (l *loading) begin(ctx context.Context, k key, index *snapshot.Index) error {
	if err := l.publish(k, index, nil); err != nil {
		return err
	}
	entry, err := l.partialEntry(k, nil)
	if err == nil {
		entry.Reader.Prefetch(ctx, l.startList()[snapshot.StartKey(k.Ref, k.Part)])
	}
	return err
}
