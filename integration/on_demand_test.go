//go:build !parts || stacks

package integration

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"sandbar/integration/harness"
	"sandbar/internal/awstest/faults"
	"sandbar/internal/sandbox"
	"sandbar/internal/snapshot"
	"sandbar/internal/vmm/firecracker"
	"sandbar/internal/vmm/process"
)

func TestAHalfFetchedStart(t *testing.T) {
	grace := harness.Scale(8 * time.Second)
	h := startHalfFetched(t, "SANDBAR_COLLECT_GRACE="+grace.String())
	stack, record := h.stack, recordOf(t, h.stack, h.ID)
	bucket := stack.Backend(t).Bucket
	objects := snapshot.On(bucket)
	step := func(name string, run func(t *testing.T)) {
		if !t.Run(name, run) {
			t.FailNow()
		}
	}

	step("waits while hostd and the block server are killed and replaced", func(t *testing.T) {
		result := h.startReading(t, 0)
		slow := faults.Match{Service: faults.S3, Action: "GetObject", Body: "/packs/"}
		restore := stack.Faults.Add(faults.Rule{Match: slow, Fault: faults.Delay(time.Hour)})
		defer restore()
		awaitRead := func(since time.Time) {
			t.Helper()
			harness.Eventually(t, "a read waits for S3", func() bool {
				calls := stack.Faults.Calls(slow)
				return calls[len(calls)-1].Start.After(since)
			})
		}
		awaitRead(time.Now())
		for _, fault := range []func(){
			func() { cliMust(t, h.blockServer(t).Kill(t.Context())) },
			func() { h.host.Kill(t) },
			func() { // an upgrade replaces both
				former := h.blockServer(t)
				h.host.Signal(t, syscall.SIGTERM)
				<-former.Done()
			},
		} {
			began := time.Now()
			fault()
			stack.AwaitReady(t)
			awaitRead(began)
		}
		restore()
		cliMust(t, h.blockServer(t).Kill(t.Context())) // else it would wait out its own timeout
		result()
	})

	step("is forked", func(t *testing.T) {
		h.Sh(t, `echo kept >/disk/note; dd if=/image/0 of=/disk/5 bs=512 count=1 seek=9 conv=notrunc; dd if=/image/0 of=/dev/shm/5 bs=512 count=1 seek=9 conv=notrunc`)
		child := forkOf(t, h.Sandbox, 1)[0]
		h.wantFiles(t, child, 1)
		child.Delete(t)
	})

	step("keeps what it has yet to read from collection", func(t *testing.T) {
		// The fork's snapshot is dropped after the one that the guest was woken from.
		forked := recordOf(t, stack, h.ID).Parent
		checkpointOf(t, h.Sandbox, harness.Object{})
		exists := func(ref string) bool {
			found, err := objects.Exists(t.Context(), ref)
			cliMust(t, err)
			return found
		}
		harness.Eventually(t, "the fork's snapshot is collected", func() bool { return !exists(forked) })
		if !exists(record.Parent) {
			t.Error("the snapshot that the guest was woken from is gone")
		}
		h.wantFiles(t, h.Sandbox, 2)
	})

	step("is suspended", func(t *testing.T) {
		h.Act(t, "suspend")
		wipeCaches(t, stack)
		h.Act(t, "wake")
		h.wantFiles(t, h.Sandbox, 3)
	})

	step("is saved with every byte right", func(t *testing.T) {
		h.Sh(t, `dd if=/image/1 of=/disk/5 bs=512 count=1 seek=900 conv=notrunc; rm /disk/0`)
		h.Act(t, "pause")
		checkpointOf(t, h.Sandbox, harness.Object{})
		manifest, err := objects.Manifest(t.Context(), recordOf(t, stack, h.ID).Saved.Manifest)
		cliMust(t, err)
		saved := snapshot.Paths{snapshot.Disk: t.TempDir() + "/disk", snapshot.Memory: t.TempDir() + "/memory"}
		cliMust(t, objects.Fetch(t.Context(), manifest, saved))
		state := h.vmState(t)
		wantSameBytes(t, saved[snapshot.Disk], 0, state.Spec.Disk, 0, manifest.File(snapshot.Disk).Size)
		if state.Compat.VMM == firecracker.Name {
			wantSameMemory(t, saved[snapshot.Memory], h.vmDir(t))
		}
		h.Act(t, "resume")
	})

	step("ends at a corrupt block, which it never sees", func(t *testing.T) {
		var pack string
		var sound []byte
		for _, name := range layerPacks(t, objects, record) {
			body, _, err := bucket.Get(t.Context(), name, snapshot.Range{})
			cliMust(t, err)
			content, err := io.ReadAll(body)
			cliMust(t, errors.Join(err, body.Close()))
			if at := bytes.Index(content, imageFile(4)[1<<19:][:32]); at >= 0 { // random bytes are stored as they are
				pack, sound = name, slices.Clone(content)
				content[at] ^= 1
				cliMust(t, bucket.Put(t.Context(), name, content))
			}
		}
		if pack == "" {
			t.Fatal("no pack of the layers has the file")
		}
		wipeCaches(t, stack) // it may have been fetched ahead
		h.Sh(t, `setsid sh -c 'sleep 1; cat /image/4 >/dev/null; echo "went on with $?" >/disk/note; sync' >/dev/null 2>&1 &`)
		awaitState(t, h.Sandbox, "failed")
		if shown := h.Get(t, h.Path("")); shown.Text("failure_code") != "damaged_snapshot" || !strings.Contains(string(shown.Body), path.Base(pack)) {
			t.Errorf("the failure should be damaged_snapshot, and name %s: %s", pack, shown)
		}
		cliMust(t, bucket.Put(t.Context(), pack, sound))
		h.Act(t, "start")
		if got := h.Sh(t, `cat /disk/note; sha256sum /disk/4`); got != "kept\n"+h.sums["/disk/4"] {
			t.Errorf("its disk holds %q", got)
		}
	})
}

