package hostsetup_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"sandbar/internal/hostsetup"
	"sandbar/internal/vmm/firecracker"
)

// publish serves, on loopback, an archive laid out as a release. Its programs only print their version.
func publish(t *testing.T, version string, programs ...string) (hostsetup.Archive, *httptest.Server) {
	t.Helper()
	var content bytes.Buffer
	zipped := gzip.NewWriter(&content)
	files := tar.NewWriter(zipped)
	for _, program := range programs {
		name := fmt.Sprintf("release-v%s-x86_64/%s-v%[1]s-x86_64", version, program)
		for _, file := range [][2]string{{name + ".debug", "symbols"}, {name, "#!/bin/sh\necho " + program + " v" + version}} {
			must(t, files.WriteHeader(&tar.Header{Name: file[0], Size: int64(len(file[1]))}))
			_, err := files.Write([]byte(file[1]))
			must(t, err)
		}
	}
	must(t, errors.Join(files.Close(), zipped.Close()))
	mux := http.NewServeMux()
	mux.HandleFunc("/release.tgz", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(content.Bytes()) })
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return hostsetup.Archive{
		Version: version, Arch: "x86_64", URL: server.URL + "/release.tgz", SHA256: fmt.Sprintf("%x", sha256.Sum256(content.Bytes())),
	}, server
}

func TestInstallKeepsVersionsSideBySide(t *testing.T) {
	root, dirs := t.TempDir(), map[string]string{}
	for _, version := range []string{"1.17.0", "1.18.0"} {
		archive, server := publish(t, version, "firecracker", "jailer")
		dir, err := hostsetup.Install(t.Context(), root, archive)
		must(t, err)
		server.Close()
		if again, err := hostsetup.Install(t.Context(), root, archive); err != nil || again != dir {
			t.Errorf("a repeat with no server gave %q, %v", again, err)
		}
		dirs[version] = dir
	}
	for version, dir := range dirs {
		if release, err := firecracker.Inspect(dir); err != nil || release.Version != version {
			t.Errorf("%s holds %+v, %v", dir, release, err)
		}
	}
}

func TestFailedInstallLeavesNothing(t *testing.T) {
	altered, _ := publish(t, "1.18.0", "firecracker", "jailer")
	absent := altered
	altered.SHA256 = strings.Repeat("0", 64)
	absent.URL += ".gone"
	partial, _ := publish(t, "1.18.0", "firecracker")
	for want, archive := range map[string]hostsetup.Archive{"SHA-256": altered, "404": absent, "lacks [jailer": partial} {
		root := t.TempDir()
		if _, err := hostsetup.Install(t.Context(), root, archive); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if left, _ := os.ReadDir(root); len(left) > 0 {
			t.Errorf("%s: left %v", want, left)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
