package fstree

import (
	"archive/tar"
	"context"
	"io"
	"io/fs"
	"path"
	"time"
)

var (
	tarTypes = map[fs.FileMode]byte{
		0: tar.TypeReg, fs.ModeDir: tar.TypeDir, fs.ModeSymlink: tar.TypeSymlink,
		charDevice: tar.TypeChar, fs.ModeDevice: tar.TypeBlock, fs.ModeNamedPipe: tar.TypeFifo,
	}
	specialBits = map[fs.FileMode]int64{fs.ModeSetuid: 0o4000, fs.ModeSetgid: 0o2000, fs.ModeSticky: 0o1000}
)

// Mode returns the node's type and permissions.
func (n *Node) Mode() fs.FileMode { return n.mode }

// FileMode reads permissions as chmod takes them in octal.
func FileMode(octal uint64) fs.FileMode {
	return (&tar.Header{Mode: int64(octal & 0o7777)}).FileInfo().Mode()
}

// TarOptions modify WriteTar.
type TarOptions struct {
	// Chmod, if set, gives each entry's permissions from its mode.
	Chmod func(fs.FileMode) fs.FileMode
	// NoTimes makes the tar a fingerprint of all but the times.
	NoTimes bool
}

// WriteTar writes each file under its name, and the content of each directory.
func WriteTar(ctx context.Context, w io.Writer, entries []Entry, options TarOptions) error {
	archive := tar.NewWriter(guarded{w, ctx.Err})
	for _, entry := range entries {
		w := tarWriter{options, archive, entry.Owned, map[*Node]string{}}
		if entry.Unpacked {
			w.Chmod = nil
		}
		var err error
		if entry.Node.IsDir() {
			err = w.writeContent(".", entry.Node)
		} else {
			err = w.write(entry.Name, entry.Node)
		}
		if err != nil {
			return err
		}
	}
	return archive.Close()
}

type tarWriter struct {
	TarOptions
	archive *tar.Writer
	owned   bool
	// written has the first name of each file, for its hard links.
	written map[*Node]string
}

func (w tarWriter) writeContent(name string, dir *Node) error {
	for childName, child := range dir.sorted() {
		if err := w.write(path.Join(name, childName), child); err != nil {
			return err
		}
	}
	return nil
}

func (w tarWriter) write(name string, node *Node) error {
	if first, linked := w.written[node]; linked {
		return w.archive.WriteHeader(&tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: first})
	}
	if !node.implied {
		if err := w.archive.WriteHeader(w.header(name, node)); err != nil {
			return err
		}
	}
	if node.IsDir() {
		return w.writeContent(name, node)
	}
	w.written[node] = name
	return node.copyTo(w.archive)
}

func (w tarWriter) header(name string, node *Node) *tar.Header {
	mode := node.mode
	if w.Chmod != nil {
		mode = w.Chmod(mode)
	}
	header := &tar.Header{
		Typeflag: tarTypes[node.mode.Type()], Name: name, Linkname: node.target, Size: node.size, Mode: int64(mode.Perm()),
		Devmajor: int64(node.device >> 8 & 0xfff), Devminor: int64(node.device&0xff | node.device>>12&^0xff),
		PAXRecords: map[string]string{},
	}
	for flag, bit := range specialBits {
		if mode&flag != 0 {
			header.Mode |= bit
		}
	}
	if w.owned {
		header.Uid, header.Gid = node.uid, node.gid
	}
	if !w.NoTimes {
		// Rounding up would make Python's caches stale.
		header.ModTime = node.modified.Truncate(time.Second)
	}
	for key, value := range node.xattrs {
		header.PAXRecords[paxXattr+key] = value
	}
	return header
}
