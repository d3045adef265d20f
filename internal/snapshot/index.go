package snapshot

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
)

const (
	// pageBlocks is how many blocks one page of a manifest lists: 64 MiB of data in 48 KiB.
	pageBlocks = 1024
	// headSize is the first read of a manifest. It has all of a small one, and the header of nearly any.
	headSize = 256 << 10
)

// header is a manifest's JSON. Paging lets a reader check one page of blocks without
// the others. Releases that read only whole manifests pass over it.
type header struct {
	*Manifest
	Paging map[Part]paging `json:"paging"`
}

// paging describes the list of one file's blocks, cut into pages of pageBlocks.
type paging struct {
	// StoredBytes is the compressed size of the file's blocks.
	StoredBytes int64 `json:"stored_bytes"`
	// First has the index of each page's first block.
	First []uint32 `json:"first,omitempty"`
	// Sums has the SHA-256 of each page, one after the other.
	Sums []byte `json:"sums,omitempty"`
}

// pagingOf describes f, whose blocks are encoded as records.
func pagingOf(f File, records []byte) (p paging) {
	for i, b := range f.blocks {
		if p.StoredBytes += int64(b.length); i%pageBlocks == 0 {
			p.First = append(p.First, b.index)
		}
	}
	for page := range slices.Chunk(records, pageBlocks*recordSize) {
		sum := sha256.Sum256(page)
		p.Sums = append(p.Sums, sum[:]...)
	}
	return p
}

// sealHeader ends a header with a member that holds the SHA-256 of all before it.
func sealHeader(object []byte) []byte {
	members := slices.Clip(bytes.TrimSuffix(object, []byte("}")))
	return fmt.Appendf(members, `,"sum":"%x"}`, sha256.Sum256(members))
}

func isSealed(object []byte) bool {
	end := bytes.LastIndex(object, []byte(`,"sum":"`))
	return end >= 0 && bytes.Equal(object, sealHeader(append(object[:end:end], '}')))
}

// Index is a manifest's header, with which its blocks can be looked up a page at a time.
type Index struct {
	header header
	// head is the start of the manifest: its header, and perhaps some pages.
	head []byte
}

// errNoIndex means that a manifest must be read whole: an earlier or a later release wrote it, or it is corrupt.
var errNoIndex = errors.New("the manifest has no usable index")

// Index reads the start of a manifest, and so takes about as long for any size.
// Its error is a DamageError if the manifest is missing or corrupt.
func (s *Store) Index(ctx context.Context, ref string) (*Index, error) {
	if _, _, _, err := ParseRef(ref); err != nil {
		return nil, err
	}
	head, err := s.readRange(ctx, ref, Range{0, headSize})
	if length := headerEnd(head); err == nil && length > int64(len(head)) && length <= maxManifestSize {
		head, err = s.readRange(ctx, ref, Range{0, length})
	}
	if err != nil {
		return nil, err
	}
	if index, err := parseIndex(ref, head); err == nil {
		return index, nil
	}
	whole, err := s.Manifest(ctx, ref)
	if err != nil {
		return nil, err
	}
	return whole.Index()
}

// Index returns m's index, which has every page at hand.
func (m *Manifest) Index() (*Index, error) {
	data, err := m.Encode()
	if err != nil {
		return nil, err
	}
	return parseIndex(m.Ref, data)
}

// ReadIndex reads the file that Index.WriteFile made.
func ReadIndex(ref, path string) (*Index, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	preamble := make([]byte, preambleSize)
	if _, err := io.ReadFull(file, preamble); err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	head, err := io.ReadAll(io.NewSectionReader(file, 0, headerEnd(preamble)))
	if err != nil {
		return nil, err
	}
	return parseIndex(ref, head)
}

// WriteFile starts a sparse copy of the manifest, to which a Reader adds the pages that it fetches.
func (x *Index) WriteFile(path string) error { return os.WriteFile(path, x.head, 0o600) }

// Packs returns the refs of the packs that the manifest names. Do not change it.
func (x *Index) Packs() []string { return x.header.Packs }

// File describes a part, or is nil if the manifest has none.
func (x *Index) File(part Part) *File { return x.header.File(part) }

// StoredBytes is about what a download of that part takes.
func (x *Index) StoredBytes(part Part) int64 { return x.header.Paging[part].StoredBytes }

// headerEnd returns where the header of the manifest that begins so ends, or 0.
func headerEnd(head []byte) int64 {
	if len(head) < preambleSize || string(head[:4]) != magic || binary.BigEndian.Uint32(head[4:]) != formatVersion {
		return 0
	}
	return preambleSize + int64(binary.BigEndian.Uint32(head[8:]))
}

func parseIndex(ref string, head []byte) (*Index, error) {
	end := headerEnd(head)
	if end == 0 || end > int64(len(head)) || !isSealed(head[preambleSize:end]) {
		return nil, errNoIndex
	}
	x := &Index{header: header{Manifest: new(Manifest)}, head: head}
	if json.Unmarshal(head[preambleSize:end], &x.header) != nil || x.header.validate(ref) != nil {
		return nil, errNoIndex
	}
	for _, f := range x.header.Files {
		pages, paging := (f.DataBlocks+pageBlocks-1)/pageBlocks, x.header.Paging[f.Part]
		if f.DataBlocks < 0 || len(paging.First) != pages || len(paging.Sums) != pages*sha256.Size {
			return nil, errNoIndex
		}
	}
	return x, nil
}

// pageOf returns the page that would list a block, or -1 if the block is before them all.
func (x *Index) pageOf(part Part, index uint32) int {
	page, isFirst := slices.BinarySearch(x.header.Paging[part].First, index)
	if isFirst {
		return page
	}
	return page - 1
}

func (x *Index) pages(part Part) int { return len(x.header.Paging[part].First) }

// pageRange says where in the manifest a page lies.
func (x *Index) pageRange(part Part, page int) Range {
	before := page * pageBlocks
	for _, f := range x.header.Files {
		if f.Part == part {
			break
		}
		before += f.DataBlocks
	}
	count := min(pageBlocks, x.File(part).DataBlocks-page*pageBlocks)
	return Range{headerEnd(x.head) + int64(before)*recordSize, int64(count) * recordSize}
}

// parsePage checks a page against the header. Its error is a DamageError.
func (x *Index) parsePage(part Part, page int, records []byte) ([]block, error) {
	if sha256.Sum256(records) != hash(x.header.Paging[part].Sums[page*sha256.Size:]) {
		return nil, corrupt(x.header.Ref, "page %d of its %s does not match its hash", page, part)
	}
	blocks, err := readBlocks(bytes.NewReader(records), len(records)/recordSize)
	if err == nil {
		err = x.header.validateBlocks(x.File(part), blocks)
	}
	if err != nil {
		return nil, corrupt(x.header.Ref, "%v", err)
	}
	return blocks, nil
}

// readRange returns fewer bytes than asked for if the object ends early.
func (s *Store) readRange(ctx context.Context, object string, part Range) (data []byte, _ error) {
	err := s.read(ctx, object, part, func(body io.Reader, size int64) error {
		data = make([]byte, min(size, part.Length))
		return readFull(body, data)
	})
	return data, err
}
