package hostboot

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/klauspost/compress/gzip"
)

// Programs are the Go packages that a bundle holds, built for linux/amd64 with
// cgo off. Each file is named for its package's last element.
var Programs = []string{"sandbar/cmd/hostboot", "sandbar/hostd", "sandbar/cmd/guestd"}

// WriteBundle packs the Programs in binDir as a .tar.gz file at path, and returns
// its SHA-256. Equal programs give equal bytes.
func WriteBundle(path, binDir string) (string, error) {
	file, err := os.Create(path)
	if err != nil {
		return "", fmt.Errorf("write the hosts' bundle: %w", err)
	}
	hash := sha256.New()
	zipped := gzip.NewWriter(io.MultiWriter(file, hash))
	archive := tar.NewWriter(zipped)
	for _, program := range Programs {
		err = errors.Join(err, addProgram(archive, filepath.Join(binDir, filepath.Base(program))))
	}
	if err := errors.Join(err, archive.Close(), zipped.Close(), file.Close()); err != nil {
		return "", fmt.Errorf("write the hosts' bundle: %w", err)
	}
	return fmt.Sprintf("%x", hash.Sum(nil)), nil
}

func addProgram(archive *tar.Writer, path string) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := archive.WriteHeader(&tar.Header{Name: filepath.Base(path), Mode: 0o755, Size: int64(len(content))}); err != nil {
		return err
	}
	_, err = archive.Write(content)
	return err
}