func layerPacks(t *testing.T, objects *snapshot.Store, record *sandbox.Sandbox) (packs []string) {
	for _, layer := range record.Image.Layers {
		manifest, err := objects.Manifest(t.Context(), layer)
		cliMust(t, err)
		packs = append(packs, manifest.Packs...)
	}
	return packs
}

// wantSameMemory compares a file with what a paused Firecracker has mapped of the memory that it was restored from.
func wantSameMemory(t *testing.T, saved, vmDir string) {
	monitor, err := process.Find(monitorRecord(t, vmDir))
	cliMust(t, err)
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", monitor.PID()))
	cliMust(t, err)
	compared := int64(0)
	for line := range strings.Lines(string(maps)) {
		var start, end, offset int64
		if _, err := fmt.Sscanf(line, "%x-%x %s %x", &start, &end, new(string), &offset); err == nil && strings.Contains(line, "load.memory") {
			wantSameBytes(t, saved, offset, fmt.Sprintf("/proc/%d/mem", monitor.PID()), start, end-start)
			compared += end - start
		}
	}
	if compared == 0 {
		t.Errorf("the monitor maps no memory: %s", maps)
	}
}

func wantSameBytes(t *testing.T, savedPath string, savedAt int64, livePath string, liveAt, length int64) {
	t.Helper()
	saved, savedErr := os.Open(savedPath)
	live, liveErr := os.Open(livePath)
	cliMust(t, errors.Join(savedErr, liveErr))
	defer saved.Close()
	defer live.Close()
	got, want := make([]byte, 1<<20), make([]byte, 1<<20)
	for at := int64(0); at < length; at += int64(len(got)) {
		n := min(int64(len(got)), length-at)
		_, savedErr = saved.ReadAt(got[:n], savedAt+at)
		_, liveErr = live.ReadAt(want[:n], liveAt+at)
		if cliMust(t, errors.Join(savedErr, liveErr)); !bytes.Equal(got[:n], want[:n]) {
			t.Fatalf("the saved %s differs from the guest's in the MiB at %d", path.Base(savedPath), savedAt+at)
		}
	}
}
