package cache

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"sandbar/internal/snapshot"
)

// An entry is a directory. It appears and disappears by a rename, so a crash leaves it whole or absent.
const (
	// manifestFile is a sparse copy of the manifest; see snapshot.Copies.
	manifestFile = "manifest"
	dataFile     = "data"
	// sourceFile is in a partial entry alone.
	sourceFile    = "source.json"
	partialPrefix = "partial-"
	tempPrefix    = "tmp-"
)

// sealed is the modification time of every whole entry's data.
var sealed = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

// stored describes an entry on disk.
type stored struct {
	// fixed is the file that must not change: a whole entry's data, or a partial one's source.
	fixed os.FileInfo
	usage int64
	// packs is nil for a blob, which shares none.
	packs []string
}

func (c *Cache) entryDir(k key) string {
	if k.partial {
		return partialDir(c.dir, k.ID())
	}
	return filepath.Join(c.dir, strings.ReplaceAll(k.Ref, "/", "+")+"."+string(k.Part))
}

func (c *Cache) dataPath(k key) string { return filepath.Join(c.entryDir(k), dataFile) }

func (c *Cache) tempName() string { return filepath.Join(c.dir, tempPrefix+rand.Text()) }

// reader reads k's blocks from the entry in dir, and from S3.
func (c *Cache) reader(k key, dir string) *snapshot.Reader {
	return c.store.Reader(k.Ref, k.Part, copiesIn(dir))
}

func copiesIn(dir string) snapshot.Copies {
	return snapshot.Copies{Manifest: filepath.Join(dir, manifestFile), Data: filepath.Join(dir, dataFile)}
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
	name, part, _ := strings.Cut(entry.Name(), ".")
	k := key{File: File{strings.ReplaceAll(name, "+", "/"), snapshot.Part(part)}}
	if strings.HasPrefix(name, partialPrefix) {
		from, err := readSource(filepath.Join(c.dir, entry.Name()))
		if err != nil {
			return nil, err
		}
		k = key{File: from.File, partial: true}
	}
	info, err := entry.Info()
	if err != nil {
		return nil, err
	}
	s := &slot{key: k, used: info.ModTime()}
	s.stored, err = measure(c.entryDir(k), k)
	return s, errors.Join(err, k.check())
}

// measure describes the entry in dir. A whole one's data must be as long as its manifest says, and still sealed.
func measure(dir string, k key) (st *stored, err error) {
	st = &stored{usage: usageOf(dir)}
	index, indexErr := snapshot.ReadIndex(k.Ref, filepath.Join(dir, manifestFile))
	if indexErr == nil && k.Part != snapshot.Content {
		st.packs = index.Packs()
	}
	if k.partial {
		st.fixed, err = os.Stat(filepath.Join(dir, sourceFile))
		return st, err
	}
	st.fixed, err = os.Stat(filepath.Join(dir, dataFile))
	if err := errors.Join(err, indexErr); err != nil {
		return nil, err
	}
	if file := index.File(k.Part); file == nil || st.fixed.Size() != file.Size || !st.fixed.ModTime().Equal(sealed) {
		return nil, fmt.Errorf("%s has changed since it was saved", dir)
	}
	return st, nil
}

// remeasure needs c.mu.
func (c *Cache) remeasure(s *slot) {
	if s.partial && s.stored != nil {
		s.stored.usage = usageOf(c.entryDir(s.key))
	}
}

// usageOf counts allocated bytes, not holes.
func usageOf(dir string) (bytes int64) {
	for _, name := range []string{manifestFile, dataFile} {
		var stat syscall.Stat_t
		if syscall.Stat(filepath.Join(dir, name), &stat) == nil {
			bytes += stat.Blocks * 512
		}
	}
	return bytes
}

func (st *stored) intact(dir string) bool {
	is, err := os.Stat(filepath.Join(dir, st.fixed.Name()))
	return err == nil && is.Size() == st.fixed.Size() && is.ModTime().Equal(st.fixed.ModTime())
}

// publish makes k's entry, with the data that fill creates in its directory. index and fill may
// be nil for a partial one. If the entry appears meanwhile, that one stays, since it may be in use.
func (c *Cache) publish(k key, index *snapshot.Index, fill func(dir string) error) (err error) {
	temp := c.tempName()
	if err := os.MkdirAll(temp, 0o700); err != nil {
		return err
	}
	defer os.RemoveAll(temp)
	if index != nil {
		err = index.WriteFile(filepath.Join(temp, manifestFile))
	}
	if err == nil && fill != nil {
		err = fill(temp)
	}
	if err != nil {
		return err
	}
	if k.partial {
		err = c.writeSource(temp, k, index)
	} else {
		err = seal(filepath.Join(temp, dataFile))
	}
	if err != nil {
		return err
	}
	st, err := measure(temp, k)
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

func seal(path string) error {
	// An adopted file may belong to a jail's user, who could make it writable.
	if err := errors.Join(os.Chown(path, os.Geteuid(), os.Getegid()), os.Chmod(path, 0o444)); err != nil {
		return err
	}
	// Whatever the clock does, a later write then shows in the file's time.
	return os.Chtimes(path, time.Time{}, sealed)
}

// source tells the block server what a partial entry is a part of.
type source struct {
	File
	// Relatives are the paths of other entries' data.
	Relatives []string `json:"relatives,omitempty"`
}

func (c *Cache) writeSource(dir string, k key, index *snapshot.Index) error {
	from := source{File: k.File}
	if index != nil {
		for _, relative := range c.relatives(k, index.Packs()) {
			from.Relatives = append(from.Relatives, c.dataPath(relative))
		}
	}
	data, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, sourceFile), data, 0o400)
}

func readSource(dir string) (from source, _ error) {
	data, err := os.ReadFile(filepath.Join(dir, sourceFile))
	if err != nil {
		return from, err
	}
	return from, json.Unmarshal(data, &from)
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
