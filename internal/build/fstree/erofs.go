package fstree

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"time"

	"github.com/erofs/go-erofs"
)

const (
	blockSize   = 4096
	opaqueXattr = "trusted.overlay.opaque"
)

// specialTypes are stat's type bits.
var specialTypes = map[fs.FileMode]uint16{charDevice: 0o020000, fs.ModeDevice: 0o060000, fs.ModeNamedPipe: 0o010000}

// WriteEROFS writes a layer for overlayfs to a new file. Equal trees give equal bytes.
func (n *Node) WriteEROFS(file string) (err error) {
	out, err := os.OpenFile(file, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	w := imageWriter{
		image: erofs.Create(out, erofs.WithBlockSize(blockSize), erofs.WithBuildTime(0, 0), erofs.WithTempDir(filepath.Dir(file))),
		names: map[*Node][]string{},
	}
	err = w.addContent("/", n)
	for _, names := range w.names {
		err = errors.Join(err, w.image.SetNlink(names[0], uint32(len(names))))
	}
	if err = errors.Join(err, w.image.Close()); err == nil {
		err = joinLinks(out, n)
	}
	if err != nil {
		return fmt.Errorf("write the EROFS image: %w", err)
	}
	return nil
}

type imageWriter struct {
	image *erofs.Writer
	// names lists where each node that is not a directory appears.
	names map[*Node][]string
}

func (w imageWriter) addContent(dir string, parent *Node) error {
	if parent.opaque {
		parent.DropWhiteouts()
	}
	for name, node := range parent.sorted() {
		name = path.Join(dir, name)
		if !node.IsDir() {
			if w.names[node] = append(w.names[node], name); len(w.names[node]) > 1 {
				node = &Node{mode: node.mode, target: node.target} // joinLinks replaces it
			}
		}
		if err := w.add(name, node); err != nil {
			return err
		}
	}
	return nil
}

func (w imageWriter) add(name string, node *Node) (err error) {
	switch node.mode.Type() {
	case 0:
		err = w.addFile(name, node)
	case fs.ModeSymlink:
		err = w.image.Symlink(node.target, name)
	case fs.ModeDir:
		if err = w.image.Mkdir(name, 0); err == nil {
			err = w.addContent(name, node)
		}
	default:
		err = w.image.Mknod(name, specialTypes[node.mode.Type()], node.device)
	}
	if err != nil {
		return err
	}
	for key, value := range node.xattrs {
		err = errors.Join(err, w.image.Setxattr(name, key, value))
	}
	if node.opaque {
		err = errors.Join(err, w.image.Setxattr(name, opaqueXattr, "y"))
	}
	modified := time.Unix(max(0, node.modified.Unix()), int64(node.modified.Nanosecond()))
	return errors.Join(err, w.image.Chmod(name, node.mode), w.image.Chown(name, node.uid, node.gid), w.image.Chtimes(name, modified, modified))
}

func (w imageWriter) addFile(name string, node *Node) error {
	file, err := w.image.Create(name)
	if err != nil {
		return err
	}
	return errors.Join(node.copyTo(file), file.Close())
}

func (n *Node) copyTo(w io.Writer) error {
	if n.size == 0 {
		return nil
	}
	content, err := n.open()
	if err == nil {
		_, err = io.CopyN(w, content, n.size)
	}
	return err
}

// ReadEROFS reads what WriteEROFS wrote, or a built-in template's layer. The tree's content stays in image.
func ReadEROFS(image io.ReaderAt) (*Node, error) {
	compressed, err := openLZ4Image(image)
	if err != nil {
		return nil, fmt.Errorf("read the EROFS image: %w", err)
	}
	files, err := erofs.Open(compressed)
	if err != nil {
		return nil, fmt.Errorf("open the EROFS image: %w", err)
	}
	root := NewDir()
	return root, imageReader{files, compressed, map[int64]*Node{}}.readContent(".", root)
}

type imageReader struct {
	files      fs.FS
	compressed *lz4Image
	inodes     map[int64]*Node
}

func (r imageReader) readContent(dir string, parent *Node) error {
	entries, err := fs.ReadDir(r.files, dir)
	for _, entry := range entries {
		if parent.children[entry.Name()], err = r.read(path.Join(dir, entry.Name())); err != nil {
			break
		}
	}
	return err
}

// statEROFS returns a node that has no content yet.
func statEROFS(files fs.FS, name string) (*Node, *erofs.Stat, error) {
	info, err := fs.Lstat(files, name)
	if err != nil {
		return nil, nil, err
	}
	stat, ok := info.Sys().(*erofs.Stat)
	if !ok {
		return nil, nil, fmt.Errorf("%s has no inode", name)
	}
	node := &Node{
		mode: stat.Mode, uid: int(stat.UID), gid: int(stat.GID), modified: info.ModTime(),
		xattrs: maps.Clone(stat.Xattrs), opaque: stat.Xattrs[opaqueXattr] == "y",
	}
	maps.DeleteFunc(node.xattrs, func(name, _ string) bool { return !keptXattr(name) })
	return node, stat, nil
}

func (r imageReader) read(name string) (*Node, error) {
	node, stat, err := statEROFS(r.files, name)
	if err != nil {
		return nil, err
	}
	if linked := r.inodes[stat.Ino]; linked != nil {
		return linked, nil
	}
	r.inodes[stat.Ino] = node
	switch node.mode.Type() {
	case 0:
		node.size, node.open = stat.Size, func() (io.Reader, error) { return r.files.Open(name) }
		if stat.InodeLayout == compactLayout {
			node.open = func() (io.Reader, error) { return r.compressed.open(stat.Ino, node.size) }
		}
	case fs.ModeSymlink:
		node.target, err = fs.ReadLink(r.files, name)
	case fs.ModeDir:
		node.children = map[string]*Node{}
		err = r.readContent(name, node)
	default:
		node.device = stat.Rdev
	}
	return node, err
}
