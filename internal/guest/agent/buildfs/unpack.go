//go:build linux

package buildfs

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"sandbar/internal/guest"
	"sandbar/internal/guest/agent/account"
	"sandbar/internal/guest/agent/machine"
)

const paxXattr = "SCHILY.xattr."

var specialTypes = map[byte]uint32{tar.TypeChar: unix.S_IFCHR, tar.TypeBlock: unix.S_IFBLK, tar.TypeFifo: unix.S_IFIFO}

// Unpack is guest.Client.Unpack.
func Unpack(how guest.Unpacking, body io.Reader) error {
	u := unpacker{Unpacking: how, archive: tar.NewReader(body), dirTimes: map[string]time.Time{}, buffer: make([]byte, 256<<10)}
	if how.Owner != "" {
		owner, err := account.Lookup(how.Owner)
		if err != nil {
			return err
		}
		u.uid, u.gid = owner.UID, owner.GID
	}
	if !strings.HasPrefix(how.Dir, guest.BuildScratch+"/") {
		return withoutMounts(u.run)
	}
	if err := openScratch(); err != nil {
		return err
	}
	return u.run()
}

// withoutMounts runs f with the template's own files as its root, and none of
// the mounts that cover them. Copying a whole image then changes the template's
// /dev and /proc, and not the running guest's.
func withoutMounts(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		// The first thread's root is the one that other programs see as the agent's.
		if unix.Gettid() == unix.Getpid() {
			defer runtime.UnlockOSThread()
			done <- withoutMounts(f)
			return
		}
		// The thread stays locked, so it ends with this goroutine.
		err := enterBareRoot()
		if err == nil {
			err = f()
		}
		done <- err
	}()
	return <-done
}

func enterBareRoot() error {
	root, err := unix.OpenTree(unix.AT_FDCWD, "/", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return fmt.Errorf("clone the root: %w", err)
	}
	defer func() { _ = unix.Close(root) }()
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return fmt.Errorf("give a thread a root of its own: %w", err)
	}
	if err := unix.Fchdir(root); err != nil {
		return fmt.Errorf("enter the root: %w", err)
	}
	return unix.Chroot(".")
}

type unpacker struct {
	guest.Unpacking
	uid, gid int
	archive  *tar.Reader
	buffer   []byte
	// dirTimes are set last, since each entry changes its directory's.
	dirTimes map[string]time.Time
}

func (u *unpacker) run() error {
	made, err := u.makeDir(u.Dir)
	if made && u.DirMode != nil {
		err = errors.Join(err, os.Chmod(u.Dir, *u.DirMode))
	}
	for err == nil {
		var header *tar.Header
		if header, err = u.archive.Next(); err == nil {
			err = u.extract(header)
		}
	}
	if !errors.Is(err, io.EOF) {
		return err
	}
	for name, modified := range u.dirTimes {
		if err := os.Chtimes(name, time.Time{}, modified); err != nil {
			return err
		}
	}
	return nil
}

// makeDir makes a directory and its parents, unless there is one or a link to one.
func (u *unpacker) makeDir(name string) (made bool, _ error) {
	if info, err := os.Stat(name); err == nil && !info.IsDir() {
		return false, fmt.Errorf("%s is %w", name, guest.ErrNotDir)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	if _, err := u.makeDir(path.Dir(name)); err != nil {
		return false, err
	}
	if err := os.Mkdir(name, 0o755); err != nil {
		return false, err
	}
	return true, os.Lchown(name, u.uid, u.gid)
}

func (u *unpacker) extract(header *tar.Header) error {
	name := path.Join(u.Dir, header.Name)
	if u.Owner != "" {
		header.Uid, header.Gid = u.uid, u.gid
	}
	if header.Typeflag == tar.TypeDir {
		return u.extractDir(name, header)
	}
	// The tar need not list a directory.
	if dir := path.Dir(name); u.dirTimes[dir].IsZero() {
		if _, err := u.makeDir(dir); err != nil {
			return err
		}
	}
	switch err := unix.Unlink(name); {
	case errors.Is(err, unix.EBUSY): // /etc/hosts and its kin, which the agent generates
		return nil
	case errors.Is(err, unix.EISDIR) && (u.Replace || onlySkeleton(name)):
		return u.replaceDir(name, header)
	case err != nil && !errors.Is(err, unix.ENOENT):
		return &fs.PathError{Op: "replace", Path: name, Err: err}
	}
	return u.extractFile(name, header)
}

// onlySkeleton says that a directory holds nothing but the agent's mount points. In
// Docker it would not be there, so a copy may put Debian's link /lib in its place.
func onlySkeleton(dir string) bool {
	return filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && (!entry.IsDir() || !machine.InSkeleton(name)) {
			return fs.ErrExist
		}
		return err
	}) == nil
}

