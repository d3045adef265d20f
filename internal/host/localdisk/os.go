package localdisk

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"sandbar/internal/bootid"
	"sandbar/internal/durable"
	"sandbar/internal/image"
	"sandbar/internal/sparse"
)

// OS is the machine's real file system. What it creates is for its owner alone.
var OS FS = osFS{}

type osFS struct{}

func (osFS) BootID() (string, error)                   { return bootid.Read() }
func (osFS) MkdirAll(path string) error                { return os.MkdirAll(path, 0o700) }
func (osFS) RemoveAll(path string) error               { return os.RemoveAll(path) }
func (osFS) ReadFile(path string) ([]byte, error)      { return os.ReadFile(path) }
func (osFS) WriteFile(path string, data []byte) error  { return os.WriteFile(path, data, 0o600) }
func (osFS) Rename(oldPath, newPath string) error      { return os.Rename(oldPath, newPath) }
func (osFS) Clone(dst, src string) error               { return sparse.Clone(dst, src) }
func (osFS) Layout(path string) (sparse.Layout, error) { return sparse.LayoutOf(path) }
func (osFS) Reflinks(dir string) bool                  { return sparse.Reflinks(dir) }

func (osFS) Follow(path, disk string) sparse.Follower { return sparse.Follow(path, disk) }

func (osFS) Lock(path string) (func() error, error) {
	lock, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock.Close, nil
}

func (osFS) ReadDir(path string) (names []string, _ error) {
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}

func (osFS) WriteDurably(path string, data []byte) error {
	return durable.WriteFile(path, data, 0o600)
}

func (osFS) Touch(path string) error {
	return withFile(path, os.O_WRONLY|os.O_CREATE, func(*os.File) error { return nil })
}

func (osFS) Overwrite(path string, data []byte) error {
	return withFile(path, os.O_WRONLY, func(file *os.File) error {
		_, err := file.Write(data)
		return err
	})
}

func (osFS) Sync(path string) error { return withFile(path, os.O_RDONLY, (*os.File).Sync) }

func (osFS) FormatDisk(ctx context.Context, path string, sizeMiB int) error {
	return image.FormatDisk(ctx, path, max(sizeMiB, image.MinDiskMiB))
}

func (osFS) ExtendDisk(path string, sizeMiB int) (bool, error) {
	info, err := os.Stat(path)
	if err != nil || info.Size() >= int64(sizeMiB)<<20 {
		return false, err
	}
	return true, os.Truncate(path, int64(sizeMiB)<<20)
}

func (osFS) WithGrowTools(ctx context.Context, initramfs, dst string) error {
	return image.WithGrowTools(ctx, initramfs, dst)
}

func (osFS) WithAgent(initramfs string, agent []byte, spare string) (string, error) {
	return image.WithAgent(initramfs, agent, spare)
}

func (osFS) Stat(path string) FileUsage {
	var info unix.Stat_t
	_ = unix.Stat(path, &info) // the disk of a VM that is being removed takes nothing
	return FileUsage{Allocated: info.Blocks * 512, ModifiedNano: info.Mtim.Nano()}
}

func (osFS) Writeback(path string) Writeback {
	var cached unix.Cachestat_t
	_ = withFile(path, os.O_RDONLY, func(file *os.File) error { // cachestat needs Linux 6.5
		return unix.Cachestat(uint(file.Fd()), &unix.CachestatRange{}, &cached, 0)
	})
	return Writeback{Dirty: cached.Dirty, Writing: cached.Writeback}
}

func (osFS) Space(dir string) (size, free int64, err error) {
	var system unix.Statfs_t
	err = unix.Statfs(dir, &system)
	return int64(system.Blocks) * system.Bsize, int64(system.Bavail) * system.Bsize, err
}

func withFile(path string, flags int, use func(*os.File) error) error {
	file, err := os.OpenFile(path, flags, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(use(file), file.Close())
}
