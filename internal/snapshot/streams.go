package snapshot

import (
	"slices"
	"sync"
)

const (
	// maxAheadBlocks keeps about eight packs on their way to a guest that reads in sequence.
	maxAheadBlocks = 512
	// maxStreams is how many sequences are told apart in one file.
	maxStreams = 32
)

// streams finds the sequences among a file's reads. A guest's large read reaches us
// as many small ones, at once and in any order, so a sequence is a region that fills up.
type streams struct {
	mu sync.Mutex
	// recent has the latest first.
	recent []*stream
}

// stream has read so many bytes of the blocks from start until next, and has asked for those until fetched.
type stream struct {
	start, next, fetched uint32
	bytes                int64
	// missed says that it has met a block that this machine lacked. Until then, fetching ahead would only check blocks twice.
	missed bool
}

// window is how far to fetch ahead: as far as it has read. So a sequence that ends has no more than doubled its bytes.
func (s *stream) window() uint32 {
	return uint32(min(s.bytes/BlockSize, int64(s.next-s.start), maxAheadBlocks))
}

func (s *stream) reaches(other *stream) bool {
	return other.start <= s.next+max(nearBlocks, s.window()/4) && s.start <= other.next && s.next <= other.next+maxAheadBlocks
}

// join returns the stream of a read, which takes in all those that it continues or connects.
func (s *streams) join(first, last uint32, bytes int) *stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	joined := &stream{start: first, next: last + 1, bytes: int64(bytes)}
	s.recent = slices.DeleteFunc(s.recent, func(each *stream) bool {
		if !each.reaches(joined) {
			return false
		}
		// Reads that are under way still point to each, so that is the one that lives on.
		each.start, each.next, each.fetched = min(each.start, joined.start), max(each.next, joined.next), max(each.fetched, joined.fetched)
		each.bytes, each.missed = each.bytes+joined.bytes, each.missed || joined.missed
		joined = each
		return true
	})
	s.recent = slices.Insert(s.recent[:min(len(s.recent), maxStreams-1)], 0, joined)
	return joined
}

// ahead returns the blocks to fetch before a stream comes to them.
func (s *streams) ahead(of *stream, missed bool) (indexes []uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	of.missed = of.missed || missed
	from, until := max(of.fetched, of.next), of.next+of.window()
	// Asking in large steps makes for few requests.
	if !of.missed || until < from+max(of.window()/4, batchBlocks) {
		return nil
	}
	// A read may have jumped ahead of others that are still to come.
	if of.fetched > of.start && from-of.fetched < maxAheadBlocks {
		from = of.fetched
	}
	for of.fetched = until; from < until; from++ {
		indexes = append(indexes, from)
	}
	return indexes
}
