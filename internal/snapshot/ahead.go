package snapshot

import (
	"context"
	"sync"

	"golang.org/x/sync/errgroup"
)

const (
	// smallReads at once: they spend nearly all their time waiting for the first byte.
	smallReads = 64
	// nearBlocks are fetched together when one of them is missed. That takes hardly longer than the one.
	nearBlocks = 8
)

// Prefetch brings these blocks to this machine, in parallel. It is only a head start,
// so what fails is left for ReadAt to find.
func (r *Reader) Prefetch(ctx context.Context, indexes []uint32) {
	_ = r.withList(ctx, func(list *blockList) error {
		r.fetch(ctx, list, r.claim(indexes))
		return nil
	})
}

// fetchSoon is Prefetch in the background. Once it returns, arrival knows of the blocks.
func (r *Reader) fetchSoon(list *blockList, indexes []uint32) {
	if claimed := r.claim(indexes); len(claimed) > 0 {
		go r.fetch(context.Background(), list, claimed)
	}
}

// claim returns the blocks that nobody else is fetching, each with a function that says that its fetch has ended.
func (r *Reader) claim(indexes []uint32) map[uint32]func() {
	if len(indexes) == 0 {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	claimed := map[uint32]func(){}
	for _, index := range indexes {
		if r.coming[index] != nil {
			continue
		}
		arrived := make(chan struct{})
		r.coming[index] = arrived
		claimed[index] = sync.OnceFunc(func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			delete(r.coming, index)
			close(arrived)
		})
	}
	return claimed
}

// arrival is nil unless the block is being fetched.
func (r *Reader) arrival(index uint32) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.coming[index]
}

func (r *Reader) fetch(ctx context.Context, list *blockList, claimed map[uint32]func()) {
	defer func() {
		for _, ended := range claimed {
			ended()
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, demandTimeout)
	defer cancel()
	var group errgroup.Group
	group.SetLimit(smallReads)
	for _, span := range spans(r.lacking(ctx, list, claimed)) {
		group.Go(func() error {
			return r.store.download(ctx, list.index.Packs()[span[0].pack], span, func(n *need, _, content []byte) error {
				for _, to := range n.targets {
					keepLocal(r.copies.Data, content, to.offset)
					claimed[uint32(to.offset/BlockSize)]()
				}
				return nil
			})
		})
	}
	_ = group.Wait() // whoever needs one of the blocks asks for it alone, and gets that error
}

// lacking returns the claimed blocks that must be downloaded, and ends the claims on the others.
func (r *Reader) lacking(ctx context.Context, list *blockList, claimed map[uint32]func()) map[hash]*need {
	byPage := map[int][]uint32{}
	for index := range claimed {
		page := list.index.pageOf(r.part, index)
		byPage[page] = append(byPage[page], index)
	}
	var (
		mu    sync.Mutex
		needs = map[hash]*need{}
		group errgroup.Group
	)
	group.SetLimit(smallReads)
	for _, indexes := range byPage {
		group.Go(func() error {
			spare, _ := spareBlocks.Get().(*[BlockSize]byte)
			defer spareBlocks.Put(spare)
			for _, index := range indexes {
				page, at, listed, err := list.find(ctx, index)
				if err != nil {
					return err
				}
				offset, length := list.file.extent(index)
				if !listed || r.readCopy(page[at], spare[:length]) {
					claimed[index]()
					continue
				}
				mu.Lock()
				addNeed(needs, page[at], target{offset: offset, length: length})
				mu.Unlock()
			}
			return nil
		})
	}
	_ = group.Wait() // as in fetch
	return needs
}

// neighbours returns the blocks to fetch when page[at] is missed: those up to last, which
// are asked for, and those nearby that lie in the same pack, which cost no further request.
func neighbours(page []block, at int, last uint32) (indexes []uint32) {
	missed := page[at]
	for _, b := range page[max(0, at-nearBlocks):] {
		near := b.index/nearBlocks == missed.index/nearBlocks
		if b.index > last && !near {
			break
		}
		if near && b.pack == missed.pack || missed.index <= b.index && b.index <= last {
			indexes = append(indexes, b.index)
		}
	}
	return indexes
}
