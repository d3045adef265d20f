package vmmtest

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"sandbar/internal/guest"
	"sandbar/internal/sparse"
	"sandbar/internal/vmm"
)

// Run checks driver against the contract of package vmm. It boots one VM, and
// every case works on a clone of it. Successors are drivers made anew with the
// same settings; they take a VM over as a restarted hostd would.
func Run(t *testing.T, driver vmm.Driver, successors ...vmm.Driver) {
	t.Helper()
	if info := driver.Info(); info.Name == "" || info.Version == "" || info.CPU == "" || info.Setup == "" || info.FormerCPU == info.CPU {
		t.Errorf("Info() = %+v; want a name, a version, a CPU that is not also the former one, and a setup", info)
	}
	for _, successor := range successors {
		if successor.Info() != driver.Info() {
			t.Errorf("drivers with the same settings have Info %+v and %+v", driver.Info(), successor.Info())
		}
	}
	images, err := Images()
	check(t, err)
	// Any EROFS serves to fill the remaining drives.
	filler := slices.Repeat([]string{images.Kernel.Modules.Path}, guest.MaxLayers-len(images.Template.Layers))
	booted := Boot(t, Options{Driver: driver, VCPU: 2, MemoryMiB: 256, Layers: filler})
	if !t.Run("Boot", func(t *testing.T) { testBoot(t, booted, images.Kernel.Release) }) {
		return
	}
	// One file is only in memory; the other is on the disk and not in memory.
	booted.Shell(t, "echo origin >/dev/shm/mark; echo origin >/mark; sync; echo 3 >/proc/sys/vm/drop_caches; cat /dev/shm/mark")
	origin := booted.Snapshot(t)
	check(t, booted.Close())

	for _, c := range []struct {
		name string
		test func(*testing.T, Snapshot)
	}{
		{"PauseAndResume", testPauseAndResume},
		// Sandboxes are clones, so it matters that a clone keeps this setting.
		{"FlushReachesTheHostsDisk", func(t *testing.T, s Snapshot) { testFlushReachesTheHostsDisk(t, s.Restore(t)) }},
		{"NoBootFiles", testNoBootFiles},
		{"ClonesDiverge", testClonesDiverge},
		{"SnapshotsRepeat", testSnapshotsRepeat},
		{"Attach", func(t *testing.T, s Snapshot) { testAttach(t, s, successors) }},
		{"Destroy", testDestroy},
		{"FailedStart", testFailedStart},
		{"GuestEnds", testGuestEnds},
	} {
		t.Run(c.name, func(t *testing.T) { c.test(t, origin) })
	}
}

func testBoot(t *testing.T, m *Machine, release string) {
	expect(t, m, "uname -r; nproc; cat /sys/block/vd?/ro", release+"\n2\n0"+strings.Repeat("\n1", len(m.Spec.ReadOnly)))
	if session, err := unix.Getsid(m.VM.PID()); err != nil {
		t.Errorf("session of process %d: %v", m.VM.PID(), err)
	} else if own, _ := unix.Getsid(0); session == own {
		t.Errorf("the VM shares session %d with its parent, and would get its signals", own)
	}
}

func testPauseAndResume(t *testing.T, origin Snapshot) {
	m, ctx := origin.Restore(t), bounded(t)
	check(t, m.VM.Resume(ctx))
	if _, err := m.VM.Snapshot(ctx, t.TempDir()); err == nil {
		t.Error("Snapshot of a running VM succeeded")
	}
	for range 2 {
		check(t, m.VM.Pause(ctx))
	}
	expectPaused(t, m)
	for range 2 {
		check(t, m.VM.Resume(ctx))
	}
	expect(t, m, "cat /dev/shm/mark", "origin")
}

func testAttach(t *testing.T, origin Snapshot, successors []vmm.Driver) {
	m, ctx := origin.Restore(t), bounded(t)
	first := m.VM
	attach := func() {
		if len(successors) > 0 {
			m.Driver, successors = successors[0], successors[1:]
		}
		vm, err := m.Driver.Attach(ctx, m.Spec)
		check(t, err)
		if vm.PID() != first.PID() {
			t.Fatalf("attached to process %d, want %d", vm.PID(), first.PID())
		}
		m.VM = vm
	}
	attach()
	expect(t, m, "echo attached | tee /dev/shm/mark", "attached")
	m.Snapshot(t)

	// A successor finds the VM paused, and takes the snapshot that was lost.
	attach()
	expectPaused(t, m)
	again := m.Snapshot(t)
	check(t, m.VM.Resume(ctx))
	expect(t, m, "cat /dev/shm/mark", "attached")

	check(t, unix.Kill(m.VM.PID(), unix.SIGKILL))
	awaitDone(t, m.VM)
	awaitDone(t, first)
	expectGone(t, m)
	expect(t, again.Restore(t), "cat /dev/shm/mark", "attached")
}

