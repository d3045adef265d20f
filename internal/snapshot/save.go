package snapshot

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"sandbar/internal/sparse"
)

// SaveRequest names the files of a snapshot. They must not change during Save.
type SaveRequest struct {
	Owner string
	// Parent is optional: a manifest of Owner or Builtin whose blocks need no
	// upload. A record must pin it, and DiskParent, when Save begins.
	Parent string
	// ParentManifest is optional, and saves downloading it.
	ParentManifest *Manifest
	// DiskParent and DiskParentManifest are optional. They stand in for Parent's
	// disk, when the disk alone has been saved since.
	DiskParent         string
	DiskParentManifest *Manifest
	// State and Memory are both empty for a disk-only snapshot.
	State, Memory, Disk string
	// Tracked promises that Memory differs from Parent's only within Changed. If
	// a capture was taken since Parent's and not saved, that does not hold.
	Tracked bool
	Changed []sparse.Range
	// DiskTracked and DiskChanged are the same for Disk.
	DiskTracked bool
	DiskChanged []sparse.Range
	// MemoryOverlay and DiskOverlay are set for a file that is not whole. Save may write to its holes.
	MemoryOverlay, DiskOverlay *Overlay
	// Touched is optional: what a start from the snapshot is likely to touch.
	Touched StartList
	VMM     VMM
	// Blobs are the refs that the snapshot needs; it keeps them from collection.
	Blobs []string
}

// Saved describes a snapshot that is wholly in S3.
type Saved struct {
	Ref      string
	Size     int64 // Manifest.StoredSize, shared blocks included
	Uploaded int64 // bytes of new packs and of the manifest
	Manifest *Manifest
}

// Save uploads the blocks that the parent lacks, and then a new manifest. What
// a failed call leaves behind is garbage for collection.
func (s *Store) Save(ctx context.Context, req SaveRequest) (Saved, error) {
	if err := req.validate(); err != nil {
		return Saved{}, fmt.Errorf("save snapshot: %w", err)
	}
	parent, lost, err := s.parents(ctx, req)
	if err != nil {
		return Saved{}, fmt.Errorf("save snapshot: %w", err)
	}
	m := &Manifest{Ref: join(req.Owner, KindManifest, newSeriesID(plainSeries)), VMM: req.VMM, Blobs: req.Blobs}
	var listing sync.WaitGroup
	defer listing.Wait()
	if len(req.Touched) > 0 {
		listing.Go(func() { _ = s.PutStartList(ctx, m.Ref, req.Touched) }) // without it, a start is only slower
	}
	uploaded, err := s.pack(ctx, m, parent, req.sources(parent))
	if lost() && err == nil {
		req.ParentManifest, req.DiskParentManifest = nil, nil
		return s.Save(ctx, req)
	}
	if err != nil {
		return Saved{}, fmt.Errorf("save %s: %w", m.Ref, err)
	}
	return s.putManifest(ctx, m, uploaded)
}

// putManifest completes a snapshot whose new packs, of packBytes in all, are in S3.
func (s *Store) putManifest(ctx context.Context, m *Manifest, packBytes int64) (Saved, error) {
	data, err := m.Encode()
	if err != nil {
		return Saved{}, err
	}
	if err := s.put(ctx, m.Ref, data); err != nil {
		return Saved{}, err
	}
	return Saved{Ref: m.Ref, Size: m.StoredSize(), Uploaded: packBytes + int64(len(data)), Manifest: m}, nil
}

func (r SaveRequest) sources(parent *Manifest) []source {
	memory, disk := source{part: Memory, path: r.Memory, overlay: r.MemoryOverlay}, source{part: Disk, path: r.Disk, overlay: r.DiskOverlay}
	if r.Tracked {
		memory.base, memory.changed = parent.File(Memory), r.Changed
	}
	if r.DiskTracked {
		disk.base, disk.changed = parent.File(Disk), r.DiskChanged
	}
	if r.Memory == "" {
		return []source{disk}
	}
	return []source{{part: State, path: r.State}, memory, disk}
}

func (r SaveRequest) validate() error {
	if r.Disk == "" || (r.State == "") != (r.Memory == "") {
		return fmt.Errorf("it needs a disk, and state and memory together or not at all: %w", ErrInvalid)
	}
	for _, c := range slices.Concat(r.Changed, r.DiskChanged) {
		if c.Offset < 0 || c.Length < 0 || c.Length > MaxFileSize-c.Offset {
			return fmt.Errorf("changed range of %d bytes at %d: %w", c.Length, c.Offset, ErrInvalid)
		}
	}
	err := errors.Join(checkOwner(r.Owner), checkUsable(r.Owner, KindBlob, r.Blobs...))
	for _, parent := range []string{r.Parent, r.DiskParent} {
		if parent != "" {
			err = errors.Join(err, checkUsable(r.Owner, KindManifest, parent))
		}
	}
	return err
}

// parents returns what a save builds on, as one manifest. lost waits to learn
// whether S3 may have lost one that the caller had at hand.
func (s *Store) parents(ctx context.Context, req SaveRequest) (_ *Manifest, lost func() bool, _ error) {
	parent, parentLost, err := s.parent(ctx, req.Parent, req.ParentManifest)
	if err != nil || req.DiskParent == "" {
		return parent, func() bool { return <-parentLost }, err
	}
	disk, diskLost, err := s.parent(ctx, req.DiskParent, req.DiskParentManifest)
	if err != nil {
		return nil, nil, err
	}
	return parent.withDiskOf(disk), func() bool { return <-parentLost || <-diskLost }, nil
}

// parent returns an empty manifest if there is none to build on. Every block can be
// read without it, so a lost parent costs a full upload, not the sandbox.
func (s *Store) parent(ctx context.Context, ref string, atHand *Manifest) (_ *Manifest, lost <-chan bool, _ error) {
	missing := make(chan bool, 1)
	if atHand != nil && atHand.Ref == ref {
		go func() {
			ctx, cancel := context.WithTimeout(ctx, requestTimeout)
			defer cancel()
			_, err := s.bucket.Stat(ctx, ref)
			missing <- err != nil
		}()
		return atHand, missing, nil
	}
	close(missing)
	if ref == "" {
		return &Manifest{}, missing, nil
	}
	m, err := s.Manifest(ctx, ref)
	if isDamage(err) {
		slog.WarnContext(ctx, "uploading a whole snapshot because its parent is damaged", "error", err)
		return &Manifest{}, missing, nil
	}
	return m, missing, err
}
