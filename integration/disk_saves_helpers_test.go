package integration

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"sandbar/integration/harness"
)

const testSaveInterval = 5 * time.Second

// withoutDiskSaves is for a sandbox whose uploads or objects a test must know exactly.
var withoutDiskSaves = harness.Object{"disk_save_interval": "off"}

// stackThatLosesHosts keeps its files in dir, unless that is empty.
func stackThatLosesHosts(t *testing.T, dir string) *harness.Stack {
	t.Helper()
	return harness.Start(t, harness.Options{Hosts: 2, Dir: dir, Env: []string{
		"SANDBAR_MIN_FREE_DISK_MIB=1024",
		"SANDBAR_HOST_LEASE=" + harness.Scale(6*time.Second).String(), "SANDBAR_DISK_SAVE_INTERVAL=" + testSaveInterval.String(),
	}})
}

// constantWrites commits each number to SQLite and to git, both with their default settings, and then
// prints it with the time. git does not sync its objects, so a disk as after a power cut would not do.
const constantWrites = `
import os, sqlite3, subprocess, time
db = sqlite3.connect("db")
db.execute("create table if not exists numbers (n integer primary key, filler blob)")
n = db.execute("select coalesce(max(n), 0) from numbers").fetchone()[0]
while True:
    n += 1
    with db:
        db.execute("insert into numbers values (?, ?)", (n, os.urandom(20000)))
    with open(f"repo/{n % 50}", "w") as file:
        file.write(f"{n} {os.urandom(2000).hex()}")
    subprocess.run(["git", "-C", "repo", "add", "."], check=True)
    subprocess.run(["git", "-C", "repo", "commit", "-qm", str(n)], check=True)
    with open("/dev/shm/done", "a") as done:
        print(n, time.time_ns(), file=done)
`

// checkWrites prints the last number of each. A killed git leaves its lock files, as on any machine.
const checkWrites = `set -e
git -C repo fsck --full --no-dangling --no-progress >&2
find repo/.git -name '*.lock' -delete
git -C repo log -1 --format=%s
python3 -c 'import sqlite3
db = sqlite3.connect("db")
assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
count, last = db.execute("select count(*), max(n) from numbers").fetchone()
assert count == last
print(last)'`

// loseHostsUnderWrites loses a sandbox's host at each of so many seeded moments, and starts the sandbox on the other.
func loseHostsUnderWrites(t *testing.T, stack *harness.Stack, moments int) {
	// The time for the save itself is generous, as tests share their machine. The simulation holds the exact bound.
	mostUnsaved := testSaveInterval + harness.Scale(time.Minute)
	random, box := rand.New(rand.NewPCG(6, 0)), stack.Create(t, nil)
	box.Sh(t, "git init -q repo; printf '[user]\nname = test\nemail = test@example.test\n[gc]\nauto = 0\n' >> repo/.git/config\n"+
		"cat > writes.py <<'END'"+constantWrites+"END")
	for moment := range moments {
		box.Sh(t, "setsid python3 writes.py >/dev/shm/log 2>&1 & timeout 200 sh -c 'until [ -s /dev/shm/done ]; do sleep 0.2; done' || ! cat /dev/shm/log >&2")
		// The moment falls between one save of these writes and the end of the next.
		for writing := time.Now(); !diskSavedAt(t, box).After(writing); time.Sleep(200 * time.Millisecond) {
			if time.Since(writing) > mostUnsaved {
				t.Fatal("the disk was not saved")
			}
		}
		time.Sleep(time.Duration(random.Int64N(int64(testSaveInterval))))
		done := box.Sh(t, "cat /dev/shm/done")

		lost, lostAt := hostOf(t, stack, box.ID), time.Now()
		replace := destroyHost(t, lost)
		awaitState(t, box, "failed")
		savedAt := diskSavedAt(t, box)
		box.Act(t, "start")
		if hostOf(t, stack, box.ID) == lost {
			t.Fatal("it was started on the lost host")
		}
		replace()
		stack.AwaitReady(t)

		var want, inGit, inSQLite int
		for line := range strings.Lines(done) {
			number, at, _ := strings.Cut(strings.TrimSpace(line), " ")
			// The guest's clock may be a little behind.
			if nanos, _ := strconv.ParseInt(at, 10, 64); nanos > 0 && time.Unix(0, nanos).Add(time.Second).Before(savedAt) {
				want, _ = strconv.Atoi(number)
			}
		}
		if _, err := fmt.Sscan(box.Sh(t, checkWrites), &inGit, &inSQLite); err != nil || min(inGit, inSQLite) < max(want, 1) {
			t.Fatalf("moment %d: git has %d and SQLite %d, but %d was written before disk_saved_at (%v)", moment, inGit, inSQLite, want, err)
		}
		age := lostAt.Sub(savedAt)
		if t.Logf("moment %d: the disk was %s old, with commit %d", moment, age.Round(100*time.Millisecond), inGit); age > mostUnsaved {
			t.Errorf("moment %d: the disk was %s old", moment, age)
		}
	}
}

// diskSavedAt is zero if the disk was never saved.
func diskSavedAt(t *testing.T, box *harness.Sandbox) time.Time {
	t.Helper()
	at, _ := time.Parse(time.RFC3339Nano, box.Get(t, box.Path("")).Text("disk_saved_at"))
	return at
}

// destroyHost stops a host, and ends its VMs and removes their disks. replace starts it afresh.
func destroyHost(t *testing.T, host harness.Host) (replace func()) {
	t.Helper()
	stopped := host.PID(t)
	host.Signal(t, syscall.SIGSTOP)
	replaced := false
	t.Cleanup(func() {
		if !replaced {
			_ = syscall.Kill(stopped, syscall.SIGCONT)
		}
	})
	for _, dir := range host.VMDirs() {
		killVMM(t, dir)
		for _, name := range []string{"state.json", "disk", "follower"} {
			if err := os.RemoveAll(filepath.Join(dir, name)); err != nil {
				t.Fatal(err)
			}
		}
	}
	return func() {
		replaced = true
		host.Kill(t)
	}
}