func testDestroy(t *testing.T, origin Snapshot) {
	m := origin.Restore(t)
	check(t, m.VM.Pause(bounded(t)))
	for range 2 {
		check(t, m.Driver.Destroy(bounded(t), vmm.Spec{ID: m.Spec.ID, Dir: m.Spec.Dir}))
	}
	awaitDone(t, m.VM)
	expectGone(t, m)
	expectEmpty(t, m.Spec.Dir)
	if _, err := os.Stat(m.Spec.Disk); err != nil {
		t.Errorf("Destroy took the caller's disk: %v", err)
	}
}

func testFailedStart(t *testing.T, origin Snapshot) {
	damaged := origin.Image
	damaged.State = filepath.Join(t.TempDir(), "state")
	check(t, os.WriteFile(damaged.State, []byte(strings.Repeat("not a VM's state", 64)), 0o600))

	m, err := prepare(origin.driver, origin.spec)
	check(t, err)
	m.closeAfter(t)
	check(t, m.Driver.Destroy(bounded(t), m.Spec))
	check(t, sparse.Clone(m.Spec.Disk, origin.Disk))
	if _, err := m.Driver.Restore(bounded(t), m.Spec, damaged); err == nil {
		t.Fatal("Restore from a damaged state succeeded")
	}
	check(t, m.Driver.Destroy(bounded(t), m.Spec))
	expectGone(t, m)
	expectEmpty(t, m.Spec.Dir)
}

func testGuestEnds(t *testing.T, origin Snapshot) {
	for _, c := range []struct{ name, key, lastWords string }{
		{"Panic", "c", "Kernel panic"},
		{"Reboot", "b", "goodbye"},
		{"PowerOff", "o", "goodbye"},
	} {
		t.Run(c.name, func(t *testing.T) {
			m := origin.Restore(t)
			// Setting the terminal's mode waits until its output has drained.
			m.Shell(t, "{ echo goodbye; stty sane <&1; } >/dev/ttyS0")
			end := guest.ProcessSpec{ID: "end", Argv: []string{"/bin/sh", "-c", "echo " + c.key + " >/proc/sysrq-trigger"}}
			// The guest may be gone before it answers.
			go func() { _, _ = m.Client.Start(t.Context(), end) }()
			awaitDone(t, m.VM)
			if console := m.Console(); !strings.Contains(console, c.lastWords) {
				t.Errorf("the console lacks %q", c.lastWords)
			}
			expectGone(t, m)
		})
	}
}

func expect(t *testing.T, m *Machine, script, want string) {
	t.Helper()
	if got := m.Shell(t, script); got != want {
		t.Errorf("%s: got %q, want %q", script, got, want)
	}
}

func expectPaused(t *testing.T, m *Machine) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	if _, err := m.Client.Ping(ctx); err == nil {
		t.Error("a paused guest answered")
	}
}

func expectGone(t *testing.T, m *Machine) {
	t.Helper()
	if _, err := m.Driver.Attach(bounded(t), m.Spec); !errors.Is(err, vmm.ErrGone) {
		t.Errorf("Attach = %v, want ErrGone", err)
	}
	if m.VM != nil && m.VM.Resume(bounded(t)) == nil {
		t.Error("Resume of a VM that is gone succeeded")
	}
}

func expectEmpty(t *testing.T, dir string) {
	t.Helper()
	if left, err := os.ReadDir(dir); len(left) > 0 || (err != nil && !errors.Is(err, os.ErrNotExist)) {
		t.Errorf("Destroy left %v (%v)", left, err)
	}
}

func awaitDone(t *testing.T, vm vmm.VM) {
	t.Helper()
	select {
	case <-vm.Done():
	case <-time.After(time.Minute):
		t.Fatal("Done is still open after a minute")
	}
}
