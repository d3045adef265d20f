package firecracker_test

import (
	"testing"

	"sandbar/internal/vmm/firecracker"
)

func TestSetupFollowsWhatABootSends(t *testing.T) {
	setupOf := func(version string, limits firecracker.Limits) string {
		driver, err := firecracker.New(programs(t, "Firecracker v"+version, "Jailer v"+version), limits)
		must(t, err)
		return driver.Info().Setup
	}
	limits := firecracker.DefaultLimits()
	usual := setupOf("1.18.0", limits)
	if other := setupOf("1.18.1", limits); other != usual {
		t.Errorf("the same requests to programs in another folder give %q, not %q", other, usual)
	}
	if setupOf("1.17.0-dev", limits) == setupOf("1.17.0", limits) {
		t.Error("a boot with no balloon has the same Setup")
	}
	limits.DiskOpsPerSecond++
	if setupOf("1.18.0", limits) == usual {
		t.Error("a boot with another rate limit has the same Setup")
	}
}
