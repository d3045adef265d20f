package snapshot

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"

	"sandbar/internal/syncutil"
)

// pagesInMemory take 12 MiB, and list 16 GiB of data. The others are read again from the manifest's copy.
const pagesInMemory = 256

// blockList finds the blocks of one file, fetching the manifest's pages as they are needed.
type blockList struct {
	store *Store
	index *Index
	file  *File
	// copyPath is the sparse copy of the manifest on this machine.
	copyPath string

	pages   *lru.Cache[int, []block]
	loading singleflight.Group
}

func (s *Store) newBlockList(index *Index, part Part, copyPath string) (*blockList, error) {
	file := index.File(part)
	if file == nil {
		return nil, fmt.Errorf("%s has no %s: %w", index.header.Ref, part, ErrInvalid)
	}
	pages, err := lru.New[int, []block](pagesInMemory)
	return &blockList{store: s, index: index, file: file, copyPath: copyPath, pages: pages}, err
}

// find returns the page that would list a block, and its place there. A block that is not listed is all zeros.
func (l *blockList) find(ctx context.Context, index uint32) (page []block, at int, listed bool, _ error) {
	number := l.index.pageOf(l.file.Part, index)
	if number < 0 {
		return nil, 0, false, nil
	}
	page, err := l.page(ctx, number)
	at, listed = slices.BinarySearchFunc(page, index, func(b block, index uint32) int { return cmp.Compare(b.index, index) })
	return page, at, listed, err
}

func (l *blockList) page(ctx context.Context, number int) ([]block, error) {
	if page, known := l.pages.Get(number); known {
		return page, nil
	}
	return syncutil.Shared(ctx, &l.loading, strconv.Itoa(number), func(ctx context.Context) ([]block, error) {
		page, err := l.load(ctx, number)
		if err == nil {
			l.pages.Add(number, page)
		}
		return page, err
	})
}

func (l *blockList) load(ctx context.Context, number int) ([]block, error) {
	part, head := l.file.Part, l.index.head
	at := l.index.pageRange(part, number)
	records := make([]byte, at.Length)
	if at.Offset+at.Length <= int64(len(head)) {
		return l.index.parsePage(part, number, head[at.Offset:][:at.Length])
	}
	if readLocal(l.copyPath, records, at.Offset) {
		if page, err := l.index.parsePage(part, number, records); err == nil {
			return page, nil
		}
	}
	ctx, cancel := context.WithTimeout(ctx, demandTimeout)
	defer cancel()
	records, err := l.store.readRange(ctx, l.index.header.Ref, at)
	if err != nil {
		return nil, err
	}
	page, err := l.index.parsePage(part, number, records)
	if err == nil {
		keepLocal(l.copyPath, records, at.Offset)
	}
	return page, err
}

// all returns every block of the file.
func (l *blockList) all(ctx context.Context) ([]block, error) {
	pages := make([][]block, l.index.pages(l.file.Part))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(smallReads)
	for number := range pages {
		group.Go(func() (err error) {
			pages[number], err = l.page(ctx, number)
			return err
		})
	}
	err := group.Wait()
	return slices.Concat(pages...), err
}

// readLocal says whether it filled into. It opens the file each time, so that one which was removed takes no space.
func readLocal(path string, into []byte, offset int64) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	_, err = file.ReadAt(into, offset)
	return err == nil
}

// keepLocal may fail in silence, as on a full disk: what it leaves fails its hash, and is fetched again.
func keepLocal(path string, data []byte, offset int64) {
	if file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600); err == nil {
		_, _ = file.WriteAt(data, offset)
		_ = file.Close()
	}
}
