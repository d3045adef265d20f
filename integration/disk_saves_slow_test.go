//go:build slow

package integration

import (
	"net/http"
	"testing"
	"time"

	"sandbar/integration/harness"
	"sandbar/internal/sandbox"
	"sandbar/internal/snapshot/snapshottest"
)

func TestSlowGitAndSQLiteOutliveTwentyHosts(t *testing.T) {
	for _, late := range loseHostsUnderWrites(t, stackThatLosesHosts(t, ""), 20) {
		t.Error(late)
	}
}

func TestSlowDiskSavesCostWhatChanged(t *testing.T) {
	t.Run("temporary", func(t *testing.T) { testDiskSavesCostWhatChanged(t, stackThatLosesHosts(t, "")) })
	t.Run("XFS", func(t *testing.T) { testDiskSavesCostWhatChanged(t, stackThatLosesHosts(t, snapshottest.XFS(t))) })
}

func testDiskSavesCostWhatChanged(t *testing.T, stack *harness.Stack) {
	owner := stack.NewOrg(t)
	created := owner.Do(t, http.MethodPost, "/v2/sandboxes", harness.Object{
		"templateID": "base", "timeout": 1800, "metadata": harness.Object{"sandbar_on_host_loss": "restart"},
	}).Expect(t, http.StatusCreated)
	id, _ := sandbox.LongID(created.Text("sandboxID"))
	box := owner.Own(t, id)
	const fileBytes = 16 << 20
	saveAfter := func(script string) *sandbox.Saved {
		t.Helper()
		box.Sh(t, script)
		written := time.Now()
		// A save that began during the script may already have it all, and then no later one comes.
		for saved := false; !saved; saved = diskSavedAt(t, box).After(written) {
			box.Sh(t, "date > tick; sleep 1")
		}
		return recordOf(t, stack, id).Saved
	}
	stored := func() (bytes int64) {
		for _, size := range objectsOf(t, stack, recordOf(t, stack, id).Org) {
			bytes += size
		}
		return bytes
	}

	saveAfter("head -c 16M /dev/urandom > kept; sha256sum kept > sum")
	both := saveAfter("head -c 16M /dev/urandom > deleted")
	if one := saveAfter("rm deleted; sync; sleep 1"); recordOf(t, stack, id).VMM == "qemu" && one.Bytes > both.Bytes-fileBytes/2 {
		t.Errorf("the disk took %d bytes, and takes %d without the deleted file", both.Bytes, one.Bytes)
	}
	harness.Eventually(t, "the saves of an idle guest end", func() bool {
		before := stored()
		time.Sleep(2 * testSaveInterval)
		return stored() == before
	})

	before := stored()
	box.Act(t, "stop")
	if now := stored(); now-before > fileBytes/4 || now > 3*fileBytes {
		t.Errorf("the saves stored %d bytes, and the stop %d more", before, now-before)
	}

	// On a host that has none of it, the disk is loaded on demand, and the saves are of an overlay.
	uncache(t, stack, box)
	if box.Act(t, "start"); recordOf(t, stack, id).Origin == "" {
		t.Log("this machine does not load disks on demand")
	}
	saveAfter("sha256sum -c sum && echo new > note")
	saveAfter("dd if=/dev/urandom of=kept bs=1k seek=5000 count=3 conv=notrunc; sha256sum kept > sum; echo newer > note")

	replace := destroyHost(t, hostOf(t, stack, id))
	harness.Eventually(t, "the restart", func() bool { return box.Get(t, box.Path("")).Text("notice.reason") == sandbox.ReasonRestarted })
	replace()
	stack.AwaitReady(t)
	if got := box.Sh(t, "sha256sum --quiet -c sum && cat note"); got != "newer" {
		t.Errorf("the note holds %q", got)
	}
}
