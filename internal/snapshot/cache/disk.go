package cache

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"sandbar/internal/snapshot"
)

// An entry is a directory with a manifest and a file for each part. It appears
// and disappears by a rename, so a crash leaves it whole or absent.
const (
	manifestFile = "manifest"
	diskSuffix   = ".disk"
	tempPrefix   = "tmp-"
)

// stored describes an entry on disk.
type stored struct {
	sizes map[string]int64 // by file name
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

// measure describes the entry in dir, whose files must be as long as m says.
func measure(dir string, k key, m *snapshot.Manifest) (*stored, error) {
	st := &stored{sizes: map[string]int64{}, packs: m.Packs}
	names := []string{manifestFile}
	for part := range k.paths(dir, m) {
		names = append(names, string(part))
	}
	for _, name := range names {
		path := filepath.Join(dir, name)
		var stat syscall.Stat_t
		if err := syscall.Stat(path, &stat); err != nil {
			return nil, &os.PathError{Op: "stat", Path: path, Err: err}
		}
		if f := m.File(snapshot.Part(name)); f != nil && f.Size != stat.Size {
			return nil, &os.PathError{Op: "check length of", Path: path, Err: snapshot.ErrCorrupt}
		}
		st.sizes[name] = stat.Size
		st.usage += stat.Blocks * 512
	}
	return st, nil
}

func (st *stored) intact(dir string) bool {
	for name, size := range st.sizes {
		if info, err := os.Stat(filepath.Join(dir, name)); err != nil || info.Size() != size {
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
