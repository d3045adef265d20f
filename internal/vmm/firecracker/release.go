package firecracker

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/mod/semver"
)

// oldestVersion is the first release in which a restored guest cannot reach
// the monitor's memory through the balloon (CVE-2026-122192).
const oldestVersion = "1.16.2"

// Release is a Firecracker program and its jailer.
type Release struct {
	Version     string // as "1.18.0"
	Firecracker string
	Jailer      string
}

// Inspect finds firecracker and jailer in dir, and checks that they run, match
// and are recent enough. The error wraps fs.ErrNotExist if either is absent.
func Inspect(dir string) (Release, error) {
	firecracker, version, err := inspectProgram(dir, "firecracker")
	if err != nil {
		return Release{}, err
	}
	jailer, jailerVersion, err := inspectProgram(dir, "jailer")
	if err != nil {
		return Release{}, err
	}
	if version != jailerVersion {
		return Release{}, fmt.Errorf("%s holds firecracker %s but jailer %s; they must match", dir, version, jailerVersion)
	}
	if semver.Compare("v"+version, "v"+oldestVersion) < 0 {
		return Release{}, fmt.Errorf("%s holds firecracker %s; releases before %s let a guest escape", dir, version, oldestVersion)
	}
	return Release{Version: version, Firecracker: firecracker, Jailer: jailer}, nil
}

func inspectProgram(dir, name string) (path, version string, err error) {
	// The jailer names the jail after the program's real file name.
	path, err = filepath.Abs(filepath.Join(dir, name))
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return "", "", fmt.Errorf("find %s in %s: %w", name, dir, err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	out, err := exec.CommandContext(ctx, path, "--version").Output()
	if err != nil {
		return "", "", fmt.Errorf("run %s --version: %w", path, err)
	}
	words := strings.Fields(string(out))
	if len(words) < 2 || !semver.IsValid(words[1]) {
		return "", "", fmt.Errorf("%s --version printed %.80q, which names no version", path, out)
	}
	return path, strings.TrimPrefix(words[1], "v"), nil
}

// offers are what new guests get only from some versions.
type offers struct {
	// reportFreePages is a balloon through which freed memory returns to the host.
	reportFreePages bool
	// discard is a writable drive that passes discards on.
	discard bool
}

func offersOf(version string) offers {
	return offers{reportFreePages: balloonIsSafe(version), discard: semver.Compare("v"+version, "v1.18.0") >= 0}
}

// balloonIsSafe is false for builds made on the way to 1.17.0, which sort
// after oldestVersion yet may predate its fix.
func balloonIsSafe(version string) bool {
	v := "v" + version
	return semver.Prerelease(v) == "" || semver.Compare(v, "v1.17.0") > 0
}
