package settings

import (
	"strings"
	"testing"
	"time"

	"sandbar/internal/sandbox"
)

func TestLargeSandboxesGetMoreTimeWithinTheGraceOfCollection(t *testing.T) {
	for _, tt := range []struct {
		memoryGiB, diskGiB, timeout, want int
	}{{0, 0, 15, 15}, {8, 40, 15, 15}, {8, 41, 15, 30}, {64, 10, 15, 30}, {1, 128, 15, 45}, {64, 128, 15, 45}, {1, 128, 30, 45}, {1, 128, 50, 50}} {
		service := Service{OperationTimeout: time.Duration(tt.timeout) * time.Minute, CollectGrace: time.Hour}
		if got := service.TimeLimit(sandbox.Shape{MemoryMiB: tt.memoryGiB << 10, DiskMiB: tt.diskGiB << 10}); got != time.Duration(tt.want)*time.Minute {
			t.Errorf("%+v: got %s", tt, got)
		}
	}
}

func TestWaitsGrowWithMemory(t *testing.T) {
	for memoryMiB, want := range map[int]float64{0: 20, 512: 20, 8192: 20, 8193: 40, 65536: 160} {
		if got := ForMemory(20*time.Second, sandbox.Shape{MemoryMiB: memoryMiB}); got.Seconds() != want {
			t.Errorf("%d MiB: %s; want %v s", memoryMiB, got, want)
		}
	}
}

func parseWith[T any](variables ...string) (T, error) {
	return Parse[T](append([]string{
		"SANDBAR_TABLE=t", "SANDBAR_BUCKET=b", "SANDBAR_DISPATCH_QUEUE_URL=q", "SANDBAR_DATA_URL=d", "SANDBAR_DOMAIN=d",
		"SANDBAR_HOST_LISTEN=l", "SANDBAR_SCALING_GROUP=g", "SANDBAR_SCALING_HOOK=h",
	}, variables...))
}

func TestCeilingOnMemoryIsASetting(t *testing.T) {
	for ceiling, variables := range map[int][]string{
		DefaultMaxMemoryMiB: nil, 2048: {"SANDBAR_MAX_MEMORY_MIB=2048"}, sandbox.MaxMemoryMiB: {"SANDBAR_MAX_MEMORY_MIB=262144"},
	} {
		service, err := parseWith[Service](variables...)
		if err != nil {
			t.Fatal(err)
		}
		at, above := service.CheckShape(sandbox.Shape{MemoryMiB: ceiling}), service.CheckShape(sandbox.Shape{MemoryMiB: ceiling + 1})
		if at != nil || sandbox.CodeOf(above) != sandbox.CodeInvalid {
			t.Errorf("a ceiling of %d: %v at it, and %v above it", ceiling, at, above)
		}
	}
}

func TestBadSizesAreRefusedByName(t *testing.T) {
	for _, variable := range []string{"SANDBAR_MAX_MEMORY_MIB=64", "SANDBAR_MAX_MEMORY_MIB=262145", "SANDBAR_DEFAULT_MEMORY_MIB=65537"} {
		_, inService := parseWith[Service](variable)
		_, inHost := parseWith[Host](variable)
		_, inScaler := parseWith[Scaler](variable)
		wantNamed(t, variable, inService, inHost, inScaler)
	}
	for _, variable := range []string{
		"SANDBAR_SAVES_AT_ONCE=0", "SANDBAR_LARGE_SAVES_AT_ONCE=-1", "SANDBAR_DISK_SAVES_AT_ONCE=0",
		"SANDBAR_DISK_SAVE_INTERVAL=1s", "SANDBAR_DISK_SAVE_INTERVAL=-5s",
	} {
		_, err := parseWith[Host](variable)
		wantNamed(t, variable, err)
	}
}

func wantNamed(t *testing.T, variable string, errs ...error) {
	t.Helper()
	for _, err := range errs {
		if err == nil || !strings.Contains(err.Error(), strings.Replace(variable, "=", " is ", 1)) {
			t.Errorf("%s: %v", variable, err)
		}
	}
}
