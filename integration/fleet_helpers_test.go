package integration

import (
	"bytes"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"sandbar/integration/harness"
	"sandbar/internal/sandbox"
	"sandbar/internal/snapshot"
	"sandbar/internal/store"
	"sandbar/internal/vmm/process"
)

const adminRoot = "/admin/api/v1"

// recordOf reads a sandbox's record, for what the API does not show.
func recordOf(t *testing.T, stack *harness.Stack, id string) *sandbox.Sandbox {
	t.Helper()
	record, err := store.Sandboxes.Get(harness.Context(t), store.New(stack.AWS(), stack.Name), store.SandboxKey(id), id)
	if err != nil {
		t.Fatal(err)
	}
	return record
}

func nodeID(t *testing.T, host harness.Host) string {
	t.Helper()
	var state struct{ ID string }
	encoded, err := os.ReadFile(filepath.Join(host.Dir, "host.json"))
	if err == nil {
		err = json.Unmarshal(encoded, &state)
	}
	if err != nil {
		t.Fatal(err)
	}
	return state.ID
}

// hostOf returns the host that the sandbox is placed on.
func hostOf(t *testing.T, stack *harness.Stack, id string) harness.Host {
	t.Helper()
	placed := recordOf(t, stack, id).Host
	for i := range stack.Hosts {
		if nodeID(t, stack.Host(i)) == placed {
			return stack.Host(i)
		}
	}
	t.Fatalf("%s is on no host of the stack, but on %q", id, placed)
	return harness.Host{}
}

// cordonHost keeps new VMs off a host until uncordon is called, or the test ends.
func cordonHost(t *testing.T, stack *harness.Stack, host harness.Host) (uncordon func()) {
	t.Helper()
	path := adminRoot + "/nodes/" + nodeID(t, host)
	stack.Admin.Do(t, http.MethodPost, path+":cordon", nil).Expect(t, http.StatusOK)
	uncordon = func() { stack.Admin.Do(t, http.MethodPost, path+":uncordon", nil).Expect(t, http.StatusOK) }
	t.Cleanup(uncordon)
	return uncordon
}

// wipeCaches removes every host's cached files from under it.
func wipeCaches(t *testing.T, stack *harness.Stack) {
	t.Helper()
	for i := range stack.Hosts {
		if err := os.RemoveAll(filepath.Join(stack.Host(i).Dir, "cache")); err != nil {
			t.Fatal(err)
		}
	}
}

// uncache removes from the hosts' caches only what belongs to the sandbox's organization.
// That spares them the download of the template, which takes seconds.
func uncache(t *testing.T, stack *harness.Stack, box *harness.Sandbox) {
	t.Helper()
	entries := cachedOf(t, stack, recordOf(t, stack, box.ID).Org)
	if len(entries) == 0 {
		t.Fatal("no host has cached anything of the organization's")
	}
	for _, entry := range entries {
		if err := os.RemoveAll(entry); err != nil {
			t.Fatal(err)
		}
	}
}

func bucketOf(stack *harness.Stack) *s3.Client {
	return s3.NewFromConfig(stack.AWS(), func(o *s3.Options) { o.UsePathStyle = true })
}

// objectsOf returns the sizes of an organization's objects in S3, by key.
func objectsOf(t *testing.T, stack *harness.Stack, org string) map[string]int64 {
	t.Helper()
	objects, prefix := map[string]int64{}, snapshot.Prefix+org+"/"
	for pages := s3.NewListObjectsV2Paginator(bucketOf(stack), &s3.ListObjectsV2Input{Bucket: &stack.Name, Prefix: &prefix}); pages.HasMorePages(); {
		page, err := pages.NextPage(harness.Context(t))
		if err != nil {
			t.Fatal(err)
		}
		for _, object := range page.Contents {
			objects[*object.Key] = *object.Size
		}
	}
	return objects
}

// cachedOf returns an organization's entries in the hosts' caches.
func cachedOf(t *testing.T, stack *harness.Stack, org string) []string {
	t.Helper()
	entries, err := filepath.Glob(filepath.Join(stack.Dir, "hosts", "*", "cache", "*", org+"*"))
	if err != nil {
		t.Fatal(err)
	}
	partials, _ := filepath.Glob(filepath.Join(stack.Dir, "hosts", "*", "cache", "*", "partial-*", "source.json")) // the pattern is as valid
	for _, source := range partials {
		if content, _ := os.ReadFile(source); bytes.Contains(content, []byte(`"ref":"`+org+"/")) {
			entries = append(entries, filepath.Dir(source))
		}
	}
	return entries
}

func wantNoDataOf(t *testing.T, stack *harness.Stack, org string) {
	t.Helper()
	harness.Eventually(t, "the bucket holds nothing of the organization's", func() bool { return len(objectsOf(t, stack, org)) == 0 })
	harness.Eventually(t, "the hosts' caches hold nothing of it", func() bool { return len(cachedOf(t, stack, org)) == 0 })
}

// wantFailure awaits an operation that must fail with code, and returns its message.
func wantFailure(t *testing.T, caller *harness.Caller, accepted *harness.Reply, code string) string {
	t.Helper()
	operation := caller.Await(t, accepted)
	if operation.Text("state") != "failed" || !strings.Contains(operation.Text("terminal_error_code")+" "+operation.Text("terminal_error.reason"), code) {
		t.Fatalf("want a failure with %s; %s", code, operation)
	}
	return operation.Text("terminal_error.message")
}

func awaitState(t *testing.T, box *harness.Sandbox, state string) {
	t.Helper()
	harness.Eventually(t, "the sandbox is "+state, func() bool { return box.State(t) == state })
}

// monitorRecord finds the record of the monitor in one of a host's VM directories.
func monitorRecord(t *testing.T, vmDir string) string {
	t.Helper()
	records, _ := filepath.Glob(filepath.Join(vmDir, "vmm", "process.json"))
	deeper, _ := filepath.Glob(filepath.Join(vmDir, "vmm", "*", "process.json"))
	if records = append(records, deeper...); len(records) != 1 {
		t.Fatalf("%s records %d monitors", vmDir, len(records))
	}
	return records[0]
}

// killVMM ends that monitor, as a crash would.
func killVMM(t *testing.T, vmDir string) {
	t.Helper()
	if err := process.KillRecorded(harness.Context(t), monitorRecord(t, vmDir)); err != nil {
		t.Fatal(err)
	}
}

func otherHost(stack *harness.Stack, host harness.Host) harness.Host {
	if host == stack.Host(0) {
		return stack.Host(1)
	}
	return stack.Host(0)
}
