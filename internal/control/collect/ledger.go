package collect

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sort"
	"strings"
)

// pagesAtOnce are read or written together.
const pagesAtOnce = 16

// ledger is an owner's entries in the order of their keys, cut into pages that are objects in S3.
// New keys sort by time, so the pages of what is old and unchanged are neither read nor written.
//
// It may be larger than memory. So it is read only in order, with next, and a change at any
// other place is only noted, with add, until settle makes many of them in one sweep.
type ledger struct {
	objects Objects
	owner   string
	limits  Limits

	// pages is never empty, and the First of its first is "".
	pages         []*page
	changes       map[string]*entry
	changesWeight int
	// written says that it has stored a page.
	written bool
}

func (s *step) newLedger(pages []*page) *ledger {
	if len(pages) == 0 {
		pages = []*page{{Due: never}}
	}
	return &ledger{objects: s.objects, owner: s.owner, limits: s.Limits, pages: pages, changes: map[string]*entry{}}
}

// add notes a change, which makes the entry if there is none.
func (l *ledger) add(change entry) {
	noted := l.changes[change.Key]
	if noted == nil {
		noted = &entry{Key: change.Key}
		l.changes[change.Key] = noted
		l.changesWeight++
	}
	noted.apply(&change)
	l.changesWeight += len(change.Names)
}

// rename makes names the Names of an entry that next returned, and moves the counts to match.
func (l *ledger) rename(e *entry, names []string) {
	for _, name := range e.Names {
		if _, kept := slices.BinarySearch(names, name); !kept {
			l.add(entry{Key: name, Count: -1})
		}
	}
	for _, name := range names {
		if _, had := slices.BinarySearch(e.Names, name); !had {
			l.add(entry{Key: name, Count: 1})
		}
	}
	e.Names = names
}

func (l *ledger) pageOf(key string) int {
	return sort.Search(len(l.pages), func(i int) bool { return l.pages[i].First > key }) - 1
}

// next returns a batch of the entries under prefix that want accepts, from the key from on, and passes over the
// pages that have nothing due by then. rest is where to go on, or "". The caller may change the entries until its next call on l.
func (l *ledger) next(ctx context.Context, prefix, from string, due int64, want func(*entry) bool) (found []*entry, rest string, _ error) {
	from = max(from, prefix)
	following := func(at int) string {
		if at+1 < len(l.pages) && strings.HasPrefix(l.pages[at+1].First, prefix) {
			return l.pages[at+1].First
		}
		return ""
	}
	at := l.pageOf(from)
	for ; l.pages[at].Due > due; at++ {
		if following(at) == "" {
			return nil, "", nil
		}
	}
	p := l.pages[at]
	if err := p.load(ctx, l.objects); err != nil {
		return nil, "", err
	}
	first := sort.Search(len(p.entries), func(i int) bool { return p.entries[i].Key >= from })
	for _, e := range p.entries[first:] {
		switch {
		case !strings.HasPrefix(e.Key, prefix):
			return found, "", nil
		case len(found) == l.limits.Batch:
			return found, e.Key, nil
		case !e.gone && want(e):
			found, p.changed = append(found, e), true
		}
	}
	return found, following(at), nil
}

// relieve keeps the ledger within its memory.
func (l *ledger) relieve(ctx context.Context) error {
	if l.changesWeight > l.limits.Memory {
		return l.settle(ctx)
	}
	return l.evict(ctx)
}

// settle makes the changes that were noted, and brings each page's summary up to date.
func (l *ledger) settle(ctx context.Context) error {
	changes := slices.SortedFunc(maps.Values(l.changes), func(a, b *entry) int { return strings.Compare(a.Key, b.Key) })
	l.changes, l.changesWeight = map[string]*entry{}, 0
	for len(changes) > 0 {
		var pages []*page
		shares := map[*page][]*entry{}
		for len(changes) > 0 && len(pages) < pagesAtOnce {
			at, count := l.pageOf(changes[0].Key), len(changes)
			if at+1 < len(l.pages) {
				count = sort.Search(len(changes), func(i int) bool { return changes[i].Key >= l.pages[at+1].First })
			}
			pages, shares[l.pages[at]], changes = append(pages, l.pages[at]), changes[:count], changes[count:]
		}
		if _, err := readAll(ctx, pages, func(ctx context.Context, p *page) (none struct{}, _ error) {
			if err := p.load(ctx, l.objects); err != nil {
				return none, err
			}
			return none, p.merge(shares[p])
		}); err != nil {
			return err
		}
		if err := l.evict(ctx); err != nil {
			return err
		}
	}
	l.recut()
	return nil
}

// evict empties the memory if the pages there take too much of it.
func (l *ledger) evict(ctx context.Context) error {
	held := 0
	for _, p := range l.pages {
		if p.entries != nil {
			held += p.Weight
		}
	}
	if held <= l.limits.Memory {
		return nil
	}
	if _, err := l.write(ctx); err != nil {
		return err
	}
	for _, p := range l.pages {
		p.entries = nil
	}
	return nil
}

// write stores the pages that have changed under new names. They count only once a committed pass lists them.
func (l *ledger) write(ctx context.Context) ([]*page, error) {
	l.recut()
	unwritten := slices.DeleteFunc(slices.Clone(l.pages), func(p *page) bool { return p.Name != "" || p.Weight == 0 })
	for group := range slices.Chunk(unwritten, pagesAtOnce) {
		l.written = true
		if _, err := readAll(ctx, group, func(ctx context.Context, p *page) (none struct{}, err error) {
			p.Name, err = writePart(ctx, l.objects, l.owner, p.entries)
			return none, err
		}); err != nil {
			return nil, fmt.Errorf("store the ledger: %w", err)
		}
	}
	return l.pages, nil
}

// recut joins each run of changed pages, and cuts it again into pages of a good size.
func (l *ledger) recut() {
	var pages []*page
	for rest := l.pages; len(rest) > 0; {
		run := slices.IndexFunc(rest, func(p *page) bool { return !p.changed })
		switch run {
		case 0:
			pages, rest = append(pages, rest[0]), rest[1:]
			continue
		case -1:
			run = len(rest)
		}
		pages, rest = append(pages, cutPages(rest[:run], l.owner, l.limits.Page)...), rest[run:]
	}
	if len(pages) == 0 {
		pages = []*page{{Due: never}}
	}
	l.pages, pages[0].First = pages, ""
}

func (l *ledger) weight() (sum int) {
	for _, p := range l.pages {
		sum += p.Weight
	}
	return sum
}

// bytes is the size of the objects that are in use.
func (l *ledger) bytes() (sum int64) {
	for _, p := range l.pages {
		sum += p.Bytes
	}
	return sum
}
