package output

import (
	"context"
	"io"
	"sort"
	"sync"
	"time"

	"sandbar/internal/guest"
)

const (
	segmentSize     = 64 << 10
	segmentOverhead = 48
)

// segment is a run of one stream. Bytes once written to it never change, so a
// reader may use them without the lock.
type segment struct {
	start  int64
	stream guest.Stream
	data   []byte
}

func (s segment) end() int64  { return s.start + int64(len(s.data)) }
func (s segment) cost() int64 { return int64(cap(s.data)) + segmentOverhead }

// Log is the output of one process.
type Log struct {
	pool    *Pool
	changed *sync.Cond

	segments []segment
	end      int64
	// mark is the place of the slowest reader. With no reader it stays where
	// the last one was or, once detached, follows end.
	mark      int64
	sent      int64 // the furthest that any reader got
	readers   map[*Reader]struct{}
	detached  bool
	decidedBy int64 // the sequence number of the request that set detached
	closed    bool
	truncated bool
	unread    time.Duration // since it was closed and last read
}

func (l *Log) base() int64 {
	if len(l.segments) == 0 {
		return l.end
	}
	return l.segments[0].start
}

// awaited reports whether a reader is there or is expected back for more.
func (l *Log) awaited() bool {
	return len(l.readers) > 0 || !l.detached && (!l.closed || l.mark < l.end)
}

// Write appends a copy of data, after waiting for readers to make room.
func (l *Log) Write(stream guest.Stream, data []byte) {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	for l.full() {
		l.changed.Wait()
	}
	l.append(stream, data)
	l.settle()
}

func (l *Log) full() bool {
	unsent := l.end - l.mark
	return unsent >= l.pool.limits.Ahead || unsent > 0 && l.pool.used > l.pool.limits.Budget
}

func (l *Log) append(stream guest.Stream, data []byte) {
	capacity := len(data)
	if n := len(l.segments); n > 0 && l.segments[n-1].stream == stream {
		last := &l.segments[n-1]
		fits := min(len(data), cap(last.data)-len(last.data))
		last.data, data = append(last.data, data[:fits]...), data[fits:]
		l.end += int64(fits)
		capacity = max(len(data), min(2*cap(last.data), segmentSize))
	}
	if len(data) == 0 {
		return
	}
	added := segment{start: l.end, stream: stream, data: append(make([]byte, 0, capacity), data...)}
	l.segments, l.end = append(l.segments, added), added.end()
	l.pool.used += added.cost()
	l.pool.holding[l] = struct{}{}
}

// settle restores the invariants after any change, and wakes those who wait.
func (l *Log) settle() {
	if len(l.readers) > 0 || l.detached {
		l.mark = l.end
	}
	for r := range l.readers {
		l.mark = min(l.mark, r.cursor)
	}
	for len(l.segments) > 0 && l.segments[0].end() <= l.mark-l.pool.limits.Window {
		l.evictOldest()
	}
	l.pool.reclaim()
	l.changed.Broadcast()
}

func (l *Log) evictOldest() {
	oldest := l.segments[0]
	l.truncated = l.truncated || oldest.end() > l.sent
	l.pool.used -= oldest.cost()
	l.segments[0] = segment{}
	if l.segments = l.segments[1:]; len(l.segments) == 0 {
		l.segments = nil
		delete(l.pool.holding, l)
	}
}

func (l *Log) update(change func()) {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	change()
	l.settle()
}

// Close says that nothing more will be written.
func (l *Log) Close() { l.update(func() { l.closed = true }) }

// Detach stops expecting a reader, unless one attached by a later request.
func (l *Log) Detach(sequence int64) { l.update(func() { l.decide(true, sequence) }) }

func (l *Log) decide(detached bool, sequence int64) {
	if sequence >= l.decidedBy {
		l.detached, l.decidedBy = detached, sequence
	}
}

// ForgetSequence prepares for another host, whose numbers may be lower.
func (l *Log) ForgetSequence() { l.update(func() { l.decidedBy = 0 }) }

// Age notes that time has passed, and frees a closed log that nobody has
// awaited for longer than keep.
func (l *Log) Age(elapsed, keep time.Duration) {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	if !l.closed || l.awaited() {
		return
	}
	if l.unread += elapsed; l.unread > keep {
		l.evictAll()
	}
}

// Discard frees the log for good, unless it is being read.
func (l *Log) Discard() (discarded bool) {
	l.update(func() {
		if discarded = len(l.readers) == 0; discarded {
			l.detached = true
			l.evictAll()
		}
	})
	return discarded
}

func (l *Log) evictAll() {
	for len(l.segments) > 0 {
		l.evictOldest()
	}
}

// Truncated reports whether output was evicted before anybody was sent it.
func (l *Log) Truncated() bool {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	return l.truncated
}

// Reader holds a place in a log. Nothing after that place is evicted.
type Reader struct {
	// Start is where reading begins. Gap is set if that is not where it was
	// asked to, and Missed if the cause is eviction.
	Start       int64
	Gap, Missed bool

	log    *Log
	cursor int64
}

// Attach returns a reader of what follows cursor. It must be closed.
func (l *Log) Attach(cursor, sequence int64) *Reader {
	r := &Reader{log: l, Start: cursor}
	l.update(func() {
		if cursor == guest.FromNow {
			r.Start = l.end
		} else if cursor < l.base() || cursor > l.end {
			r.Start, r.Gap, r.Missed = l.base(), true, l.base() > 0
		}
		r.cursor, l.unread = r.Start, 0
		l.readers[r] = struct{}{}
		l.decide(false, sequence)
	})
	return r
}

// Peek waits for the next chunk, and gives io.EOF at the end of a closed log.
func (r *Reader) Peek(ctx context.Context) (guest.Chunk, error) {
	l := r.log
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	if r.cursor == l.end {
		defer context.AfterFunc(ctx, func() { l.update(func() {}) })()
	}
	for r.cursor == l.end {
		if l.closed {
			return guest.Chunk{}, io.EOF
		}
		if err := ctx.Err(); err != nil {
			return guest.Chunk{}, err
		}
		l.changed.Wait()
	}
	s := l.segments[sort.Search(len(l.segments), func(i int) bool { return l.segments[i].end() > r.cursor })]
	return guest.Chunk{Stream: s.stream, Data: s.data[r.cursor-s.start:], Cursor: s.end()}, nil
}

// Sent moves the reader past a chunk from Peek.
func (r *Reader) Sent(chunk guest.Chunk) {
	r.log.update(func() { r.cursor, r.log.sent = chunk.Cursor, max(r.log.sent, chunk.Cursor) })
}

// Close gives up the reader's place.
func (r *Reader) Close() { r.log.update(func() { delete(r.log.readers, r) }) }
