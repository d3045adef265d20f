package firecracker_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sandbar/internal/vmm"
	"sandbar/internal/vmm/firecracker"
)

// programs makes stand-ins that only print their versions.
func programs(t *testing.T, firecrackerSays, jailerSays string) string {
	t.Helper()
	dir := t.TempDir()
	for name, says := range map[string]string{"firecracker": firecrackerSays, "jailer": jailerSays} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\necho '"+says+"'\n"), 0o755))
	}
	return dir
}

func TestBalloonOnlyWhereSafe(t *testing.T) {
	for version, want := range map[string]bool{"1.16.2": true, "1.17.0-dev": false, "1.17.0": true, "1.18.0": true, "1.19.0-dev": true} {
		driver, err := firecracker.New(programs(t, "Firecracker v"+version, "Jailer v"+version), firecracker.Limits{})
		must(t, err)
		if got := driver.ReportsFreePages(); got != want || driver.Info().Version != version {
			t.Errorf("%s: reporting is %t in %+v, want %t", version, got, driver.Info(), want)
		}
	}
}

func TestUnfitReleasesAreRefused(t *testing.T) {
	for _, c := range []struct{ firecracker, jailer, want string }{
		{"Firecracker v1.16.1", "Jailer v1.16.1", "before 1.16.2"},
		{"Firecracker v1.9.0", "Jailer v1.9.0", "before 1.16.2"},
		{"Firecracker v1.18.0", "Jailer v1.17.0", "must match"},
		{"hello", "Jailer v1.18.0", "names no version"},
	} {
		if _, err := firecracker.Inspect(programs(t, c.firecracker, c.jailer)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s with %s: got %v, want %q", c.firecracker, c.jailer, err, c.want)
		}
	}
	if _, err := firecracker.Inspect(t.TempDir()); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an empty directory: %v", err)
	}
}

func TestIDCannotNameAnotherCgroup(t *testing.T) {
	driver, err := firecracker.New(programs(t, "Firecracker v1.18.0", "Jailer v1.18.0"), firecracker.Limits{})
	must(t, err)
	// Attach shares the check with Destroy, and would do no harm without it.
	for _, id := range []string{"", "..", "a/b", strings.Repeat("a", 65)} {
		if _, err := driver.Attach(t.Context(), vmm.Spec{ID: id, Dir: t.TempDir()}); err == nil || errors.Is(err, vmm.ErrGone) {
			t.Errorf("id %q: %v", id, err)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
