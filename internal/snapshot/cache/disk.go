package cache

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"sandbar/internal/snapshot"
)

// An entry is a directory with a manifest and a file for each part. It appears
// and disappears by a rename, so a crash leaves it whole or absent.
const (
	manifestFile = "manifest"
	diskSuffix   = ".disk"
	tempPrefix   = "tmp-"
)

// sealed is the modification time of every part in the cache.
var sealed = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

// stored describes an entry on disk.
type stored struct {
	files []os.FileInfo
	usage int64
	packs []string
}

func (c *Cache) entryDir(k key) string {
	name := strings.ReplaceAll(k.ref, "/", "+")
	if k.diskOnly {
		name += diskSuffix
	}
	return filepath.Join(c.dir, name)
}

func keyOf(dirName string) key {
	name, diskOnly := strings.CutSuffix(dirName, diskSuffix)
	return key{ref: strings.ReplaceAll(name, "+", "/"), diskOnly: diskOnly}
}

func (c *Cache) path(k key, part snapshot.Part) string {
	return filepath.Join(c.entryDir(k), string(part))
}

// paths returns the files that an entry for k has in dir.
func (k key) paths(dir string, m *snapshot.Manifest) snapshot.Paths {
	paths := snapshot.Paths{}
	for _, f := range m.Files {
		if !k.diskOnly || f.Part == snapshot.Disk {
			paths[f.Part] = filepath.Join(dir, string(f.Part))
		}
	}
	return paths
}

func (c *Cache) tempName() string { return filepath.Join(c.dir, tempPrefix+rand.Text()) }

func (c *Cache) readManifest(k key) (*snapshot.Manifest, error) {
	data, err := os.ReadFile(filepath.Join(c.entryDir(k), manifestFile))
	if err != nil {
		return nil, err
	}
	return snapshot.Decode(k.ref, data)
}

// load finds the entries that an earlier process left. c.mu is held.
func (c *Cache) load() error {
	top := filepath.Dir(c.dir)
	if err := errors.Join(os.MkdirAll(c.dir, 0o700), os.Chmod(top, 0o700)); err != nil {
		return err
	}
	boots, err := os.ReadDir(top)
	if err != nil {
		return err
	}
	for _, boot := range boots {
		if dir := filepath.Join(top, boot.Name()); dir != c.dir {
			c.trash = append(c.trash, dir)
		}
	}
	entries, err := os.ReadDir(c.dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if s, err := c.loadSlot(entry); err == nil {
			c.slots[s.key] = s
		} else {
			c.trash = append(c.trash, filepath.Join(c.dir, entry.Name()))
		}
	}
	return nil
}

func (c *Cache) loadSlot(entry os.DirEntry) (*slot, error) {
	k := keyOf(entry.Name())
	m, err := c.readManifest(k)
	if err != nil {
		return nil, err
	}
	info, err := entry.Info()
	if err != nil {
		return nil, err
	}
	s := &slot{key: k, used: info.ModTime()}
	s.stored, err = measure(c.entryDir(k), k, m)
	return s, err
}

// measure describes the entry in dir. Its files must be as long as m says, and
// still sealed.
func measure(dir string, k key, m *snapshot.Manifest) (*stored, error) {
	written, err := os.Stat(filepath.Join(dir, manifestFile))
	if err != nil {
		return nil, err
	}
	st := &stored{files: []os.FileInfo{written}, packs: m.Packs}
	for part, path := range k.paths(dir, m) {
		info, err := os.Stat(path)
		if err != nil {
			return nil, err
		}
		if info.Size() != m.File(part).Size || !info.ModTime().Equal(sealed) {
			return nil, fmt.Errorf("%s has changed since it was saved", path)
		}
		st.files = append(st.files, info)
	}
	for _, info := range st.files {
		if stat, ok := info.Sys().(*syscall.Stat_t); ok {
			st.usage += stat.Blocks * 512
		}
	}
	return st, nil
}

func (st *stored) intact(dir string) bool {
	for _, was := range st.files {
		is, err := os.Stat(filepath.Join(dir, was.Name()))
		if err != nil || is.Size() != was.Size() || !is.ModTime().Equal(was.ModTime()) {
			return false
		}
	}
	return true
}

// publish makes k's entry from the files that fill creates. If the entry
// appears meanwhile, that one stays, since its files may be in use.
func (c *Cache) publish(k key, m *snapshot.Manifest, fill func(snapshot.Paths) error) error {
	temp := c.tempName()
	if err := os.MkdirAll(temp, 0o700); err != nil {
		return err
	}
	defer os.RemoveAll(temp)
	paths := k.paths(temp, m)
	if err := fill(paths); err != nil {
		return err
	}
	for _, path := range paths {
		// An adopted file may belong to a jail's user, who could make it writable.
		if err := errors.Join(os.Chown(path, os.Geteuid(), os.Getegid()), os.Chmod(path, 0o444)); err != nil {
			return err
		}
		// Whatever the clock does, a later write then shows in the file's time.
		if err := os.Chtimes(path, time.Time{}, sealed); err != nil {
			return err
		}
	}
	data, err := m.Encode()
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(temp, manifestFile), data, 0o400); err != nil {
		return err
	}
	st, err := measure(temp, k, m)
	if err != nil {
		return err
	}

	c.mu.Lock()
	s, release := c.hold(k)
	defer release()
	defer c.unlock()
	if c.present(s) {
		return nil
	}
	if err := os.Rename(temp, c.entryDir(k)); err != nil {
		return err
	}
	s.stored = st
	return nil
}

// discard takes s off the disk. c.mu is held.
func (c *Cache) discard(s *slot) {
	if s.stored == nil {
		return
	}
	s.stored = nil
	if temp := c.tempName(); os.Rename(c.entryDir(s.key), temp) == nil {
		c.trash = append(c.trash, temp)
	} else {
		_ = os.RemoveAll(c.entryDir(s.key)) // It is gone already, or the disk is too full for a rename.
	}
}
