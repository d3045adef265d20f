package build

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"sandbar/internal/build/fstree"
	"sandbar/internal/sandbox"
)

func TestShortOfDisk(t *testing.T) {
	j := &job{Builder: &Builder{ShortOfDisk: func(int64) bool { return true }}, dir: t.TempDir()}
	var archive bytes.Buffer
	if err := fstree.WriteTar(t.Context(), &archive, []fstree.Entry{{Name: "a", Node: fstree.NewFile([]byte("a"))}}, fstree.TarOptions{}); err != nil {
		t.Fatal(err)
	}
	spool, err := j.newSpool()
	if err != nil {
		t.Fatal(err)
	}
	defer spool.Close()
	if _, err := spool.ReadLayer(t.Context(), &archive); sandbox.CodeOf(err) != sandbox.CodeCapacityUnavailable {
		t.Errorf("spooling gives %v", err)
	}
	if _, err := j.saveLayer(t.Context(), "key", fstree.NewDir()); sandbox.CodeOf(err) != sandbox.CodeCapacityUnavailable {
		t.Errorf("saving gives %v", err)
	}
}

func TestHostFaultsAreLogged(t *testing.T) {
	public := failf("exit code 1")
	if !onlyForUser(public) || onlyForUser(fmt.Errorf("%w: %w", public, io.EOF)) || onlyForUser(io.EOF) {
		t.Error("want all but a bare public error to be logged")
	}
}

func TestSecretsAreMasked(t *testing.T) {
	const token, key = "tok-123456", "{\r\n  \"key\": \"abcdef\"\r\n}\r\n"
	padding := strings.Repeat("x", maxLineBytes-5)
	output := "a " + token + token + " b\n" + key + padding + token + "\ntok-12 tok-123456"
	for _, size := range []int{1, 7, len(output)} {
		log := &buildLog{secrets: newMask(map[string][]byte{"a": []byte(token + "\n"), "b": []byte(key), "empty": nil})}
		stream := &lines{log: log}
		for piece := range slices.Chunk([]byte(output), size) {
			stream.write(piece)
		}
		stream.end()
		got := regexp.MustCompile(`\*+`).ReplaceAllString(strings.Join(log.tail, "|"), "*")
		if want := "a * b|{|  *|}|" + padding + "*|tok-12 *"; got != want {
			t.Errorf("in pieces of %d: %q", size, strings.ReplaceAll(got, padding, "..."))
		}
	}
}

func TestDownloadSaysHowFarItIs(t *testing.T) {
	j := jobOf(t, sandbox.Recipe{}, sandbox.Image{})
	file, err := os.Create(filepath.Join(j.dir, "layer"))
	if err := errors.Join(err, file.Truncate(3<<19)); err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	ticks := make(chan time.Time)
	stop := j.logProgress(v1.Descriptor{Size: 4 << 20}, file, ticks)
	ticks <- time.Time{}
	stop()
	if lines := j.log.takePage(); len(lines) != 1 || !strings.HasSuffix(lines[0].Message, ": 1.5 of 4.0 MiB") {
		t.Errorf("the log has %+v", lines)
	}
}
