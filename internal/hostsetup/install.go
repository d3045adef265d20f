package hostsetup

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"
)

const (
	// InstallRoot holds a directory for each installed version.
	InstallRoot = "/opt/sandbar/firecracker"

	maxArchiveBytes = 128 << 20
	downloadTimeout = 10 * time.Minute
)

// Archive is a Firecracker release as it is published.
type Archive struct {
	Version string
	Arch    string // as "uname -m" prints it
	URL     string
	SHA256  string
}

// Install puts the archive's firecracker and jailer in root/<version>, unless
// that exists, and returns the directory. It appears whole or not at all. Other
// versions stay, since a snapshot loads only on the version that took it.
func Install(ctx context.Context, root string, archive Archive) (string, error) {
	dir := filepath.Join(root, archive.Version)
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	if err := install(ctx, dir, archive); err != nil {
		return "", fmt.Errorf("install Firecracker %s from %s: %w", archive.Version, archive.URL, err)
	}
	return dir, nil
}

func install(ctx context.Context, dir string, archive Archive) error {
	content, err := download(ctx, archive.URL)
	if err != nil {
		return err
	}
	if got := fmt.Sprintf("%x", sha256.Sum256(content)); got != archive.SHA256 {
		return fmt.Errorf("its %d bytes have SHA-256 %s, not %s", len(content), got, archive.SHA256)
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	staging, err := os.MkdirTemp(filepath.Dir(dir), ".install-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging)
	if err := errors.Join(unpack(staging, content, archive), os.Chmod(staging, 0o755)); err != nil {
		return err
	}
	// A directory that exists by now is another installer's, and as good.
	if err := os.Rename(staging, dir); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func download(ctx context.Context, url string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, downloadTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the server answered %s", reply.Status)
	}
	return io.ReadAll(http.MaxBytesReader(nil, reply.Body, maxArchiveBytes))
}

func unpack(dir string, content []byte, archive Archive) error {
	wanted := map[string]string{}
	for _, program := range []string{"firecracker", "jailer"} {
		wanted[fmt.Sprintf("%s-v%s-%s", program, archive.Version, archive.Arch)] = program
	}
	unzipped, err := gzip.NewReader(bytes.NewReader(content))
	if err != nil {
		return err
	}
	for files := tar.NewReader(unzipped); len(wanted) > 0; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return fmt.Errorf("the archive lacks %v", slices.Sorted(maps.Keys(wanted)))
		}
		if err != nil {
			return err
		}
		name := path.Base(header.Name)
		if program, ok := wanted[name]; ok && header.Typeflag == tar.TypeReg {
			if err := writeProgram(filepath.Join(dir, program), files); err != nil {
				return err
			}
			delete(wanted, name)
		}
	}
	return nil
}

func writeProgram(path string, content io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Sync(), file.Close())
}
