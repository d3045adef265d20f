package cli_test

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const (
	sandboxList = "GET /v1/sandboxes"
	oneSandbox  = `{"data":[{"id":"sbx_1","name":"box","state":"running"}]}`
)

// guestWith answers every stat with an entry of this type, and every download with content.
func guestWith(t *testing.T, fileType string, content http.HandlerFunc) *service {
	return serve(t, routes{
		sandboxList: answer(200, oneSandbox),
		"GET /v1/sandboxes/sbx_1/lifecycle-events": events(),
		"POST /v1/sandboxes/sbx_1/files:stat":      answer(200, `{"entry":{"name":"../kept","path":"/../kept","mode":420,"file_type":"`+fileType+`"}}`),
		"GET /v1/sandboxes/sbx_1/files/archive":    content,
		"GET /v1/sandboxes/sbx_1/files/content":    content,
	})
}

func archiveOf(t *testing.T, headers ...tar.Header) http.HandlerFunc {
	var data bytes.Buffer
	archive := tar.NewWriter(&data)
	for _, header := range headers {
		if err := archive.WriteHeader(&header); err != nil {
			t.Fatal(err)
		}
	}
	must(t, archive.Close())
	return answer(200, data.String())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// besideTarget makes a folder with the file "kept", and checks at the end that only "target" was added.
func besideTarget(t *testing.T) string {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "kept"), []byte("mine"), 0o600))
	t.Cleanup(func() {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if name := entry.Name(); name != "kept" && name != "target" {
				t.Errorf("%s was written beside the target", name)
			}
		}
		if text, err := os.ReadFile(filepath.Join(dir, "kept")); string(text) != "mine" {
			t.Errorf("the file beside the target holds %q, %v", text, err)
		}
	})
	return dir
}

func TestAGuestsArchiveStaysInTheTarget(t *testing.T) {
	file := func(name string) tar.Header { return tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644} }
	link := func(kind byte, name, to string) tar.Header {
		return tar.Header{Typeflag: kind, Name: name, Linkname: to}
	}
	for name, tt := range map[string]struct {
		entries func(outside string) []tar.Header
		code    int
	}{
		"dots":     {func(string) []tar.Header { return []tar.Header{file("../kept")} }, 1},
		"absolute": {func(dir string) []tar.Header { return []tar.Header{file(dir + "/kept")} }, 1},
		"through a relative link": {func(string) []tar.Header {
			return []tar.Header{link(tar.TypeSymlink, "up", ".."), file("up/kept")}
		}, 1},
		"folder through an absolute link": {func(dir string) []tar.Header {
			return []tar.Header{link(tar.TypeSymlink, "up", dir), {Typeflag: tar.TypeDir, Name: "up/new/"}}
		}, 1},
		"hard link": {func(string) []tar.Header { return []tar.Header{link(tar.TypeLink, "same", "../kept"), file("same")} }, 1},
		"hard link through a link": {func(string) []tar.Header {
			return []tar.Header{link(tar.TypeSymlink, "up", ".."), link(tar.TypeLink, "same", "up/kept")}
		}, 1},
		"over a link": {func(string) []tar.Header { return []tar.Header{link(tar.TypeSymlink, "a", "../kept"), file("a")} }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			dir := besideTarget(t)
			guestWith(t, "directory", archiveOf(t, tt.entries(dir)...)).expect(t, "cp box:out "+dir+"/target", tt.code, "")
		})
	}
}

func TestALinkFromAnEarlierCopyIsNotFollowed(t *testing.T) {
	dir := besideTarget(t)
	guestWith(t, "directory", archiveOf(t,
		tar.Header{Typeflag: tar.TypeSymlink, Name: "out", Linkname: ".."},
		tar.Header{Typeflag: tar.TypeSymlink, Name: "note", Linkname: "../kept"},
	)).expect(t, "cp box:out "+dir+"/target", 0, "")
	guestWith(t, "directory", archiveOf(t, tar.Header{Typeflag: tar.TypeReg, Name: "kept"})).
		expect(t, "cp box:out "+dir+"/target", 1, "over the file or link")
	guestWith(t, "file", answer(200, "theirs")).expect(t, "cp box:note "+dir+"/target", 0, "")
}

func TestCopiesCarryNoPrivilegeOrDevice(t *testing.T) {
	dir := t.TempDir()
	guestWith(t, "directory", archiveOf(t,
		tar.Header{Typeflag: tar.TypeReg, Name: "tool", Mode: 0o6755}, tar.Header{Typeflag: tar.TypeFifo, Name: "pipe\x1b[2J"},
	)).expect(t, "cp box:out/. "+dir, 0, `left out "pipe\x1b[2J"`)
	entries, _ := os.ReadDir(dir)
	if info, err := os.Stat(dir + "/tool"); err != nil || info.Mode()&(fs.ModeSetuid|fs.ModeSetgid|0o100) != 0o100 || len(entries) != 1 {
		t.Errorf("got %v, %v among %v", info, err, entries)
	}
}

func TestACutDownloadLeavesTheOldFile(t *testing.T) {
	dir := besideTarget(t)
	guestWith(t, "file", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", "100")
		answer(200, strings.Repeat("x", 10))(w, r)
	}).expect(t, "cp box:kept "+dir, 1, "unexpected EOF")
}
