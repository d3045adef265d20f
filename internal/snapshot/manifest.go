package snapshot

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

const (
	// BlockSize is the unit in which files are compared and stored.
	BlockSize = 64 << 10
	// MaxFileSize is the largest file in a snapshot or blob, holes included.
	MaxFileSize = 1 << 40

	magic           = "SBMF"
	formatVersion   = 1
	preambleSize    = 12 // magic, version, length of the header
	recordSize      = 16 + sha256.Size
	maxManifestSize = 512 << 20
	maxFrameSize    = BlockSize + 1024 // zstd stores what it cannot shrink, and adds a few bytes
)

// Part names one file of a manifest.
type Part string

// A snapshot has a Disk and, unless it is disk-only, State and Memory. A blob
// has only Content.
const (
	State   Part = "state"
	Memory  Part = "memory"
	Disk    Part = "disk"
	Content Part = "content"
)

// VMM is what a snapshot's state and memory can be restored on.
type VMM struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	CPU     string `json:"cpu"`
}

// Manifest describes a snapshot or a blob completely. It must not be changed.
type Manifest struct {
	Ref   string   `json:"ref"`
	VMM   VMM      `json:"vmm,omitzero"`
	Blobs []string `json:"blobs,omitempty"` // kernel, initramfs and layers, as given to Save
	Packs []string `json:"packs,omitempty"`
	Files []File   `json:"files"`
}

// File is one part of a manifest.
type File struct {
	Part Part  `json:"part"`
	Size int64 `json:"size"`
	// DataBlocks counts the blocks that are not all zeros.
	DataBlocks int `json:"data_blocks"`

	blocks []block // those blocks, by ascending index
}

type hash = [sha256.Size]byte

type block struct {
	index uint32
	place
	hash hash
}

// place is where a block's zstd frame lies. pack indexes Manifest.Packs.
type place struct{ pack, offset, length uint32 }

func (p place) end() int64 { return int64(p.offset) + int64(p.length) }

// DataBytes is the most space that the file takes on a host, where holes take none.
func (f *File) DataBytes() int64 { return int64(f.DataBlocks) * BlockSize }

// extent returns where the block with this index lies in the file.
func (f *File) extent(index uint32) (offset int64, length int) {
	offset = int64(index) * BlockSize
	return offset, int(min(BlockSize, f.Size-offset))
}

// File returns that part, or nil if the manifest has none.
func (m *Manifest) File(part Part) *File {
	for i := range m.Files {
		if m.Files[i].Part == part {
			return &m.Files[i]
		}
	}
	return nil
}

// HasMemory reports whether a VM can be restored from m, not only booted.
func (m *Manifest) HasMemory() bool { return m.File(Memory) != nil }

// StoredSize is the compressed size of m's distinct blocks: what a host with an
// empty cache downloads.
func (m *Manifest) StoredSize() (size int64) {
	for at := range m.places() {
		size += int64(at.length)
	}
	return size
}

// places returns where m's distinct blocks lie.
func (m *Manifest) places() map[place]struct{} {
	places := make(map[place]struct{}, m.dataBlocks())
	for _, f := range m.Files {
		for _, b := range f.blocks {
			places[b.place] = struct{}{}
		}
	}
	return places
}

func (m *Manifest) dataBlocks() (count int) {
	for _, f := range m.Files {
		count += len(f.blocks)
	}
	return count
}

// Encode returns m as it is stored.
func (m *Manifest) Encode() ([]byte, error) {
	described := header{Manifest: m, Paging: map[Part]paging{}}
	records := make([]byte, 0, m.dataBlocks()*recordSize)
	for _, f := range m.Files {
		start := len(records)
		for _, b := range f.blocks {
			for _, n := range [...]uint32{b.index, b.pack, b.offset, b.length} {
				records = binary.BigEndian.AppendUint32(records, n)
			}
			records = append(records, b.hash[:]...)
		}
		described.Paging[f.Part] = pagingOf(f, records[start:])
	}
	object, err := json.Marshal(described)
	if err != nil {
		return nil, fmt.Errorf("encode %s: %w", m.Ref, err)
	}
	object = sealHeader(object)
	size := preambleSize + len(object) + len(records) + sha256.Size
	if size > maxManifestSize {
		return nil, fmt.Errorf("%s would take %d bytes, the limit is %d: %w", m.Ref, size, maxManifestSize, ErrInvalid)
	}
	data := append(make([]byte, 0, size), magic...)
	data = binary.BigEndian.AppendUint32(data, formatVersion)
	data = binary.BigEndian.AppendUint32(data, uint32(len(object)))
	data = append(append(data, object...), records...)
	sum := sha256.Sum256(data)
	return append(data, sum[:]...), nil
}

func (m *Manifest) validate(ref string) error {
	if m.Ref != ref {
		return fmt.Errorf("it describes %q", m.Ref)
	}
	owner, kind, _ := split(ref)
	if err := errors.Join(checkUsable(owner, KindBlob, m.Blobs...), checkUsable(owner, kindPack, m.Packs...)); err != nil {
		return err
	}
	var parts []Part
	for _, f := range m.Files {
		parts = append(parts, f.Part)
		if f.Size < 0 || f.Size > MaxFileSize {
			return fmt.Errorf("%s has %d bytes", f.Part, f.Size)
		}
		if err := m.validateBlocks(&f, f.blocks); err != nil {
			return err
		}
	}
	has := func(want ...Part) bool { return slices.Equal(parts, want) }
	if kind == KindBlob && has(Content) || kind == KindManifest && (has(Disk) || has(State, Memory, Disk)) {
		return nil
	}
	return fmt.Errorf("it has the parts %q", parts)
}

func (m *Manifest) validateBlocks(f *File, blocks []block) error {
	for i, b := range blocks {
		ordered := i == 0 || blocks[i-1].index < b.index
		inFile := int64(b.index)*BlockSize < f.Size
		inPack := int64(b.pack) < int64(len(m.Packs)) && b.length > 0 && b.length <= maxFrameSize
		if !ordered || !inFile || !inPack {
			return fmt.Errorf("block %d of %s is out of order or out of bounds", b.index, f.Part)
		}
	}
	return nil
}
