//go:build !parts || core

package integration

import (
	"bytes"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"sandbar/integration/harness"
	"sandbar/internal/awstest/faults"
	"sandbar/internal/store"
)

func TestSuspendIsAllOrNothing(t *testing.T) {
	stack := harness.Shared(t)
	box := stack.Create(t, withoutDiskSaves)
	startCounter(t, box)
	count := 0
	goesOn := func(t *testing.T) {
		t.Helper()
		count++
		wantCount(t, box, count)
	}
	suspend := func(t *testing.T) *harness.Reply { return box.Do(t, http.MethodPost, box.Path(":suspend"), nil) }
	wholly := func(t *testing.T, accepted *harness.Reply) {
		t.Helper()
		box.Succeed(t, accepted)
		box.Act(t, "wake")
		goesOn(t)
	}
	upload := faults.Match{Service: faults.S3, Action: "PutObject", Component: "hostd-*"}
	commit := faults.Match{Service: faults.DynamoDB, Action: "TransactWriteItems", Component: "hostd-*", Body: box.ID}

	t.Run("S3 fails", func(t *testing.T) {
		remove := stack.Faults.Add(faults.Rule{Match: upload, Fault: faults.ServerError()})
		defer remove()
		host, accepted := hostOf(t, stack, box.ID), suspend(t)
		harness.Eventually(t, "the host has met the fault", func() bool {
			head := recordOf(t, stack, box.ID).Head()
			return head.Events[len(head.Events)-1].Type == "error"
		})
		// Between tries the guest runs.
		harness.Eventually(t, "the guest answers", func() bool {
			return box.Do(t, http.MethodGet, host.URL+box.Path("/stats"), nil).Status == http.StatusOK
		})
		remove()
		wholly(t, accepted)
	})
	for name, hold := range map[string]func() faults.Held{
		"hostd is killed in the upload":     func() faults.Held { return stack.Faults.Hold(upload) },
		"hostd is killed before the commit": func() faults.Held { return stack.Faults.Hold(commit) },
	} {
		t.Run(name, func(t *testing.T) {
			host, held := hostOf(t, stack, box.ID), hold()
			accepted := suspend(t)
			killAt(t, stack, host, held)
			wholly(t, accepted)
		})
	}
}

func TestDamagedSnapshotIsNamedAndNeverRun(t *testing.T) {
	stack := harness.Shared(t)
	ctx := harness.Context(t)
	box := stack.NewOrg(t).Create(t, withoutDiskSaves)
	box.Sh(t, `echo kept > note`)
	box.Act(t, "suspend")
	objects := objectsOf(t, stack, recordOf(t, stack, box.ID).Org)
	keys := slices.Sorted(maps.Keys(objects))
	pack := keys[slices.IndexFunc(keys, func(key string) bool { return strings.Contains(key, "/packs/") })]
	bucket := bucketOf(stack)
	whole, err := bucket.GetObject(ctx, &s3.GetObjectInput{Bucket: &stack.Name, Key: &pack})
	if err != nil {
		t.Fatal(err)
	}
	var original bytes.Buffer
	if _, err := original.ReadFrom(whole.Body); err != nil {
		t.Fatal(err)
	}
	replace := func(content []byte) {
		t.Helper()
		_, err := bucket.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &stack.Name, Key: &pack})
		if content != nil && err == nil {
			_, err = bucket.PutObject(ctx, &s3.PutObjectInput{Bucket: &stack.Name, Key: &pack, Body: bytes.NewReader(content)})
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	uncache(t, stack, box)
	for _, damage := range [][]byte{bytes.Repeat([]byte{'x'}, original.Len()), nil} {
		replace(damage)
		message := wantFailure(t, box.Caller, box.Do(t, http.MethodPost, box.Path(":wake"), nil), "damaged_snapshot")
		if !strings.Contains(message, path.Base(pack)) || box.State(t) != "suspended" {
			t.Errorf("the sandbox is %s, and the failure should name %s: %s", box.State(t), pack, message)
		}
	}
	replace(original.Bytes())
	box.Act(t, "wake")
	if got := box.Sh(t, `cat note`); got != "kept" {
		t.Errorf("with the pack mended the note holds %q", got)
	}
}

func TestIncompatibleSnapshotStartsFromItsDisk(t *testing.T) {
	stack := harness.Shared(t)
	ctx := harness.Context(t)
	box := stack.Create(t, nil)
	box.Sh(t, `echo kept > note; echo lost > /dev/shm/note`)
	box.Act(t, "suspend")
	if err := store.New(stack.AWS(), stack.Name).Update(ctx, func(tx *store.Tx) error {
		record, err := store.Sandboxes.Get(ctx, tx, store.SandboxKey(box.ID), box.ID)
		if err == nil {
			record.Saved.Memory.CPU = "a retired CPU"
			store.Sandboxes.Put(tx, record)
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
	for _, action := range []string{":wake", ":start"} {
		wantWords(t, wantFailure(t, box.Caller, box.Do(t, http.MethodPost, box.Path(action), nil), "incompatible_snapshot"), "a retired CPU", "discard_memory")
	}
	box.Succeed(t, box.Do(t, http.MethodPost, box.Path(":start"), harness.Object{"discard_memory": true}))
	if got := box.Sh(t, `cat note; ls /dev/shm`); got != "kept" {
		t.Errorf("after the start the note holds %q", got)
	}
}
