package hostsetup

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"golang.org/x/mod/semver"

	"sandbar/internal/vmm/firecracker"
)

func TestPinsOnlyGrow(t *testing.T) {
	if pins[0].version != FirecrackerVersion || pins[len(pins)-1].version != "1.18.0" {
		t.Errorf("the pins must run from %s back to 1.18.0: %v", FirecrackerVersion, pins)
	}
	for i, p := range pins {
		if !regexp.MustCompile(`^[0-9a-f]{128}$`).MatchString(p.amd64+p.arm64) || i > 0 && semver.Compare("v"+p.version, "v"+pins[i-1].version) >= 0 {
			t.Errorf("%+v lacks a digest or is out of order", p)
		}
	}
}

func TestKeptDrivers(t *testing.T) {
	root := t.TempDir()
	for folder, version := range map[string]string{
		"1.18.0": "1.18.0", "copy": "1.18.0", "1.19.0": "1.19.0", "1.20.0": "1.20.0", "unsafe": "1.16.1", ".install-1": "1.21.0",
	} {
		for _, program := range []string{"firecracker", "jailer"} {
			path := filepath.Join(root, folder, program)
			if os.MkdirAll(filepath.Dir(path), 0o700) != nil || os.WriteFile(path, fmt.Appendf(nil, "#!/bin/sh\necho %s v%s\n", program, version), 0o700) != nil {
				t.Fatal("cannot write", path)
			}
		}
	}
	main, err := firecracker.New(filepath.Join(root, "1.19.0"), firecracker.DefaultLimits())
	if err != nil {
		t.Fatal(err)
	}
	// The later version is one that a rollback has left.
	for dir, want := range map[string][]string{root: {"1.18.0", "1.20.0"}, filepath.Join(root, "absent"): nil} {
		kept, err := KeptDrivers(dir, main)
		var versions []string
		for _, driver := range kept {
			versions = append(versions, driver.Info().Version)
		}
		if err != nil || !slices.Equal(versions, want) {
			t.Errorf("%s keeps %q (%v), want %q", dir, versions, err, want)
		}
	}
}
