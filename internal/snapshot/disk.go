package snapshot

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
)

// earlierDiskPacks begins the id of a disk pack that an earlier release wrote.
const earlierDiskPacks = "d15cd15c"

// isDiskPack says that a pack holds only blocks of a disk. A pack is kept whole while any
// block of it is named, so a disk can outlast its memory only if the two are in different packs.
func isDiskPack(id string) bool {
	return strings.HasPrefix(id, diskSeries) || strings.HasPrefix(id, earlierDiskPacks)
}

// packsWithMemory returns the indexes of m's packs that may hold a sandbox's
// memory or VM state. Built-in packs hold nothing of any sandbox's.
func packsWithMemory(m *Manifest) map[uint32]bool {
	mixed := map[uint32]bool{}
	for i, pack := range m.Packs {
		if owner, _, id := split(pack); owner != Builtin && !isDiskPack(id) {
			mixed[uint32(i)] = true
		}
	}
	return mixed
}

// withDiskOf returns a manifest to build on that has other's disk in place of m's.
func (m *Manifest) withDiskOf(other *Manifest) *Manifest {
	merged := &Manifest{
		Packs: slices.Clone(m.Packs),
		Files: slices.DeleteFunc(slices.Clone(m.Files), func(f File) bool { return f.Part == Disk }),
	}
	disk := other.File(Disk)
	if disk == nil {
		return merged
	}
	indexOf := map[string]uint32{}
	for i, pack := range merged.Packs {
		indexOf[pack] = uint32(i)
	}
	moved := *disk
	moved.blocks = slices.Clone(disk.blocks)
	for i, b := range moved.blocks {
		pack := other.Packs[b.pack]
		if _, listed := indexOf[pack]; !listed {
			indexOf[pack] = uint32(len(merged.Packs))
			merged.Packs = append(merged.Packs, pack)
		}
		moved.blocks[i].pack = indexOf[pack]
	}
	merged.Files = append(merged.Files, moved)
	return merged
}

// DropMemory saves the disk of the snapshot ref as a snapshot of its own, which
// keeps none of its memory or VM state from collection.
//
// Usually that only writes a manifest. Disk blocks that share a pack with memory
// are copied to new packs, about maxCopied bytes of them, before compression, in one call. If some are
// left, done is false: call again with the new ref.
func (s *Store) DropMemory(ctx context.Context, ref string, maxCopied int64) (saved Saved, done bool, err error) {
	whole, err := s.manifestWith(ctx, ref, Disk)
	if err != nil {
		return Saved{}, false, err
	}
	owner, _, _ := split(ref)
	source := new(Manifest).withDiskOf(whole)
	m := &Manifest{Ref: join(owner, KindManifest, newSeriesID(plainSeries)), Blobs: whole.Blobs, Files: source.Files}
	p := s.newPacker(m.Ref, source)
	if done, err = p.copyToDiskPacks(ctx, source, maxCopied); err != nil {
		return Saved{}, false, fmt.Errorf("copy the disk of %s: %w", ref, err)
	}
	p.reuse(source, nil)
	p.resolve(m)
	saved, err = s.putManifest(ctx, m, p.uploaded)
	return saved, done, err
}

// copyToDiskPacks says whether it copied every block of source that lies beside memory.
func (p *packer) copyToDiskPacks(ctx context.Context, source *Manifest, maxCopied int64) (done bool, _ error) {
	mixed, needs := packsWithMemory(source), map[hash]*need{}
	for _, f := range source.Files {
		for _, b := range f.blocks {
			if mixed[b.pack] {
				needs[b.hash] = &need{block: b}
			}
		}
	}
	p.forDisk = true
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelism / 2) // the caller is a small Lambda
	var left [][]*need
	for _, span := range spans(needs) {
		left = slices.AppendSeq(left, slices.Chunk(span, maxSpan/BlockSize))
	}
	for copied := int64(0); len(left) > 0 && copied < maxCopied; left = left[1:] {
		span := left[0]
		copied += int64(len(span)) * BlockSize
		group.Go(func() error {
			return p.store.download(groupCtx, source.Packs[span[0].pack], span, func(n *need, frame, _ []byte) error {
				if n.done.Swap(true) {
					return nil
				}
				if name, full := p.appendFrames([]block{{hash: n.hash, place: place{length: n.length}}}, frame); full != nil {
					return p.store.put(groupCtx, name, full)
				}
				return nil
			})
		})
	}
	if err := group.Wait(); err != nil || len(p.open) == 0 {
		return len(left) == 0, err
	}
	name, data := p.closePack()
	return len(left) == 0, p.store.put(ctx, name, data)
}
