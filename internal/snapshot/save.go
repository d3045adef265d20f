package snapshot

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"sandbar/internal/sparse"
)

// SaveRequest names the files of a snapshot. They must not change during Save.
type SaveRequest struct {
	Owner string
	// Parent is optional: a manifest of Owner or Builtin whose blocks need no
	// upload. The caller keeps it among the roots of Collect until Save returns.
	Parent string
	// State and Memory are both empty for a disk-only snapshot.
	State, Memory, Disk string
	// Tracked promises that Memory differs from Parent's only within Changed. If
	// a capture was taken since Parent's and not saved, that does not hold.
	Tracked bool
	Changed []sparse.Range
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
// a failed call leaves behind is garbage for Collect.
func (s *Store) Save(ctx context.Context, req SaveRequest) (Saved, error) {
	if err := req.validate(); err != nil {
		return Saved{}, fmt.Errorf("save snapshot: %w", err)
	}
	parent, err := s.parent(ctx, req.Parent)
	if err != nil {
		return Saved{}, fmt.Errorf("save snapshot: %w", err)
	}
	var sources []source
	if req.Memory != "" {
		memory := source{part: Memory, path: req.Memory}
		if req.Tracked {
			memory.base, memory.changed = parent.File(Memory), req.Changed
		}
		sources = append(sources, source{part: State, path: req.State}, memory)
	}
	sources = append(sources, source{part: Disk, path: req.Disk})

	m := &Manifest{Ref: join(req.Owner, KindManifest, newID()), VMM: req.VMM, Blobs: req.Blobs}
	uploaded, err := s.pack(ctx, m, parent, sources)
	if err != nil {
		return Saved{}, fmt.Errorf("save %s: %w", m.Ref, err)
	}
	data, err := m.Encode()
	if err != nil {
		return Saved{}, err
	}
	if err := s.put(ctx, m.Ref, data); err != nil {
		return Saved{}, err
	}
	return Saved{Ref: m.Ref, Size: m.StoredSize(), Uploaded: uploaded + int64(len(data)), Manifest: m}, nil
}

func (r SaveRequest) validate() error {
	if r.Disk == "" || (r.State == "") != (r.Memory == "") {
		return fmt.Errorf("it needs a disk, and state and memory together or not at all: %w", ErrInvalid)
	}
	for _, c := range r.Changed {
		if c.Offset < 0 || c.Length < 0 || c.Length > MaxFileSize-c.Offset {
			return fmt.Errorf("changed range of %d bytes at %d: %w", c.Length, c.Offset, ErrInvalid)
		}
	}
	err := errors.Join(checkOwner(r.Owner), checkUsable(r.Owner, KindBlob, r.Blobs...))
	if r.Parent != "" {
		err = errors.Join(err, checkUsable(r.Owner, KindManifest, r.Parent))
	}
	return err
}

// parent returns an empty manifest if there is none to build on. The files
// hold everything, so a lost parent costs a full upload, not the sandbox.
func (s *Store) parent(ctx context.Context, ref string) (*Manifest, error) {
	if ref == "" {
		return &Manifest{}, nil
	}
	m, err := s.Manifest(ctx, ref)
	if isDamage(err) {
		slog.WarnContext(ctx, "uploading a whole snapshot because its parent is damaged", "error", err)
		return &Manifest{}, nil
	}
	return m, err
}
