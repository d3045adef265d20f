//go:build linux

package machine

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// InSkeleton says whether every guest has a directory of that name, even one whose image does not.
func InSkeleton(name string) bool {
	return slices.ContainsFunc(skeletonDirs, func(dir string) bool { return within(dir, name) })
}

// MakeWay runs replace with none of the agent's mounts on dir or below it, so that
// dir can be removed. The mounts then go to wherever their paths have come to lead.
func MakeWay(dir string, replace func() error) error {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	for name, source := range ownSources() {
		target, err := filepath.EvalSymlinks(name)
		if err != nil || !within(target, dir) || !sameFile(target, source) {
			continue
		}
		if err := unix.Unmount(target, unix.MNT_DETACH); err != nil {
			return fmt.Errorf("unmount %s: %w", target, err)
		}
	}
	if err := replace(); err != nil {
		return err
	}
	return attachOwnMounts()
}

func within(name, dir string) bool { return strings.HasPrefix(name+"/", dir+"/") }
