package cli

import (
	"archive/tar"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"time"

	"sandbar/internal/client"
)

// maxSkippedNames bounds what a guest can make us remember and print.
const maxSkippedNames = 20

// download follows a source that is a link, in the guest. Copied as a link it
// would lie where the user points, and lead the next copy anywhere.
func (cp *copier) download(source, destination string) error {
	name := entryName(source) // from the user: the guest has no say in it
	resolved, info, err := cp.resolve(source)
	switch {
	case err != nil:
		return err
	case info.Type == "":
		return fmt.Errorf("the sandbox has no file or folder %s", source)
	case info.Type == client.TypeDirectory:
		return cp.downloadFolder(resolved, info, name, destination)
	case name == "":
		return fmt.Errorf("%s is not a folder", source)
	}
	content, err := cp.client.Download(cp.cmd.Context(), cp.at(resolved))
	if err != nil {
		return err
	}
	defer content.Close()
	cp.progress.total.Store(info.Size)
	header := &tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: int64(info.Mode.Perm()), Size: info.Size, ModTime: info.ModifiedAt}
	if destination == "-" {
		archive := tar.NewWriter(cp.cmd.OutOrStdout())
		if err := copyEntry(archive, header, cp.counted(content)); err != nil {
			return err
		}
		return archive.Close()
	}
	return saveFile(header, cp.counted(content), destination)
}

func saveFile(header *tar.Header, content io.Reader, destination string) error {
	folder, name := destination, header.Name
	switch existing, err := os.Stat(destination); {
	case errors.Is(err, fs.ErrNotExist):
		if folder, name = filepath.Split(destination); name == "" {
			return fmt.Errorf("there is no folder %s", destination)
		}
	case err != nil:
		return err
	case existing.Mode().IsRegular():
		target, err := filepath.EvalSymlinks(destination)
		if err != nil {
			return err
		}
		folder, name = filepath.Split(target)
	case !existing.IsDir(): // a device or a pipe, which must not be replaced
		file, err := os.OpenFile(destination, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, content)
		return errors.Join(err, file.Close())
	}
	root, err := os.OpenRoot(cmp.Or(folder, "."))
	if err != nil {
		return err
	}
	defer root.Close()
	return place(root, name, header, content)
}

func (cp *copier) downloadFolder(source string, info client.FileInfo, name, destination string) error {
	content, err := cp.client.DownloadTar(cp.cmd.Context(), cp.at(source))
	if err != nil {
		return err
	}
	defer content.Close()
	archive := tar.NewReader(cp.counted(content))
	if destination == "-" {
		top := &tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: int64(info.Mode.Perm()), ModTime: info.ModifiedAt}
		return repack(tar.NewWriter(cp.cmd.OutOrStdout()), archive, top)
	}
	root, err := openTarget(destination, name, info.Mode.Perm()|0o700)
	if err != nil {
		return err
	}
	defer root.Close()
	return eachEntry(archive, func(header *tar.Header) error {
		switch name := filepath.FromSlash(header.Name); header.Typeflag {
		case tar.TypeDir:
			return root.MkdirAll(name, header.FileInfo().Mode().Perm()|0o700)
		case tar.TypeReg, tar.TypeSymlink, tar.TypeLink:
			return place(root, name, header, archive)
		}
		if len(cp.skipped) < maxSkippedNames {
			cp.skipped = append(cp.skipped, header.Name)
		}
		return nil
	})
}

// openTarget makes the folder that a copy goes into, beyond which nothing can then be written.
func openTarget(destination, name string, mode fs.FileMode) (*os.Root, error) {
	existing, err := os.Stat(destination)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = os.Mkdir(destination, mode)
	case err != nil:
	case !existing.IsDir():
		err = fmt.Errorf("cannot copy a folder over the file %s", destination)
	case name != "":
		destination = filepath.Join(destination, name)
		if existing, err = os.Lstat(destination); err != nil {
			err = os.Mkdir(destination, mode)
		} else if !existing.IsDir() { // an earlier copy may have left a link there
			err = fmt.Errorf("cannot copy a folder over the file or link %s", destination)
		}
	}
	if err != nil {
		return nil, err
	}
	return os.OpenRoot(destination)
}

// eachEntry visits a guest's archive, and stops at a name that leads out of it.
func eachEntry(archive *tar.Reader, visit func(*tar.Header) error) error {
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("read the sandbox's archive: %w", err)
		}
		if header.Name = path.Clean(header.Name); !filepath.IsLocal(header.Name) || header.Typeflag == tar.TypeLink && !filepath.IsLocal(header.Linkname) {
			return fmt.Errorf("the sandbox's entry %q leads out of the folder, or cannot be a name here", header.Name)
		}
		if err := visit(header); err != nil {
			return fmt.Errorf("copy %q: %w", header.Name, err)
		}
	}
}

// place makes a file or link beside name and renames it. So a cut transfer
// leaves the old file, and nothing is written through a link at name.
func place(root *os.Root, name string, header *tar.Header, content io.Reader) (err error) {
	draft := filepath.Join(filepath.Dir(name), ".sandbar-"+rand.Text())
	defer root.Remove(draft) //nolint:errcheck // the rename has usually taken it
	switch header.Typeflag {
	case tar.TypeSymlink:
		err = root.Symlink(header.Linkname, draft)
	case tar.TypeLink:
		err = root.Link(filepath.FromSlash(header.Linkname), draft)
	default:
		var file *os.File
		if file, err = root.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, header.FileInfo().Mode().Perm()); err == nil {
			_, err = io.Copy(file, content)
			err = errors.Join(err, file.Close(), root.Chtimes(draft, time.Time{}, header.ModTime))
		}
	}
	if err != nil {
		return err
	}
	return root.Rename(draft, name)
}

// repack passes an archive on with its entries below top, unless that has no name.
func repack(to *tar.Writer, from *tar.Reader, top *tar.Header) error {
	prefix := ""
	if top.Name != "/" {
		prefix = top.Name
		if err := to.WriteHeader(top); err != nil {
			return err
		}
	}
	err := eachEntry(from, func(header *tar.Header) error {
		header.Name, header.Format = prefix+header.Name, tar.FormatUnknown
		switch header.Typeflag {
		case tar.TypeDir:
			header.Name += "/"
		case tar.TypeLink:
			header.Linkname = prefix + header.Linkname
		}
		return copyEntry(to, header, from)
	})
	if err != nil {
		return err
	}
	return to.Close()
}

func copyEntry(to *tar.Writer, header *tar.Header, content io.Reader) error {
	err := to.WriteHeader(header)
	if err == nil {
		_, err = io.Copy(to, content)
	}
	return err
}
