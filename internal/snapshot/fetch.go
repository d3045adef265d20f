package snapshot

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"

	"sandbar/internal/sparse"
)

const (
	// maxGap of unwanted bytes is quicker to read through than a new request.
	maxGap = 512 << 10
	// maxSpan lets several connections share one pack.
	maxSpan   = 4 << 20
	downloads = 16
)

var decoder = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecoderMaxMemory(2*BlockSize))
})

// Paths says where the parts of a manifest are, or should go.
type Paths map[Part]string

// Local is a manifest of which some parts are on this machine.
type Local struct {
	Manifest *Manifest
	Paths    Paths
	// Intact promises that the files hold what Manifest says, so that blocks
	// which keep their place are shared or copied without being read.
	Intact bool
}

// need is one distinct block, and everywhere that it goes.
type need struct {
	block
	targets []target
	done    atomic.Bool
}

type target struct {
	file   *os.File
	offset int64
	length int
}

func addNeed(needs map[hash]*need, b block, to target) {
	if needs[b.hash] == nil {
		needs[b.hash] = &need{block: b}
	}
	needs[b.hash].targets = append(needs[b.hash].targets, to)
}

// Fetch writes the chosen parts of m as new sparse files. It copies the blocks
// that reuse has intact, downloads the rest, and checks each that it reads against its hash.
// If it fails it leaves no file; a DamageError names the pack at fault.
func (s *Store) Fetch(ctx context.Context, m *Manifest, to Paths, reuse ...Local) (err error) {
	var files []*os.File
	defer func() {
		for _, f := range files {
			err = errors.Join(err, f.Close())
		}
		if err != nil {
			for _, f := range files {
				_ = os.Remove(f.Name())
			}
			err = fmt.Errorf("fetch %s: %w", m.Ref, err)
		}
	}()

	needs, inherited := map[hash]*need{}, map[*os.File][]inheritance{}
	defer func() {
		for _, taken := range inherited {
			for _, each := range taken {
				_ = each.from.Close()
			}
		}
	}()
	for part, path := range to {
		file := m.File(part)
		if file == nil {
			return fmt.Errorf("it has no %s: %w", part, ErrInvalid)
		}
		f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		files = append(files, f)
		if err := f.Truncate(file.Size); err != nil {
			return err
		}
		var rest []block
		inherited[f], rest = inherit(file, reuse)
		for _, b := range rest {
			offset, length := file.extent(b.index)
			addNeed(needs, b, target{f, offset, length})
		}
	}
	for _, local := range reuse {
		for part, path := range local.Paths {
			if err := copyLocal(ctx, needs, local.Manifest.File(part), path); err != nil {
				return err
			}
		}
	}

	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(downloads)
	for f, taken := range inherited {
		group.Go(func() error { return copyInherited(f, taken) })
	}
	for _, span := range spans(needs) {
		group.Go(func() error {
			return s.download(ctx, m.Packs[span[0].pack], span, func(n *need, _, content []byte) error { return n.write(content) })
		})
	}
	return group.Wait()
}

// matches reports whether content is this block.
func (n *need) matches(content []byte) bool {
	wrongLength := func(t target) bool { return t.length != len(content) }
	return sha256.Sum256(content) == n.hash && !slices.ContainsFunc(n.targets, wrongLength)
}

func (n *need) write(content []byte) error {
	if n.done.Swap(true) {
		return nil
	}
	for _, t := range n.targets {
		if err := sparse.WriteAt(t.file, content, t.offset); err != nil {
			return err
		}
	}
	return nil
}

// copyLocal meets what needs it can from the file at path. A file that is gone
// or altered only leaves more to download.
func copyLocal(ctx context.Context, needs map[hash]*need, file *File, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return nil //nolint:nilerr // see above
	}
	defer f.Close()
	if file == nil {
		return nil
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelism)
	for batch := range slices.Chunk(file.blocks, 8*batchBlocks) {
		group.Go(func() error {
			buffer := make([]byte, BlockSize)
			for _, b := range batch {
				n := needs[b.hash]
				if n == nil || n.done.Load() || ctx.Err() != nil {
					continue
				}
				offset, length := file.extent(b.index)
				if _, err := f.ReadAt(buffer[:length], offset); err != nil || !n.matches(buffer[:length]) {
					continue
				}
				if err := n.write(buffer[:length]); err != nil {
					return err
				}
			}
			return ctx.Err()
		})
	}
	return group.Wait()
}

// spans groups the unmet needs into runs that one ranged request serves.
func spans(needs map[hash]*need) [][]*need {
	var unmet []*need
	for _, n := range needs {
		if !n.done.Load() {
			unmet = append(unmet, n)
		}
	}
	slices.SortFunc(unmet, func(a, b *need) int {
		return cmp.Or(cmp.Compare(a.pack, b.pack), cmp.Compare(a.offset, b.offset))
	})
	var runs [][]*need
	start := 0
	for i, n := range unmet {
		if i+1 < len(unmet) {
			next := unmet[i+1]
			gap, length := int64(next.offset)-n.end(), next.end()-int64(unmet[start].offset)
			if next.pack == n.pack && gap >= 0 && gap <= maxGap && length <= maxSpan {
				continue
			}
		}
		runs, start = append(runs, unmet[start:i+1]), i+1
	}
	return runs
}

// download checks each block of a span and passes it to use, both compressed and
// not. After a broken connection use sees some blocks again.
func (s *Store) download(ctx context.Context, pack string, span []*need, use func(n *need, frame, content []byte) error) error {
	zstdDecoder, err := decoder()
	if err != nil {
		return err
	}
	start, end := int64(span[0].offset), span[len(span)-1].end()
	return s.read(ctx, pack, Range{start, end - start}, func(body io.Reader, size int64) error {
		if size != end-start {
			return corrupt(pack, "it has %d of the %d bytes at %d", size, end-start, start)
		}
		frame, buffer := make([]byte, maxFrameSize), make([]byte, 0, maxFrameSize)
		at := start
		for _, n := range span {
			if _, err := io.CopyN(io.Discard, body, int64(n.offset)-at); err != nil {
				return fmt.Errorf("%w: %w", errInterrupted, err)
			}
			if err := readFull(body, frame[:n.length]); err != nil {
				return err
			}
			at = n.end()
			content, err := zstdDecoder.DecodeAll(frame[:n.length], buffer)
			if err != nil || !n.matches(content) {
				return corrupt(pack, "the block at %d does not match its hash", n.offset)
			}
			if err := use(n, frame[:n.length], content); err != nil {
				return err
			}
		}
		return nil
	})
}
