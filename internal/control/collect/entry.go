package collect

import (
	"math"
	"strings"
	"time"

	"sandbar/internal/snapshot"
	"sandbar/internal/store"
)

const (
	// recordPrefix begins the key of a record's entry. An object's key is its name.
	recordPrefix = "#"
	// Two things are counted like objects, and have names like theirs: an image in
	// one shape, which boot snapshots are of, and a built-in release's image.
	kindVariant snapshot.Kind = "variants"
	kindImage   snapshot.Kind = "images"

	atOnce int64 = 0
	never  int64 = math.MaxInt64
)

// entry is what a ledger knows of a record or an object. A change to one has the same form.
type entry struct {
	Key string
	// Count is how many records, pinned manifests and blobs name the object.
	Count int
	// At is when the object was last written, claimed or dropped, or was last named by a manifest
	// that is spared for such a reason. For a record it is when that expires, or 0. It is in Unix nanoseconds.
	At int64
	// Stale says that the record, the blob or the variant's boot snapshots must be read again.
	Stale bool
	// Names are a record's pins or a blob's packs. Each has 1 in its Count for that.
	Names []string

	// Listed says that Size is known. StartSize is that of a manifest's start list, if a listing has found that it HasStart.
	Listed, HasStart bool
	Size, StartSize  int64

	// Counted says that what a manifest or a blob names has 1 in its Count for that.
	Counted bool
	// Spread is the At that an unpinned manifest has passed on to what it names.
	Spread int64

	gone bool
}

// recordEntry puts the shard last, so that the records of a kind sort by their ids, and so by age.
func recordEntry(key store.Key) string {
	return recordPrefix + key.Kind() + "\n" + key.Sort + "\n" + key.Partition
}

func (e *entry) recordKey() store.Key {
	_, rest, _ := strings.Cut(e.Key, "\n")
	sort, partition, _ := strings.Cut(rest, "\n")
	return store.Key{Partition: partition, Sort: sort}
}

func (e *entry) apply(change *entry) {
	e.Count, e.At, e.Stale = e.Count+change.Count, max(e.At, change.At), e.Stale || change.Stale
	e.Names, e.StartSize = append(e.Names, change.Names...), max(e.StartSize, change.StartSize)
	e.HasStart = e.HasStart || change.HasStart
	if change.Listed {
		e.Listed, e.Size = true, change.Size
	}
}

func (e *entry) weight() int { return 1 + len(e.Names) }

// spared says whether an object must stay.
func (e *entry) spared(cutoff time.Time) bool { return e.Count > 0 || e.At > cutoff.UnixNano() }

// due is when a pass may next have something to do about the entry. Pages with nothing due are not read.
func (e *entry) due(owner string) int64 {
	of, kind := snapshot.KindOf(e.Key)
	switch isRecord := strings.HasPrefix(e.Key, recordPrefix); {
	case e.Stale:
		return atOnce
	case isRecord && e.At > 0:
		return e.At
	case isRecord || of != owner:
		return never
	case e.Count == 0 || !e.Counted && (kind == snapshot.KindManifest || kind == snapshot.KindBlob):
		return atOnce
	}
	return never
}
