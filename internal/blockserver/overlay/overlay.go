// Package overlay is a guest's writable disk that lies over a snapshot's, which is read on demand.
//
// The disk's own file is sparse, and has only the blocks that the guest has written to. Two
// maps beside it say which those are, with one byte for each block:
//
//   - The live map is written before a write is answered. It is right for as long as the machine runs.
//   - The synced map names a block only once that has been synced. After a power cut the live
//     map might name a block that never reached the device, and so hide what lies under it.
package overlay

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"sandbar/internal/snapshot"
	"sandbar/internal/sparse"
)

const (
	blockSize = snapshot.BlockSize

	liveSuffix   = ".own"
	syncedSuffix = ".own-synced"
	ownMark      = 1
)

// Create makes an overlay of so many bytes, to which nothing has been written. Its
// file may be lengthened before Open.
func Create(path string, size int64) error {
	for _, name := range []string{path, path + liveSuffix, path + syncedSuffix} {
		if err := os.WriteFile(name, nil, 0o600); err != nil {
			return err
		}
	}
	return os.Truncate(path, size)
}

// Own returns the ranges that the overlay at path has in its own file. Nothing may write
// to it meanwhile. machineRestarted says that the machine has restarted since its last write.
func Own(path string, machineRestarted bool) (own []sparse.Range, _ error) {
	suffix := liveSuffix
	if machineRestarted {
		suffix = syncedSuffix
	}
	marks, err := os.ReadFile(path + suffix)
	for index, mark := range marks {
		if mark == ownMark {
			own = sparse.Extend(own, sparse.Range{Offset: int64(index) * blockSize, Length: blockSize})
		}
	}
	return own, err
}

// Under fills into from the snapshot's disk, with zeros beyond its end.
type Under func(ctx context.Context, into []byte, offset int64) error

// Disk is safe for concurrent use, by one process. If that is killed, another may open the
// disk and repeat the calls that had not returned.
type Disk struct {
	data, live, synced *os.File
	size               int64
	under              Under

	// own has one bit for each block, as the live map has it.
	own []atomic.Uint64
	// taking keeps two writes from both taking a block as the disk's own. Blocks share the locks.
	taking [256]sync.Mutex

	syncing sync.Mutex
	mu      sync.Mutex
	// unsynced are the blocks that are in the live map alone.
	unsynced []int64
}

// Open opens what Create made.
func Open(path string, under Under) (_ *Disk, err error) {
	d := &Disk{under: under}
	defer func() {
		if err != nil {
			_ = d.Close()
		}
	}()
	for name, file := range map[string]**os.File{path: &d.data, path + liveSuffix: &d.live, path + syncedSuffix: &d.synced} {
		if *file, err = os.OpenFile(name, os.O_RDWR, 0); err != nil {
			return nil, err
		}
	}
	if d.size, err = d.data.Seek(0, io.SeekEnd); err != nil {
		return nil, err
	}
	live, liveErr := io.ReadAll(d.live)
	synced, syncedErr := io.ReadAll(d.synced)
	if syncedErr == nil && len(synced) > 0 {
		syncedErr = unix.Fdatasync(int(d.synced.Fd())) // the last process may have been killed just before it did
	}
	if err := errors.Join(liveErr, syncedErr); err != nil {
		return nil, err
	}
	d.own = make([]atomic.Uint64, max(d.size/blockSize, int64(len(live)))/64+1)
	for index, mark := range live {
		if mark != ownMark {
			continue
		}
		d.own[index/64].Or(1 << (index % 64))
		if index >= len(synced) || synced[index] != ownMark {
			d.unsynced = append(d.unsynced, int64(index))
		}
	}
	return d, nil
}

// Close syncs nothing.
func (d *Disk) Close() error { return errors.Join(d.data.Close(), d.live.Close(), d.synced.Close()) }

// Size is the disk's length.
func (d *Disk) Size() int64 { return d.size }

func (d *Disk) owns(index int64) bool { return d.own[index/64].Load()&(1<<(index%64)) != 0 }

