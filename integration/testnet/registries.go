package testnet

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/http/cgi"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
)

// RequireAuthorization answers 401 unless the request has exactly this Authorization header.
func RequireAuthorization(value string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if got := r.Header.Values("Authorization"); len(got) != 1 || got[0] != value {
			http.Error(w, "who are you?", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// PyPI is an index at /simple with one package: a module with that name and
// source. Its link to the wheel leads to filesHost, which needs this handler too.
func PyPI(t testing.TB, filesHost, name, source string) http.Handler {
	t.Helper()
	info := name + "-1.0.0.dist-info/"
	var wheel bytes.Buffer
	archive := zip.NewWriter(&wheel)
	err := archive.AddFS(files(map[string]string{
		name + ".py":      source,
		info + "METADATA": "Metadata-Version: 2.1\nName: " + name + "\nVersion: 1.0.0\n",
		info + "WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		info + "RECORD":   "",
	}))
	if err := errors.Join(err, archive.Close()); err != nil {
		t.Fatal(err)
	}
	file := name + "-1.0.0-py3-none-any.whl"
	mux := http.NewServeMux()
	mux.Handle("GET /simple/"+name+"/", content("text/html", fmt.Appendf(nil, `<!DOCTYPE html><a href="https://%s/%s">%[2]s</a>`, filesHost, file)))
	mux.Handle("GET /"+file, content("application/zip", wheel.Bytes()))
	return mux
}

// NPM is a registry at host with one package, whose index.js is source.
func NPM(t testing.TB, host, name, source string) http.Handler {
	t.Helper()
	var tarball bytes.Buffer
	compressed := gzip.NewWriter(&tarball)
	archive := tar.NewWriter(compressed)
	err := archive.AddFS(files(map[string]string{
		"package/package.json": fmt.Sprintf(`{"name":%q,"version":"1.0.0"}`, name),
		"package/index.js":     source,
	}))
	if err := errors.Join(err, archive.Close(), compressed.Close()); err != nil {
		t.Fatal(err)
	}
	path, sum := "/"+name+"/-/"+name+"-1.0.0.tgz", sha512.Sum512(tarball.Bytes())
	mux := http.NewServeMux()
	mux.Handle("GET /"+name, content("application/json", fmt.Appendf(nil,
		`{"name":%q,"dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":{"name":%[1]q,"version":"1.0.0","dist":{"tarball":%q,"integrity":%q}}}}`,
		name, "https://"+host+path, "sha512-"+base64.StdEncoding.EncodeToString(sum[:]))))
	mux.Handle("GET "+path, content("application/gzip", tarball.Bytes()))
	return mux
}

func files(contents map[string]string) fstest.MapFS {
	tree := fstest.MapFS{}
	for name, text := range contents {
		tree[name] = &fstest.MapFile{Data: []byte(text), Mode: 0o644}
	}
	return tree
}

func content(mediaType string, body []byte) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", mediaType)
		_, _ = w.Write(body)
	})
}

// Repository serves git's smart protocol at /repo.git, pushes included.
type Repository struct {
	http.Handler
	dir string
}

// NewRepository returns one whose branch main has one empty commit, "first".
func NewRepository(t testing.TB) *Repository {
	t.Helper()
	git, err := exec.LookPath("git")
	if err != nil {
		t.Fatal(err)
	}
	root := t.TempDir()
	r := &Repository{
		dir:     filepath.Join(root, "repo.git"),
		Handler: &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1"}},
	}
	r.Git(t, "init", "--bare", "--initial-branch=main")
	r.Git(t, "config", "http.receivepack", "true")
	r.Git(t, "update-ref", "refs/heads/main", r.Git(t, "commit-tree", "-m", "first", r.Git(t, "mktree")))
	return r
}

// Git runs git on the server's copy, and returns what it printed.
func (r *Repository) Git(t testing.TB, args ...string) string {
	t.Helper()
	cmd := exec.Command("git", append([]string{"--git-dir", r.dir, "-c", "user.name=test", "-c", "user.email=test@example.com"}, args...)...)
	cmd.Env = append(cmd.Environ(), "GIT_CONFIG_GLOBAL=/dev/null")
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("git %s: %v\n%s", args, err, output)
	}
	return strings.TrimSpace(string(output))
}
