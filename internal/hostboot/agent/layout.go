package agent

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/google/renameio/v2"

	"sandbar/internal/hostboot"
)

// Root holds:
//
//	bundles/SHA256/   a bundle's programs
//	releases/ID/      a ReleaseDir
//	current           a link to the release that systemd runs
//	good              a link to the last release that came up
//	pointer.env       the Region and the parameter, for the units
const Root = "/opt/sandbar"

const (
	// Current and Good are links to releases.
	Current ReleaseDir = Root + "/current"
	Good    ReleaseDir = Root + "/good"

	bundlesDir  = Root + "/bundles"
	releasesDir = Root + "/releases"
)

// ReleaseDir holds a release's document, a link to its programs, and its history on this host.
type ReleaseDir string

func (d ReleaseDir) file(name string) string    { return filepath.Join(string(d), name) }
func (d ReleaseDir) program(name string) string { return filepath.Join(string(d), "bin", name) }

// target is what the link d points to, or empty.
func (d ReleaseDir) target() ReleaseDir {
	path, _ := os.Readlink(string(d))
	return ReleaseDir(path)
}

func (d ReleaseDir) release() (hostboot.Release, error) {
	document, err := os.ReadFile(d.file("release.json"))
	if err != nil {
		return hostboot.Release{}, err
	}
	return hostboot.ParseRelease(document)
}

// A stamp is a time in a release's history.
type stamp string

const (
	// deployedStamp is when the parameter last took this release as its value.
	deployedStamp stamp = "deployed"
	// failedStamp is when its hostd last did not come up.
	failedStamp stamp = "failed"
)

// when is zero for what has not happened.
func (d ReleaseDir) when(event stamp) (at time.Time) {
	if text, err := os.ReadFile(d.file(string(event))); err == nil {
		_ = at.UnmarshalText(text) // note writes it whole
	}
	return at
}

func (d ReleaseDir) note(event stamp, at time.Time) error {
	return renameio.WriteFile(d.file(string(event)), []byte(at.UTC().Format(time.RFC3339Nano)), 0o600)
}

func releaseDirOf(document string) ReleaseDir {
	return ReleaseDir(fmt.Sprintf("%s/%.8x", releasesDir, sha256.Sum256([]byte(document))))
}

// fill makes d hold the document and its programs.
func (d ReleaseDir) fill(ctx context.Context, objects *s3.Client, document string) error {
	release, err := hostboot.ParseRelease([]byte(document))
	if err != nil {
		return err
	}
	bundle := release.Bundle
	programs := filepath.Join(bundlesDir, bundle.SHA256)
	if _, err := os.Stat(programs); err != nil {
		if err := fetchBundle(ctx, objects, bundle, programs); err != nil {
			return fmt.Errorf("fetch the bundle s3://%s/%s: %w", bundle.Bucket, bundle.Key, err)
		}
	}
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return err
	}
	return errors.Join(renameio.WriteFile(d.file("release.json"), []byte(document), 0o600), renameio.Symlink(programs, d.file("bin")))
}

// fetchBundle makes dir appear whole or not at all.
func fetchBundle(ctx context.Context, objects *s3.Client, bundle hostboot.Bundle, dir string) error {
	object, err := objects.GetObject(ctx, &s3.GetObjectInput{Bucket: &bundle.Bucket, Key: &bundle.Key})
	if err != nil {
		return err
	}
	defer object.Body.Close()
	staging, err := os.MkdirTemp(bundlesDir, ".fetch-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging)
	archive, err := os.Create(filepath.Join(staging, "bundle.tar.gz"))
	if err != nil {
		return err
	}
	hash := sha256.New()
	size, err := io.Copy(io.MultiWriter(archive, hash), object.Body)
	if err := errors.Join(err, archive.Close()); err != nil {
		return err
	}
	if got := fmt.Sprintf("%x", hash.Sum(nil)); got != bundle.SHA256 {
		return fmt.Errorf("its %d bytes have SHA-256 %s, not %s", size, got, bundle.SHA256)
	}
	if _, err := run(ctx, "tar", "--extract", "--touch", "--file", archive.Name(), "--directory", staging); err != nil {
		return err
	}
	return errors.Join(os.Remove(archive.Name()), os.Rename(staging, dir))
}

// prune removes every other release, and the bundles that only those had.
func prune(keep ...ReleaseDir) error {
	var kept []string
	for _, dir := range keep {
		programs, _ := os.Readlink(dir.file("bin")) // before the first release there is none
		kept = append(kept, string(dir), programs)
	}
	releases, releasesErr := filepath.Glob(releasesDir + "/*")
	bundles, bundlesErr := filepath.Glob(bundlesDir + "/*")
	err := errors.Join(releasesErr, bundlesErr)
	for _, path := range slices.Concat(releases, bundles) {
		if !slices.Contains(kept, path) {
			err = errors.Join(err, os.RemoveAll(path))
		}
	}
	return err
}