func (u *unpacker) replaceDir(name string, header *tar.Header) error {
	maps.DeleteFunc(u.dirTimes, func(dir string, _ time.Time) bool { return strings.HasPrefix(dir+"/", name+"/") })
	replace := func() error {
		if err := os.RemoveAll(name); err != nil {
			return err
		}
		return u.extractFile(name, header)
	}
	// The mounts cannot be reached from this thread's root, and a new goroutine has the agent's.
	done := make(chan error)
	go func() { done <- machine.MakeWay(name, func() error { return withoutMounts(replace) }) }()
	return <-done
}

// extractFile makes anything but a directory, under a name that is free.
func (u *unpacker) extractFile(name string, header *tar.Header) error {
	if header.Typeflag == tar.TypeLink {
		return os.Link(path.Join(u.Dir, header.Linkname), name)
	}
	if err := u.create(name, header); err != nil {
		return err
	}
	modified := unix.NsecToTimespec(header.ModTime.UnixNano())
	return errors.Join(describe(name, header), unix.UtimesNanoAt(unix.AT_FDCWD, name, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW))
}

func (u *unpacker) extractDir(name string, header *tar.Header) error {
	made, err := u.makeDir(name)
	if u.Replace && errors.Is(err, guest.ErrNotDir) && os.Remove(name) == nil {
		made, err = u.makeDir(name)
	}
	if err != nil {
		return err
	}
	// What a link leads to, such as /usr/lib for /lib, takes the content and is otherwise left alone.
	if info, err := os.Lstat(name); err != nil || !info.IsDir() {
		return err
	}
	if !made && u.KeepDirOwners {
		header.Uid, header.Gid = -1, -1
	}
	u.dirTimes[name] = header.ModTime
	return describe(name, header)
}

func (u *unpacker) create(name string, header *tar.Header) error {
	if header.Typeflag == tar.TypeSymlink {
		return os.Symlink(header.Linkname, name)
	}
	if kind, special := specialTypes[header.Typeflag]; special {
		return unix.Mknod(name, kind, int(unix.Mkdev(uint32(header.Devmajor), uint32(header.Devminor))))
	}
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	// The wrapper hides ReadFrom, which would make a buffer for each file.
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, u.archive, u.buffer)
	return errors.Join(err, file.Close())
}

// describe sets the owner first, because that clears setuid bits and capabilities.
func describe(name string, header *tar.Header) error {
	if err := os.Lchown(name, header.Uid, header.Gid); err != nil || header.Typeflag == tar.TypeSymlink {
		return err
	}
	for key, value := range header.PAXRecords {
		if attribute, ok := strings.CutPrefix(key, paxXattr); ok {
			if err := unix.Setxattr(name, attribute, []byte(value), 0); err != nil && !errors.Is(err, unix.EOPNOTSUPP) {
				return &fs.PathError{Op: "set " + attribute + " of", Path: name, Err: err}
			}
		}
	}
	return os.Chmod(name, header.FileInfo().Mode())
}
