//go:build slow

package integration

import (
	"debug/buildinfo"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
)

// TestDist checks what `make dist` has built. `make test-dist` does both.
func TestDist(t *testing.T) {
	listed := regexp.MustCompile(`(?m)^(sandbar-(.+)-(\w+)-(\w+))(\.tar\.gz|\.zip): OK$`).
		FindAllStringSubmatch(onMachine(t, "../dist", "env", "LC_ALL=C", "sha256sum", "--check", "--strict", "SHA256SUMS"), -1)
	if len(listed) == 0 {
		t.Fatal("SHA256SUMS lists no archive")
	}
	for _, archive := range listed {
		name, version, system, processor, format := archive[1], archive[2], archive[3], archive[4], archive[5]
		t.Run(system+"-"+processor, func(t *testing.T) {
			dir := t.TempDir()
			program := filepath.Join(dir, name, "sandbar")
			if format == ".zip" {
				onMachine(t, "../dist", "python3", "-m", "zipfile", "--extract", name+format, dir)
				program += ".exe"
			} else {
				onMachine(t, "../dist", "tar", "--extract", "--file", name+format, "--directory", dir)
			}
			if _, err := os.Stat(filepath.Join(dir, name, "LICENSE")); err != nil {
				t.Error(err)
			}
			built, err := buildinfo.ReadFile(program)
			if err != nil {
				t.Fatal(err)
			}
			for key, value := range map[string]string{"GOOS": system, "GOARCH": processor} {
				if !slices.Contains(built.Settings, debug.BuildSetting{Key: key, Value: value}) {
					t.Errorf("want %s=%s; it was built with %v", key, value, built.Settings)
				}
			}
			if system+"-"+processor != "linux-amd64" {
				server := func(module *debug.Module) bool { return strings.HasPrefix(module.Path, "github.com/aws/") }
				if i := slices.IndexFunc(built.Deps, server); i >= 0 && system != "linux" {
					t.Errorf("the client links %s", built.Deps[i].Path)
				}
				return
			}
			if said := onMachine(t, dir, program, "--version"); said != "sandbar version "+version+"\n" {
				t.Errorf("--version printed %q, want %s", said, version)
			}
			testCopy(t, program)
		})
	}
}

// TestDistFromAClone installs the last commit, and removes its source before using it.
func TestDistFromAClone(t *testing.T) {
	checkout, err := filepath.Abs("..")
	if err != nil {
		t.Fatal(err)
	}
	clone, prefix := t.TempDir(), t.TempDir()
	// The tests run as root, and the checkout may be somebody else's.
	config := filepath.Join(t.TempDir(), "gitconfig")
	onMachine(t, clone, "git", "config", "--file", config, "safe.directory", "*")
	onMachine(t, clone, "env", "GIT_CONFIG_GLOBAL="+config, "git", "clone", "--quiet", "file://"+checkout, ".")
	onMachine(t, clone, "make", "install", "PREFIX="+prefix)
	if err := os.RemoveAll(clone); err != nil {
		t.Fatal(err)
	}
	testCopy(t, filepath.Join(prefix, "bin", "sandbar"))
}