// eachRun splits a range into the longest runs of blocks that are all the disk's own, or all not.
func (d *Disk) eachRun(offset, length int64, visit func(start, end int64, own bool) error) error {
	if offset < 0 || length < 0 || length > d.size-offset {
		return fmt.Errorf("%d bytes at %d are beyond the disk's %d: %w", length, offset, d.size, unix.EINVAL)
	}
	for start, last := offset, offset+length; start < last; {
		own, end := d.owns(start/blockSize), (start/blockSize+1)*blockSize
		for end < last && d.owns(end/blockSize) == own {
			end += blockSize
		}
		if err := visit(start, min(end, last), own); err != nil {
			return err
		}
		start = end
	}
	return nil
}

// ReadAt fills into.
func (d *Disk) ReadAt(ctx context.Context, into []byte, offset int64) error {
	return d.eachRun(offset, int64(len(into)), func(start, end int64, own bool) error {
		if !own {
			return d.under(ctx, into[start-offset:end-offset], start)
		}
		_, err := d.data.ReadAt(into[start-offset:end-offset], start)
		return err
	})
}

// WriteAt waits for Under if it writes to a part of a block for the first time.
func (d *Disk) WriteAt(ctx context.Context, data []byte, offset int64) error {
	return d.change(ctx, offset, int64(len(data)), func(start, end int64) error {
		_, err := d.data.WriteAt(data[start-offset:end-offset], start)
		return err
	})
}

// Discard makes a range read as zeros, and gives its space back.
func (d *Disk) Discard(ctx context.Context, offset, length int64) error {
	return d.change(ctx, offset, length, func(start, end int64) error {
		return unix.Fallocate(int(d.data.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, start, end-start)
	})
}

// change has apply alter a range of the disk's own file, piece by piece.
func (d *Disk) change(ctx context.Context, offset, length int64, apply func(start, end int64) error) error {
	return d.eachRun(offset, length, func(start, end int64, own bool) error {
		if own {
			return apply(start, end)
		}
		for start < end {
			next := min(end, (start/blockSize+1)*blockSize)
			if err := d.take(ctx, start, next, apply); err != nil {
				return err
			}
			start = next
		}
		return nil
	})
}

// take applies a change within one block, which it makes the disk's own. The map comes
// last, so a take that is cut short leaves the block as it was.
func (d *Disk) take(ctx context.Context, start, end int64, apply func(start, end int64) error) error {
	index := start / blockSize
	lock := &d.taking[index%int64(len(d.taking))]
	lock.Lock()
	defer lock.Unlock()
	if d.owns(index) {
		return apply(start, end)
	}
	if length := min(blockSize, d.size-index*blockSize); end-start < length {
		rest := make([]byte, length)
		if err := d.under(ctx, rest, index*blockSize); err != nil {
			return err
		}
		if err := sparse.WriteAt(d.data, rest, index*blockSize); err != nil {
			return err
		}
	}
	if err := apply(start, end); err != nil {
		return err
	}
	if _, err := d.live.WriteAt([]byte{ownMark}, index); err != nil {
		return err
	}
	// A write that finds the bit set may be answered and flushed at once, so the list comes first.
	d.mu.Lock()
	defer d.mu.Unlock()
	d.unsynced = append(d.unsynced, index)
	d.own[index/64].Or(1 << (index % 64))
	return nil
}

// Sync makes every change that has returned outlast a power cut.
func (d *Disk) Sync() error {
	d.syncing.Lock()
	defer d.syncing.Unlock()
	d.mu.Lock()
	pending := d.unsynced
	d.mu.Unlock()
	if err := unix.Fdatasync(int(d.data.Fd())); err != nil || len(pending) == 0 {
		return err
	}
	var runs []sparse.Range
	for _, index := range pending {
		runs = append(runs, sparse.Range{Offset: index, Length: 1})
	}
	for _, run := range sparse.Union(runs, nil) {
		if _, err := d.synced.WriteAt(bytes.Repeat([]byte{ownMark}, int(run.Length)), run.Offset); err != nil {
			return err
		}
	}
	if err := unix.Fdatasync(int(d.synced.Fd())); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.unsynced = d.unsynced[len(pending):]
	return nil
}
