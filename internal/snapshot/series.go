package snapshot

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// The id of a manifest or a pack is 32 hex digits: 8 of a series, 1 of a lane, 8 of the time
// in seconds, and 15 random ones. So a listing can begin at a time, and find what a save left
// behind without going over all that is older. The ids of earlier releases are random, and in no series.
const (
	plainSeries = "c10cc10c"
	diskSeries  = "d15cc10c"
	// lanes lets S3 spread an owner's writes, which would otherwise all go to the end of one range of keys.
	lanes      = 4
	uniqueBits = 60
)

func inSeries(series string, lane uint64, at time.Time) string {
	return fmt.Sprintf("%s%x%08x", series, lane, max(0, at.Unix()))
}

func seriesID(series string, at time.Time, unique uint64) string {
	return fmt.Sprintf("%s%015x", inSeries(series, unique>>uniqueBits%lanes, at), unique%(1<<uniqueBits))
}

func newSeriesID(series string) string { return seriesID(series, time.Now(), rand.Uint64()) }

// NameAt returns the name that a manifest or a pack gets at that time, given the random part. Stand-ins for a host need it.
func NameAt(owner string, kind Kind, at time.Time, unique uint64) string {
	return join(owner, kind, seriesID(plainSeries, at, unique))
}

// InSeries says whether WrittenSince finds a manifest, which it does not if an earlier release wrote it.
func InSeries(manifest string) bool {
	_, _, id := split(manifest)
	return strings.HasPrefix(id, plainSeries)
}

// Stretch is the objects whose names begin with Prefix and sort after After.
type Stretch struct{ Prefix, After string }

// WrittenSince returns where to find the manifests, packs and start lists that this release
// has begun since then, and all claims, sweeps and uploads, which do not last.
func WrittenSince(owner string, since time.Time) []Stretch {
	stretches := []Stretch{{Prefix: join(owner, kindClaim, "")}, {Prefix: join(owner, kindSweep, "")}, {Prefix: join(owner, kindUpload, "")}}
	for _, each := range []struct {
		kind   Kind
		series string
	}{{KindManifest, plainSeries}, {kindStart, plainSeries}, {kindPack, plainSeries}, {kindPack, diskSeries}} {
		for lane := range uint64(lanes) {
			first := inSeries(each.series, lane, since)
			stretches = append(stretches, Stretch{join(owner, each.kind, first[:len(each.series)+1]), join(owner, each.kind, first)})
		}
	}
	return slices.Clip(stretches)
}
