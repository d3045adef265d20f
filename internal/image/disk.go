package image

import (
	"context"
	"errors"
	"fmt"
	"os"

	"sandbar/internal/sparse"
)

// MinDiskMiB is the smallest disk that FormatDisk makes.
const MinDiskMiB = 16

// FormatDisk creates the sparse file path, which must not exist, and puts an
// empty ext4 file system of sizeMiB in it.
func FormatDisk(ctx context.Context, path string, sizeMiB int) error {
	if sizeMiB < MinDiskMiB {
		return fmt.Errorf("format disk %s: %d MiB is less than the least, %d MiB", path, sizeMiB, MinDiskMiB)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return fmt.Errorf("format disk: %w", err)
	}
	err = errors.Join(file.Truncate(int64(sizeMiB)<<20), file.Close())
	if err == nil {
		err = makeExt4(ctx, path)
	}
	if err == nil {
		err = sparse.Dig(path)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("format disk %s: %w", path, err), os.Remove(path))
	}
	return nil
}

func makeExt4(ctx context.Context, path string) error {
	// The features are spelled out so that the machine's mke2fs.conf has no say.
	// sparse_super2 with no backups and no resize_inode leave few blocks to store.
	const features = "none,has_journal,ext_attr,dir_index,filetype,extent,64bit,flex_bg," +
		"sparse_super,sparse_super2,large_file,huge_file,dir_nlink,extra_isize,metadata_csum"
	// Nothing is initialised lazily, for the guest would dirty the disk doing it.
	// That costs no space: on a file, mke2fs zeroes by punching holes.
	const extended = "lazy_itable_init=0,lazy_journal_init=0,num_backup_sb=0,root_owner=0:0"
	return run(tool(ctx, "mke2fs", "-q", "-F", "-t", "ext4", "-b", "4096", "-I", "256", "-i", "16384", "-m", "0",
		"-O", features, "-E", extended, path))
}
