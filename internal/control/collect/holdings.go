package collect

import (
	"context"
	"errors"
	"slices"
	"strings"

	"sandbar/internal/sandbox"
	"sandbar/internal/snapshot"
	"sandbar/internal/store"
)

// holding is what one record keeps from collection. Its zero value is that of a record that is gone.
type holding struct {
	pins []string
	// unsure are those of the pins that an earlier release keeps in the record, but does not keep from its collector.
	unsure []string
	// watched says that an earlier release may add a pin without a note, so that every pass must read the record.
	watched bool
	// expires is when the record goes by itself, in Unix nanoseconds, or 0.
	expires int64
	// also are changes to other entries that follow from the record.
	also    []entry
	diskMiB int64
}

// namesFor returns the pins in order, and each once. A sandbox that never got an image pins empty refs.
func (h holding) namesFor(owner string) []string {
	names := slices.DeleteFunc(slices.Clone(h.pins), func(name string) bool {
		return !strings.HasPrefix(name, owner+"/") && !strings.HasPrefix(name, sandbox.BuiltinOrg+"/")
	})
	slices.Sort(names)
	return slices.Compact(names)
}

func (s *step) readHolding(ctx context.Context, key store.Key) (holding, error) {
	switch key.Kind() {
	case store.SandboxKey("").Kind():
		held, err := read(ctx, s, store.Sandboxes, key, s.ofSandbox)
		if err != nil {
			return held, err
		}
		return s.withoutCollected(ctx, held)
	case store.SnapshotKey("", "").Kind():
		return read(ctx, s, store.Snapshots, key, s.ofSnapshot)
	case store.ReleaseKey("", "", "").Kind():
		return read(ctx, s, store.Releases, key, s.ofRelease)
	case store.BootSnapshotKey("", "", sandbox.Shape{}, "").Kind():
		return read(ctx, s, store.BootSnapshots, key, s.ofBootSnapshot)
	case store.WarmPoolKey("").Kind():
		return read(ctx, s, store.WarmPools, key, s.ofPool)
	case store.BuildKey("").Kind():
		return read(ctx, s, store.Builds, key, s.ofBuild)
	case store.BuildCacheKey("", "").Kind():
		return read(ctx, s, store.BuildCache, key, s.ofCachedWork)
	}
	return holding{}, nil // a later release noted it
}

func read[T any](ctx context.Context, s *step, kind *store.Kind[T], key store.Key, hold func(*T) holding) (holding, error) {
	record, err := kind.Find(ctx, s.store, key)
	if record == nil {
		return holding{}, err
	}
	return hold(record), nil
}

// withoutCollected leaves out the unsure pins whose manifests are missing. They would stop all deleting for good.
func (s *step) withoutCollected(ctx context.Context, held holding) (holding, error) {
	for _, ref := range held.unsure {
		if _, err := s.objects.Stat(ctx, ref); errors.Is(err, snapshot.ErrMissing) {
			held.pins = slices.DeleteFunc(held.pins, func(pin string) bool { return pin == ref })
			held.watched = true // no note would say that it is restored, or is pinned in another way
		} else if err != nil {
			return held, err
		}
	}
	return held, nil
}

// unsurePins are those that a sandbox has only as its Origin, or as the state with memory before a background save.
func unsurePins(record *sandbox.Sandbox) []string {
	known := *record
	if known.Origin = ""; record.Saved != nil {
		saved := *record.Saved
		saved.Earlier, known.Saved = nil, &saved
	}
	sure := known.Pins()
	return slices.DeleteFunc(record.Pins(), func(pin string) bool { return slices.Contains(sure, pin) })
}

func (s *step) variant(image sandbox.Image, shape sandbox.Shape) string {
	return s.prefix(kindVariant) + sandbox.Variant(image.Digest, shape)
}

// builtinImage returns the name under which the use of a built-in release is counted, or "".
func builtinImage(image sandbox.Image) string {
	if image.Owner != sandbox.BuiltinOrg {
		return ""
	}
	return sandbox.BuiltinOrg + "/" + string(kindImage) + "/" + image.Digest
}

func (s *step) staleRelease(template, digest string) []entry {
	return []entry{{Key: recordEntry(store.ReleaseKey(s.owner, template, digest)), Stale: true}}
}

func (s *step) ofSandbox(record *sandbox.Sandbox) holding {
	if record.State == sandbox.Deleted {
		return holding{}
	}
	held := holding{
		pins:    append(record.Pins(), s.variant(record.Image, record.Shape), builtinImage(record.Image)),
		unsure:  unsurePins(record),
		watched: record.Host != "" || record.Head() != nil || record.Saved == nil,
		diskMiB: record.Holding()[sandbox.QuotaDisk],
	}
	// An earlier release can publish a template with no layer of its own, and leave no trace
	// of that. Unless it is known, its boot snapshots would go with this sandbox.
	if name := record.TemplateName(); record.Image.Owner == s.owner && name != "" && record.Image.Digest != "" {
		held.also = s.staleRelease(name, record.Image.Digest)
	}
	return held
}

func (*step) ofSnapshot(record *sandbox.Snapshot) holding {
	return holding{pins: append(record.Pins(), builtinImage(record.Image)), watched: record.State == sandbox.SnapshotCreating}
}

func (s *step) ofRelease(record *sandbox.Release) holding {
	usual := s.settings.DefaultShape()
	held := holding{pins: append(record.Image.Blobs(), s.variant(record.Image, record.Shape.Or(usual)))}
	if s.owner == sandbox.BuiltinOrg { // it also owns those that tenants ask for in the usual shape
		held.pins = append(held.pins, s.variant(record.Image, usual))
	}
	return held
}

func (s *step) ofBootSnapshot(record *sandbox.BootSnapshot) holding {
	return holding{pins: []string{record.Saved.Manifest}, also: []entry{{Key: s.prefix(kindVariant) + record.Variant(), Stale: true}}}
}

func (s *step) ofPool(record *sandbox.WarmPool) holding {
	return holding{pins: append(record.Image.Blobs(), s.variant(record.Image, record.Shape)), watched: true}
}

func (s *step) ofBuild(record *sandbox.Build) holding {
	held := holding{pins: record.Pins(), watched: !record.Ended()}
	if record.State == sandbox.BuildSucceeded {
		held.also = s.staleRelease(record.Template, record.Digest)
	}
	return held
}

func (*step) ofCachedWork(record *store.CachedWork) holding {
	return holding{pins: []string{record.Ref}, expires: store.BuildCache.Expires(record).UnixNano()}
}
