package fstree

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"slices"
)

// The EROFS writer cannot make hard links, so each name of a file but the first
// is written as a placeholder, and its directory entry is then pointed at the
// first one's inode. These are the parts of the disk format that this takes.
const (
	superblockAt = 1024
	inodeSlot    = 32 // an inode's number counts these; an extended inode takes two
	direntSize   = 12
	layoutInline = 2
)

var le = binary.LittleEndian

type linker struct {
	image  *os.File
	inodes int64 // where inode 0 is
	first  map[*Node]uint64
}

func joinLinks(image *os.File, root *Node) error {
	var super [44]byte
	if _, err := image.ReadAt(super[:], superblockAt); err != nil {
		return err
	}
	l := linker{image, int64(le.Uint32(super[40:])) * blockSize, map[*Node]uint64{}}
	return l.join(root, uint64(le.Uint16(super[14:])))
}

// join visits the names in the order in which they were written.
func (l linker) join(dir *Node, inode uint64) error {
	data, at, err := l.readDir(inode)
	if err != nil {
		return err
	}
	dirents, changed := index(data), false
	for name, node := range dir.sorted() {
		dirent, ok := dirents[name]
		if !ok {
			return fmt.Errorf("inode %d lacks the entry %q", inode, name)
		}
		if first, seen := l.first[node]; seen {
			le.PutUint64(dirent, first)
			changed = true
		} else if !node.IsDir() {
			l.first[node] = le.Uint64(dirent)
		} else if err := l.join(node, le.Uint64(dirent)); err != nil {
			return err
		}
	}
	if changed {
		_, err = l.image.WriteAt(data, at)
	}
	return err
}

// readDir returns a directory's entries and where they lie. The writer puts all
// of them right after the inode, or all in blocks of their own.
func (l linker) readDir(number uint64) (data []byte, at int64, err error) {
	var inode [inodeSlot]byte
	at = l.inodes + int64(number)*inodeSlot
	if _, err := l.image.ReadAt(inode[:], at); err != nil {
		return nil, 0, err
	}
	format, xattrWords := int64(le.Uint16(inode[0:])), int64(le.Uint16(inode[2:]))
	if format>>1&7 == layoutInline {
		if at += inodeSlot << (format & 1); xattrWords > 0 {
			at += 12 + 4*(xattrWords-1)
		}
	} else {
		at = int64(le.Uint32(inode[16:])) * blockSize
	}
	data = make([]byte, le.Uint32(inode[8:]))
	_, err = l.image.ReadAt(data, at)
	return data, at, err
}

// index maps each name to its entry. A block holds entries and then their names.
func index(data []byte) map[string][]byte {
	dirents := map[string][]byte{}
	for block := range slices.Chunk(data, blockSize) {
		end := len(bytes.TrimRight(block, "\x00"))
		for at := int(le.Uint16(block[8:])) - direntSize; at >= 0; at -= direntSize {
			start := int(le.Uint16(block[at+8:]))
			dirents[string(block[start:end])], end = block[at:], start
		}
	}
	return dirents
}
