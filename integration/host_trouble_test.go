package integration

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"sandbar/integration/harness"
)

// TestHostInTrouble has a stack of its own, on a file system that can shrink.
func TestHostInTrouble(t *testing.T) {
	volume := t.TempDir()
	if err := syscall.Mount("none", volume, "tmpfs", 0, "size=64g"); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = syscall.Unmount(volume, syscall.MNT_DETACH) })
	stack := harness.Start(t, harness.Options{Dir: volume, Env: []string{"SANDBAR_MIN_FREE_DISK_MIB=2048"}})
	box := stack.Create(t, nil)
	t.Run("disk pressure", func(t *testing.T) { testDiskPressure(t, stack, box, volume) })
	t.Run("hung and dead boots", func(t *testing.T) { testHungBoot(t, stack, box) })
}

// leaveFree resizes the tmpfs at volume.
func leaveFree(t *testing.T, volume string, mib uint64) {
	t.Helper()
	var disk syscall.Statfs_t
	err := syscall.Statfs(volume, &disk)
	if err == nil {
		size := (disk.Blocks-disk.Bfree)*uint64(disk.Bsize) + mib<<20
		err = syscall.Mount("none", volume, "tmpfs", syscall.MS_REMOUNT, fmt.Sprintf("size=%d", size))
	}
	if err != nil {
		t.Fatal(err)
	}
}

func testDiskPressure(t *testing.T, stack *harness.Stack, box *harness.Sandbox, volume string) {
	host := stack.Host(0)
	leaveFree(t, volume, 1536)
	awaitNode(t, stack, host, "disk_pressure")
	waiting := stack.Do(t, http.MethodPost, "/v1/sandboxes", harness.Object{"template": "base"})
	late := stack.Own(t, waiting.Text("sandbox_id"))

	box.Sh(t, "head -c 8000000 /dev/zero | tr '\\0' x > written && sync")
	checkpointOf(t, box, harness.Object{})
	if state, vms := late.State(t), len(host.VMDirs()); state == "running" || vms != 1 {
		t.Errorf("under pressure a new sandbox is %s, and the host has %d VMs", state, vms)
	}

	leaveFree(t, volume, 32<<10)
	stack.Succeed(t, waiting)
	awaitNode(t, stack, host, "ready")
}

func testHungBoot(t *testing.T, stack *harness.Stack, box *harness.Sandbox) {
	if box.Get(t, box.Path("")).Text("vmm") != "qemu" {
		t.Skip("the fault is injected through QEMU's command")
	}
	box.Sh(t, "echo kept > note")
	box.Act(t, "stop")

	// The kernel finds no agent, waits as long as it is told for a root device, and panics.
	qemu, err := exec.LookPath("qemu-system-x86_64")
	tools := t.TempDir()
	if err == nil {
		script := "#!/bin/bash\nexec '" + qemu + "' \"${@/console=/rdinit=/absent rootdelay=$DELAY console=}\"\n"
		err = os.WriteFile(filepath.Join(tools, "qemu-system-x86_64"), []byte(script), 0o755)
	}
	if err != nil {
		t.Fatal(err)
	}
	restart := func(env ...string) {
		stack.Env = env
		stack.Restart(t)
	}
	limit := harness.Scale(2 * time.Second).String()
	broken := "PATH=" + tools + ":" + os.Getenv("PATH")
	restart(broken, "DELAY=3600", "SANDBAR_BOOT_TIMEOUT="+limit)
	// More than it takes to quarantine a host, which no guest may be able to do.
	for range 4 {
		message := wantFailure(t, box.Caller, box.Do(t, http.MethodPost, box.Path(":start"), nil), "runtime_failure")
		if !strings.Contains(message, "did not start within "+limit) {
			t.Errorf("the failure does not name the boot and its limit: %s", message)
		}
	}
	awaitNode(t, stack, stack.Host(0), "ready")
	harness.Eventually(t, "the hung VMs are gone", func() bool { return len(stack.Host(0).VMDirs()) == 0 })

	restart(broken, "DELAY=0")
	wantWords(t, wantFailure(t, box.Caller, box.Do(t, http.MethodPost, box.Path(":start"), nil), "runtime_failure"), "stopped as it booted", "VFS")

	restart()
	box.Act(t, "start")
	if got := box.Sh(t, "cat note"); got != "kept" {
		t.Errorf("after the failed boots the note holds %q", got)
	}
}
