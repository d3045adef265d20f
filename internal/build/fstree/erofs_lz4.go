package fstree

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/pierrec/lz4/v4"
)

// The layers of the built-in templates come from `mkfs.erofs -zlz4 -C16384`. go-erofs
// can read their names and attributes, but no compressed file. This reads those files,
// in the one layout that the command makes. Linux describes it in fs/erofs/erofs_fs.h.
//
// A file is cut into extents of any length, and each is compressed into a few whole
// blocks, which follow each other in the image. After the inode comes an index with one
// entry for each 4 KiB of the file, which says whether an extent begins there.

const (
	// Places in the image's superblock.
	blockBitsAt   = 1024 + 12
	inodeBlockAt  = 1024 + 40
	featuresAt    = 1024 + 80
	algorithmsAt  = 1024 + 84
	superblockEnd = 1024 + 128

	// lz4Features are zeros before the compressed data, and extents of several blocks.
	lz4Features = 0x3
	// compactLayout is that of a compressed file's inode.
	compactLayout = 3

	// Flags in the header of an index.
	shortEntries    = 0x1
	multiBlockFlags = 0x6

	// The kinds of an index's entries. The first two begin an extent, and have its offset in the 4 KiB.
	beginsPlain      = 0
	beginsCompressed = 1
	continues        = 2
	// hasBlockCount marks an extent's second entry, if the rest of its value is the number of blocks.
	hasBlockCount = 1 << 11
)

var errUnknownCompression = errors.New("it is compressed in a way that this release cannot read")

// lz4Image is an image whose superblock, as ReadAt shows it, says nothing of LZ4.
type lz4Image struct {
	image io.ReaderAt
	head  [superblockEnd]byte
}

func openLZ4Image(image io.ReaderAt) (*lz4Image, error) {
	l := &lz4Image{image: image}
	if _, err := image.ReadAt(l.head[:], 0); err != nil {
		return nil, err
	}
	if l.head[featuresAt]&lz4Features == lz4Features && 1<<l.head[blockBitsAt] == blockSize {
		l.head[featuresAt] &^= lz4Features
		le.PutUint16(l.head[algorithmsAt:], 0)
	}
	return l, nil
}

func (l *lz4Image) ReadAt(p []byte, at int64) (int, error) {
	n, err := l.image.ReadAt(p, at)
	if at < superblockEnd {
		copy(p[:n], l.head[at:])
	}
	return n, err
}

// extent is a part of a file. It ends where the next begins.
type extent struct {
	start      int64
	blocks     int64
	compressed bool
}

// open returns the content of a file whose inode has compactLayout.
func (l *lz4Image) open(inode, size int64) (io.Reader, error) {
	at := int64(le.Uint32(l.head[inodeBlockAt:]))*blockSize + inode*32
	var fields [8]byte
	if _, err := l.ReadAt(fields[:], at); err != nil {
		return nil, err
	}
	// An inode is short or long, and its extended attributes follow it.
	at += 32 << (fields[0] & 1)
	if words := int64(le.Uint16(fields[2:])); words > 0 {
		at += 8 + 4*words
	}
	at = (at + 7) &^ 7
	if _, err := l.ReadAt(fields[:], at); err != nil {
		return nil, err
	}
	// The last two bytes would name another algorithm, or entries for more than 4 KiB.
	flags := le.Uint16(fields[4:])
	if flags&^shortEntries != multiBlockFlags || le.Uint16(fields[6:]) != 0 {
		return nil, errUnknownCompression
	}
	file := &lz4File{image: l.image, size: size}
	return file, file.readIndex(at+8, flags&shortEntries != 0)
}

// lz4File reads a compressed file from its start.
type lz4File struct {
	image io.ReaderAt
	size  int64
	// extents have yet to be read, and the first of them is stored from this block on.
	extents []extent
	block   int64
	// unread is what is left of the extent before those.
	unread bytes.Reader
}

// readIndex reads entries in packs, each of which ends with the number of a block. A pack has
// two entries in 8 bytes, or where that is allowed and aligned, sixteen short ones in 32.
func (f *lz4File) readIndex(at int64, short bool) error {
	total := (f.size + blockSize - 1) / blockSize
	var pack [32]byte
	for done := int64(0); done < total; {
		count, bits, length := int64(2), int64(16), int64(8)
		if short && at%32 == 0 && total-done >= 16 {
			count, bits, length = 16, 14, 32
		}
		if _, err := f.image.ReadAt(pack[:length], at); err != nil {
			return err
		}
		if at += length; done == 0 {
			f.block = int64(le.Uint32(pack[length-4:]))
		}
		for i := range min(count, total-done) {
			entry := int64(le.Uint32(pack[i*bits/8:]) >> (i * bits % 8))
			if err := f.addEntry((done+i)*blockSize, entry>>12&3, entry&0xfff); err != nil {
				return err
			}
		}
		done += count
	}
	return nil
}

func (f *lz4File) addEntry(offset, kind, value int64) error {
	switch {
	case kind == beginsPlain || kind == beginsCompressed:
		// The last entry may only mark the file's end.
		if offset+value < f.size {
			f.extents = append(f.extents, extent{start: offset + value, blocks: 1, compressed: kind == beginsCompressed})
		}
	case kind != continues || len(f.extents) == 0:
		return errUnknownCompression
	case value&hasBlockCount != 0:
		f.extents[len(f.extents)-1].blocks = value &^ hasBlockCount
	}
	return nil
}

func (f *lz4File) Read(p []byte) (int, error) {
	if f.unread.Len() == 0 && len(f.extents) > 0 {
		content, err := f.nextExtent()
		if err != nil {
			return 0, fmt.Errorf("read a compressed file of a layer: %w", err)
		}
		f.unread.Reset(content)
	}
	return f.unread.Read(p)
}

func (f *lz4File) nextExtent() ([]byte, error) {
	next, end := f.extents[0], f.size
	if f.extents = f.extents[1:]; len(f.extents) > 0 {
		end = f.extents[0].start
	}
	stored := make([]byte, next.blocks*blockSize)
	if _, err := f.image.ReadAt(stored, f.block*blockSize); err != nil {
		return nil, err
	}
	f.block += next.blocks
	content := make([]byte, end-next.start)
	var (
		n   int
		err error
	)
	if next.compressed {
		n, err = lz4.UncompressBlock(bytes.TrimLeft(stored, "\x00"), content)
	} else {
		n = copy(content, stored)
	}
	if err == nil && n != len(content) {
		err = fmt.Errorf("an extent has %d bytes, and not %d", n, len(content))
	}
	return content, err
}
