package collect

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"

	"sandbar/internal/snapshot"
)

// page is the entries from First up to the next page's First. Its exported fields are a summary, which the pass holds.
type page struct {
	First string
	// Name is that of its object, or "" if it has not been stored as it is now.
	Name   string
	Weight int
	// Bytes is the size of the objects that have a count.
	Bytes int64
	// Due is the earliest of its entries'.
	Due int64

	entries []*entry // nil unless they are in memory
	// changed says that the summary is outdated.
	changed bool
}

func (p *page) load(ctx context.Context, from Objects) error {
	if p.entries != nil || p.Name == "" {
		return nil
	}
	return readPart(ctx, from, p.Name, &p.entries)
}

// merge makes changes, which are in order.
func (p *page) merge(changes []*entry) error {
	rest := slices.DeleteFunc(p.entries, func(e *entry) bool { return e.gone })
	merged := make([]*entry, 0, len(rest)+len(changes))
	for _, change := range changes {
		for len(rest) > 0 && rest[0].Key < change.Key {
			merged, rest = append(merged, rest[0]), rest[1:]
		}
		e := change
		if len(rest) > 0 && rest[0].Key == change.Key {
			e, rest = rest[0], rest[1:]
			e.apply(change)
		} else {
			p.Weight += e.weight()
		}
		if merged = append(merged, e); e.Count < 0 {
			return fmt.Errorf("%w: %s is counted %d times", errStartOver, e.Key, e.Count)
		}
	}
	merged = append(merged, rest...)
	p.entries, p.changed = merged, true
	return nil
}

// cutPages returns the entries of neighbouring pages as the fewest of about equal weight that stay near the limit.
func cutPages(run []*page, owner string, limit int) (pages []*page) {
	var entries []*entry
	weight := 0
	for _, p := range run {
		for _, e := range p.entries {
			if !e.gone {
				entries, weight = append(entries, e), weight+e.weight()
			}
		}
	}
	share := weight/(weight/limit+1) + 1
	for _, e := range entries {
		if len(pages) == 0 {
			pages = append(pages, &page{First: run[0].First, Due: never})
		} else if pages[len(pages)-1].Weight >= share {
			pages = append(pages, &page{First: e.Key, Due: never})
		}
		p := pages[len(pages)-1]
		p.entries, p.Weight, p.Due = append(p.entries, e), p.Weight+e.weight(), min(p.Due, e.due(owner))
		if e.Count > 0 {
			p.Bytes += e.Size + e.StartSize
		}
	}
	return pages
}

// compressors are reused, since each takes a megabyte.
var compressors = sync.Pool{New: func() any {
	compressor, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // the level is valid
	return compressor
}}

// writePart stores a value as a new object of owner's ledger, and returns its name.
func writePart(ctx context.Context, to Objects, owner string, value any) (string, error) {
	var data bytes.Buffer
	compressor, _ := compressors.Get().(*gzip.Writer)
	compressor.Reset(&data)
	err := errors.Join(gob.NewEncoder(compressor).Encode(value), compressor.Close())
	if compressors.Put(compressor); err != nil {
		return "", err
	}
	return to.PutLedger(ctx, owner, data.Bytes())
}

// readPart's error wraps errStartOver if the object is missing or damaged.
func readPart(ctx context.Context, from Objects, name string, into any) error {
	data, err := from.ReadLedger(ctx, name)
	if err != nil && !errors.Is(err, snapshot.ErrMissing) {
		return err
	}
	var plain *gzip.Reader
	if err == nil {
		plain, err = gzip.NewReader(bytes.NewReader(data))
	}
	if err == nil {
		data, err = io.ReadAll(plain) // to the end, where the checksum is
	}
	if err == nil {
		err = gob.NewDecoder(bytes.NewReader(data)).Decode(into)
	}
	if err != nil {
		return fmt.Errorf("%w: cannot read %s: %w", errStartOver, name, err)
	}
	return nil
}
