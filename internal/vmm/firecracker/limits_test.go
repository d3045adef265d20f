package firecracker

import (
	"strings"
	"testing"

	"sandbar/internal/vmm"
)

func TestADirectoryOnTmpfsIsRefusedByName(t *testing.T) {
	_, err := new(Driver).start(t.Context(), vmm.Spec{ID: "vm", Dir: "/dev/shm", Disk: "/dev/shm/disk"}, nil, nil)
	if err == nil || !strings.Contains(err.Error(), "/dev/shm is on tmpfs") {
		t.Errorf("got %v", err)
	}
}
