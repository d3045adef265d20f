// Package image builds what a guest boots from: the kernel with its modules, the
// initramfs, the built-in templates' layers, and the empty writable disk.
//
// Kernel and templates come from Debian's signed archive, whatever the machine's
// own apt sources are. They are built once for each recipe and then kept.
package image

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/caarlos0/env/v11"
	"github.com/gofrs/flock"
)

// Settings says where images come from and where they are kept.
type Settings struct {
	// CacheDir defaults to "sandbar" in the user's cache directory.
	CacheDir       string `env:"SANDBAR_CACHE_DIR"`
	Mirror         string `env:"SANDBAR_DEBIAN_MIRROR" envDefault:"http://deb.debian.org/debian"`
	SecurityMirror string `env:"SANDBAR_DEBIAN_SECURITY_MIRROR" envDefault:"http://deb.debian.org/debian-security"`
}

// File is a built file in the cache. It must not be altered.
type File struct {
	Path   string
	Digest string // "sha256:" and 64 hex digits
	Size   int64
}

// Cache builds images on demand. Any number of goroutines and processes may
// share its directory.
type Cache struct {
	settings Settings

	mu       sync.Mutex
	progress io.Writer
}

// Open returns the cache that the environment's Settings describe. Lines of
// progress go to progress, and only when something has to be built.
func Open(progress io.Writer) (*Cache, error) {
	settings, err := env.ParseAs[Settings]()
	if err != nil {
		return nil, fmt.Errorf("read image settings: %w", err)
	}
	if settings.CacheDir == "" {
		home, err := os.UserCacheDir()
		if err != nil {
			return nil, fmt.Errorf("find a cache directory (set SANDBAR_CACHE_DIR): %w", err)
		}
		settings.CacheDir = filepath.Join(home, "sandbar")
	}
	if settings.CacheDir, err = filepath.Abs(settings.CacheDir); err != nil {
		return nil, fmt.Errorf("find the cache directory: %w", err)
	}
	return &Cache{settings: settings, progress: progress}, nil
}

func (c *Cache) report(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, _ = fmt.Fprintf(c.progress, format+"\n", args...)
}

// entry is a directory of built files. It appears whole, by a rename.
type entry struct {
	dir   string
	files map[string]File
}

const indexName = "index.json"

// A builder puts its results in out and anything temporary in work.
type builder func(ctx context.Context, out, work string) error

// ensure returns the entry for inputs, and builds it if it is missing.
func (c *Cache) ensure(ctx context.Context, name string, inputs any, build builder) (entry, error) {
	encoded, err := json.Marshal(inputs)
	if err != nil {
		return entry{}, fmt.Errorf("hash the recipe of %s: %w", name, err)
	}
	key := sha256.Sum256(encoded)
	images := filepath.Join(c.settings.CacheDir, "images")
	dir := filepath.Join(images, name+"-"+hex.EncodeToString(key[:8]))
	if found, err := readEntry(dir); err == nil {
		return found, nil
	}

	if err := os.MkdirAll(images, 0o755); err != nil {
		return entry{}, fmt.Errorf("create the image cache: %w", err)
	}
	// One lock and one staging directory serve all of a name's recipes, so
	// each build also clears what a killed one left.
	lock := flock.New(filepath.Join(images, "."+name+".lock"))
	locked, err := lock.TryLock()
	if err == nil && !locked {
		c.report("%s: waiting for another process that is building it", name)
		_, err = lock.TryLockContext(ctx, 100*time.Millisecond)
	}
	if err != nil {
		return entry{}, fmt.Errorf("lock %s in the image cache: %w", name, err)
	}
	defer lock.Close()
	if found, err := readEntry(dir); err == nil {
		return found, nil
	}
	if err := buildEntry(ctx, dir, filepath.Join(images, "."+name+".staging"), build); err != nil {
		return entry{}, fmt.Errorf("build %s: %w", name, err)
	}
	return readEntry(dir)
}

func buildEntry(ctx context.Context, dir, staging string, build builder) (err error) {
	if err := errors.Join(os.RemoveAll(staging), os.RemoveAll(dir)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(staging)) }()
	out, work := filepath.Join(staging, "out"), filepath.Join(staging, "work")
	if err := errors.Join(os.MkdirAll(out, 0o755), os.MkdirAll(work, 0o755)); err != nil {
		return err
	}
	if err := build(ctx, out, work); err != nil {
		return err
	}
	if err := writeIndex(out); err != nil {
		return err
	}
	return os.Rename(out, dir)
}

func writeIndex(dir string) error {
	names, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	files := map[string]File{}
	for _, name := range names {
		if files[name.Name()], err = seal(filepath.Join(dir, name.Name())); err != nil {
			return err
		}
	}
	index, err := json.Marshal(files)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, indexName), index, 0o644)
}

// seal makes a file durable and read-only, since its digest is trusted from now on.
func seal(path string) (File, error) {
	file, err := os.Open(path)
	if err != nil {
		return File{}, err
	}
	defer file.Close()
	hash := sha256.New()
	size, err := io.Copy(hash, file)
	return File{Digest: "sha256:" + hex.EncodeToString(hash.Sum(nil)), Size: size},
		errors.Join(err, file.Chmod(0o444), file.Sync())
}

// readEntry fails for an entry that is absent or visibly damaged.
func readEntry(dir string) (entry, error) {
	index, err := os.ReadFile(filepath.Join(dir, indexName))
	if err != nil {
		return entry{}, err
	}
	found := entry{dir: dir}
	if err := json.Unmarshal(index, &found.files); err != nil {
		return entry{}, fmt.Errorf("read the index of %s: %w", dir, err)
	}
	for name, file := range found.files {
		file.Path = filepath.Join(dir, name)
		info, err := os.Stat(file.Path)
		if err != nil {
			return entry{}, err
		}
		if info.Size() != file.Size {
			return entry{}, fmt.Errorf("%s has %d bytes, not %d: %w", file.Path, info.Size(), file.Size, fs.ErrInvalid)
		}
		found.files[name] = file
	}
	return found, nil
}

func (e entry) text(name string) (string, error) {
	data, err := os.ReadFile(filepath.Join(e.dir, name))
	if err != nil {
		return "", fmt.Errorf("read the image cache: %w", err)
	}
	return string(data), nil
}
