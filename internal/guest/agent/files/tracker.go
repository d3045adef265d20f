//go:build linux

package files

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/bmatcuk/doublestar/v4"

	"sandbar/internal/guest"
)

const maxTrackedRoots = 64

var defaultExcludes = []string{
	".git", ".hg", ".svn", "node_modules", "__pycache__", ".venv", ".cache", ".npm",
	".mypy_cache", ".pytest_cache", ".ruff_cache", "*.pyc", "*.swp",
}

// Tracker records which files change.
type Tracker struct {
	// control orders the methods. Watchers deliver under mu alone.
	control  sync.Mutex
	spec     guest.TrackSpec
	watchers []*Watcher

	mu       sync.Mutex
	files    map[string]*change
	cursor   int64 // rises for the whole boot, so an old cursor stays meaningful
	since    time.Time
	lostUpTo change // the newest change that was dropped
}

type change struct {
	guest.ChangedFile
	cursor int64
}

// Start begins tracking, unless spec is in force already.
func (t *Tracker) Start(actor *Actor, spec guest.TrackSpec) (time.Time, error) {
	spec, err := normalize(actor, spec)
	if err != nil {
		return time.Time{}, err
	}
	t.control.Lock()
	defer t.control.Unlock()
	if reflect.DeepEqual(spec, t.spec) {
		return t.since, nil
	}
	var watchers []*Watcher
	for _, root := range spec.Roots {
		excluded := func(path string) bool { return matches(spec.Exclude, root, path) }
		watcher, err := actor.newWatcher(guest.WatchSpec{Path: root, Recursive: true}, func(event guest.FileEvent, isDir bool) {
			if event.Kind == guest.Overflow ||
				!isDir && !excluded(event.Path) && (len(spec.Include) == 0 || matches(spec.Include, root, event.Path)) {
				t.record(root, event)
			}
		}, excluded)
		if err != nil {
			closeAll(watchers)
			return time.Time{}, err
		}
		watchers = append(watchers, watcher)
	}
	t.reset(spec, watchers)
	for _, watcher := range watchers {
		go watcher.Run()
	}
	return t.since, nil
}

func normalize(actor *Actor, spec guest.TrackSpec) (guest.TrackSpec, error) {
	if len(spec.Roots) > maxTrackedRoots {
		return spec, fmt.Errorf("%w: %d roots, limit %d", guest.ErrInvalid, len(spec.Roots), maxTrackedRoots)
	}
	if len(spec.Roots) == 0 {
		spec.Roots = []string{""}
	}
	for i, root := range spec.Roots {
		spec.Roots[i] = actor.abs(root)
	}
	for _, glob := range slices.Concat(spec.Include, spec.Exclude) {
		if !doublestar.ValidatePattern(glob) {
			return spec, fmt.Errorf("%w: glob %q", guest.ErrInvalid, glob)
		}
	}
	if spec.DefaultExcludes {
		spec.Exclude = slices.Concat(spec.Exclude, defaultExcludes)
	}
	return spec, nil
}

func matches(globs []string, root, path string) bool {
	relative, _ := filepath.Rel(root, path)
	return slices.ContainsFunc(globs, func(glob string) bool {
		return doublestar.MatchUnvalidated(glob, relative) || doublestar.MatchUnvalidated(glob, path) ||
			doublestar.MatchUnvalidated(glob, filepath.Base(path))
	})
}

func closeAll(watchers []*Watcher) {
	for _, watcher := range watchers {
		watcher.Close()
	}
}

func (t *Tracker) reset(spec guest.TrackSpec, watchers []*Watcher) {
	closeAll(t.watchers)
	t.spec, t.watchers = spec, watchers
	t.mu.Lock()
	defer t.mu.Unlock()
	t.files, t.since, t.lostUpTo = map[string]*change{}, time.Now(), change{}
}

// Stop ends tracking.
func (t *Tracker) Stop() {
	t.control.Lock()
	defer t.control.Unlock()
	t.reset(guest.TrackSpec{}, nil)
}

func (t *Tracker) record(root string, event guest.FileEvent) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cursor++
	if event.Kind == guest.Overflow {
		t.lostUpTo.cursor, t.lostUpTo.ModifiedAt = t.cursor, time.Now()
		return
	}
	file := t.files[event.Path]
	if file == nil {
		if len(t.files) == guest.MaxEvents {
			t.dropOldest()
		}
		file = &change{ChangedFile: guest.ChangedFile{Path: event.Path, Root: root}}
		t.files[event.Path] = file
	}
	file.cursor, file.ModifiedAt = t.cursor, time.Now()
	if !slices.Contains(file.Kinds, event.Kind) {
		file.Kinds = append(file.Kinds, event.Kind)
	}
}

// dropOldest drops a tenth at a time, so that sorting is rare.
func (t *Tracker) dropOldest() {
	for _, file := range t.oldestFirst()[:guest.MaxEvents/10] {
		delete(t.files, file.Path)
		if file.cursor > t.lostUpTo.cursor {
			t.lostUpTo = *file
		}
	}
}

func (t *Tracker) oldestFirst() []*change {
	return slices.SortedFunc(maps.Values(t.files), func(a, b *change) int { return cmp.Compare(a.cursor, b.cursor) })
}

// Changes answers a query, including everything that happened before it.
func (t *Tracker) Changes(query guest.ChangesQuery) guest.Changes {
	t.control.Lock()
	defer t.control.Unlock()
	if len(t.watchers) == 0 {
		return guest.Changes{}
	}
	for _, watcher := range t.watchers {
		watcher.catchUp()
	}
	if query.Window > 0 {
		query.Since = time.Now().Add(-query.Window)
	}
	covers := func(c *change) bool { return c.cursor > query.Cursor && !c.ModifiedAt.Before(query.Since) }

	t.mu.Lock()
	defer t.mu.Unlock()
	changes := guest.Changes{Enabled: true, ObservedSince: t.since, RetainedSince: t.since, Cursor: t.cursor}
	if t.lostUpTo.cursor > 0 {
		changes.RetainedSince, changes.Overflowed = t.lostUpTo.ModifiedAt, covers(&t.lostUpTo)
	}
	for _, file := range t.oldestFirst() {
		if covers(file) {
			changes.Files = append(changes.Files, file.ChangedFile)
		}
	}
	return changes
}
