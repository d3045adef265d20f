package image

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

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
	if err := formatDisk(ctx, path, sizeMiB); err != nil {
		return fmt.Errorf("format disk %s: %w", path, err)
	}
	return nil
}

// mke2fs reserves space for the journal that it zeroes. Only a copy sheds that.
func formatDisk(ctx context.Context, path string, sizeMiB int) error {
	draft, err := os.CreateTemp(filepath.Dir(path), ".format-")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	if err := errors.Join(draft.Truncate(int64(sizeMiB)<<20), draft.Close()); err != nil {
		return err
	}
	if err := makeExt4(ctx, draft.Name()); err != nil {
		return err
	}
	if err := sparse.Dig(draft.Name()); err != nil {
		return err
	}
	return sparse.Clone(path, draft.Name())
}

func makeExt4(ctx context.Context, path string) error {
	// The features are spelled out so that the machine's mke2fs.conf has no say.
	// sparse_super2 with no backups and no resize_inode leave few blocks to store.
	const features = "none,has_journal,ext_attr,dir_index,filetype,extent,64bit,flex_bg," +
		"sparse_super,sparse_super2,large_file,huge_file,dir_nlink,extra_isize,metadata_csum"
	// Nothing is initialised lazily, for the guest would dirty the disk doing it.
	const extended = "lazy_itable_init=0,lazy_journal_init=0,num_backup_sb=0,root_owner=0:0"
	return run(tool(ctx, "mke2fs", "-q", "-F", "-t", "ext4", "-b", "4096", "-I", "256", "-i", "16384", "-m", "0",
		"-O", features, "-E", extended, path))
}
