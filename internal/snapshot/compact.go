package snapshot

import (
	"cmp"
	"slices"
)

const (
	// thinPack is the use below which a pack costs a request, and its whole size
	// in storage, for little.
	thinPack = packSize / 4
	// maxThinPacks are fetched in one wave, and so are left alone.
	maxThinPacks = downloads
	// compactBudget bounds what compaction adds to one save's upload.
	compactBudget = 2 * packSize
)

// packsToLeave returns the indexes of the parent's packs that a save should stop
// naming, by storing their blocks again. Without that, a sandbox would gather
// ever more packs from which it needs ever less.
func packsToLeave(parent *Manifest, owner string) map[uint32]bool {
	if len(parent.Packs) <= maxThinPacks {
		return nil
	}
	used := make([]int64, len(parent.Packs))
	for at := range parent.places() {
		used[at.pack] += int64(at.length)
	}
	var thin []uint32
	for pack, ref := range parent.Packs {
		if packOwner, _, _ := split(ref); packOwner == owner && used[pack] < thinPack {
			thin = append(thin, uint32(pack))
		}
	}
	if len(thin) <= maxThinPacks {
		return nil
	}
	slices.SortFunc(thin, func(a, b uint32) int { return cmp.Compare(used[a], used[b]) })
	leave, budget := map[uint32]bool{}, int64(compactBudget)
	for _, pack := range thin {
		if budget -= used[pack]; budget < 0 {
			break
		}
		leave[pack] = true
	}
	return leave
}
