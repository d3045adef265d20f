package cache

import (
	"context"
	"log/slog"
	"time"

	"sandbar/internal/snapshot"
)

const (
	notedStarts = 1024
	// startListTimeout is short, because a start can do without the list.
	startListTimeout = 5 * time.Second
	// fewBlocks more are not worth a write.
	fewBlocks = 4
)

// notedStart tells starts apart by how many files they recorded. One that found its layers whole recorded none of those.
type notedStart struct {
	ref   string
	files int
}

func (c *Cache) startList(ctx context.Context, ref string) snapshot.StartList {
	if ref == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, startListTimeout)
	defer cancel()
	list, _ := c.store.StartList(ctx, ref) // it is only a hint
	return list
}

// NoteStart adds what a start from a snapshot touched to that snapshot's list. It does
// so for the first such start on this host, and makes no call to S3 for the others.
func (c *Cache) NoteStart(ctx context.Context, ref string, touched snapshot.StartList) {
	if len(touched) == 0 {
		return
	}
	if noted, _ := c.noted.ContainsOrAdd(notedStart{ref, len(touched)}, struct{}{}); noted {
		return
	}
	list, err := c.store.StartList(ctx, ref)
	added := 0
	for key, blocks := range touched {
		added += list.Add(key, blocks)
	}
	if err == nil && added > fewBlocks {
		err = c.store.PutStartList(ctx, ref, list)
	}
	if err != nil && ctx.Err() == nil {
		slog.WarnContext(ctx, "cannot record what a start touched", "ref", ref, "error", err)
	}
}
