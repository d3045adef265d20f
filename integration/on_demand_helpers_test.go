package integration

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"sandbar/integration/harness"
	"sandbar/internal/host/localdisk"
	"sandbar/internal/host/vm"
	"sandbar/internal/snapshot"
	"sandbar/internal/snapshot/snapshottest"
	"sandbar/internal/vmm/firecracker"
	"sandbar/internal/vmm/process"
)

// halfFetched is a sandbox that has been woken on a cold host, and has read none of its files since.
// It has files N, from 0 to 5, in /image (a layer), /disk and /dev/shm (its memory).
type halfFetched struct {
	*harness.Sandbox
	stack *harness.Stack
	host  harness.Host
	// sums are what sha256sum prints of each file.
	sums map[string]string
}

func imageFile(n int) []byte { return snapshottest.Random(byte(n), 1<<20) }

func startHalfFetched(t *testing.T, env ...string) *halfFetched {
	t.Helper()
	stack := harness.Start(t, harness.Options{Env: append(env, "SANDBAR_EGRESS_OPEN=127.0.0.1/32", "SANDBAR_DEFAULT_DISK_MIB=256")})
	h := &halfFetched{stack: stack, host: stack.Host(0), sums: map[string]string{}}
	bash := tarFile("bin/bash", "#!/bin/sh\nexec sh \"$@\"\n") // for Sandbox.Sh
	bash.Mode = 0o755
	files := []tarEntry{bash}
	for n := range 6 {
		name, content := fmt.Sprintf("/image/%d", n), imageFile(n)
		files, h.sums[name] = append(files, tarFile(name[1:], string(content))), fmt.Sprintf("%x  %s", sha256.Sum256(content), name)
	}
	owner := stack.NewOrg(t)
	startBuild(t, owner, "data", fromImage(startRegistry(t).push(t, "data", "amd64", v1.Config{}, busyboxLayer(t), imageLayer(t, files...)))).succeed(t)
	h.Sandbox = owner.Create(t, harness.Object{"template": "data"})
	// Together they are too large to be fetched whole. Each of the image's files, shifted, makes new blocks far sooner than /dev/urandom.
	written := h.Sh(t, `mkdir /disk
		for n in 0 1 2 3 4 5; do
			for i in 1 2; do tail -c +$((i+1)) /image/$n; done >/disk/$n
			for i in 3 4 5 6 7 8; do tail -c +$((i*100+1)) /image/$n; done >/dev/shm/$n
		done
		sha256sum /disk/* /dev/shm/*; sync; echo 3 >/proc/sys/vm/drop_caches`)
	for line := range strings.Lines(written) {
		h.sums[strings.Fields(line)[1]] = strings.TrimSpace(line)
	}
	h.Act(t, "suspend")
	wipeCaches(t, stack)
	h.Act(t, "wake")

	state, want := h.vmState(t), []snapshot.Part{snapshot.Content, snapshot.Disk}
	if state.Compat.VMM == firecracker.Name {
		want = append(want, snapshot.Memory)
	}
	for _, part := range want {
		if !strings.Contains(fmt.Sprint(state.OnDemand), " "+string(part)+"}") {
			t.Fatalf("the %s is not among what the guest reads on demand: %v; see %s", part, state.OnDemand, h.host.LogPath)
		}
	}
	return h
}

// vmDir is that of the sandbox's VM.
func (h *halfFetched) vmDir(t *testing.T) string {
	t.Helper()
	for _, dir := range h.host.VMDirs() {
		var state vm.State
		if localdisk.ReadState(localdisk.OS, filepath.Join(dir, "state.json"), &state) == nil && state.Sandbox == h.ID {
			return dir
		}
	}
	t.Fatal("the sandbox has no VM")
	return ""
}

func (h *halfFetched) vmState(t *testing.T) (state vm.State) {
	t.Helper()
	if err := localdisk.ReadState(localdisk.OS, filepath.Join(h.vmDir(t), "state.json"), &state); err != nil {
		t.Fatal(err)
	}
	return state
}

func filesNumbered(n int) []string {
	return []string{fmt.Sprintf("/image/%d", n), fmt.Sprintf("/disk/%d", n), fmt.Sprintf("/dev/shm/%d", n)}
}

// startReading has the guest hash the files numbered n, with no stream that a restart of hostd could cut.
func (h *halfFetched) startReading(t *testing.T, n int) (result func()) {
	t.Helper()
	h.Sh(t, fmt.Sprintf(`setsid sh -c 'sleep 1; sha256sum %s >/tmp/sums 2>&1; mv /tmp/sums /tmp/sums%d' >/dev/null 2>&1 &`, strings.Join(filesNumbered(n), " "), n))
	return func() {
		t.Helper()
		h.wantSums(t, n, h.Sh(t, fmt.Sprintf(`until cat /tmp/sums%d 2>/dev/null; do sleep 0.1; done`, n)))
	}
}

func (h *halfFetched) wantFiles(t *testing.T, in *harness.Sandbox, n int) {
	t.Helper()
	h.wantSums(t, n, in.Sh(t, "sha256sum "+strings.Join(filesNumbered(n), " ")))
}

func (h *halfFetched) wantSums(t *testing.T, n int, got string) {
	t.Helper()
	for _, name := range filesNumbered(n) {
		if !strings.Contains(got, h.sums[name]) {
			t.Fatalf("the guest read %s wrongly: %s", name, got)
		}
	}
}

func (h *halfFetched) blockServer(t *testing.T) (server *process.Process) {
	t.Helper()
	harness.Eventually(t, "a block server runs", func() bool {
		server, _ = process.Find(filepath.Join(h.host.Dir, "blocks", "server.json"))
		return server != nil
	})
	return server
}
