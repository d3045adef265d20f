package integration

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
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
		"SANDBAR_MIN_FREE_DISK_MIB=1024", "SANDBAR_METRICS_LISTEN=127.0.0.1:0",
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
// It describes the moments at which a save came later than the host's own figures allow.
func loseHostsUnderWrites(t *testing.T, stack *harness.Stack, moments int) (late []string) {
	patience := testSaveInterval + harness.Scale(time.Minute)
	random, box := rand.New(rand.NewPCG(6, 0)), stack.Create(t, nil)
	box.Sh(t, "git init -q repo; printf '[user]\nname = test\nemail = test@example.test\n[gc]\nauto = 0\n' >> repo/.git/config\n"+
		"cat > writes.py <<'END'"+constantWrites+"END")
	for moment := range moments {
		box.Sh(t, "setsid python3 writes.py >/dev/shm/log 2>&1 & timeout 200 sh -c 'until [ -s /dev/shm/done ]; do sleep 0.2; done' || ! cat /dev/shm/log >&2")
		// The moment falls between one save of these writes and the end of the next.
		lost := hostOf(t, stack, box.ID)
		_, missedBefore := savesOf(t, stack, lost)
		var waited time.Duration
		for writing, asked := time.Now(), time.Now(); !diskSavedAt(t, box).After(writing); asked = time.Now() {
			if waited = asked.Sub(writing); waited > patience {
				t.Fatal("the disk was not saved")
			}
			time.Sleep(200 * time.Millisecond)
		}
		time.Sleep(time.Duration(random.Int64N(int64(testSaveInterval))))
		done := box.Sh(t, "cat /dev/shm/done")

		// A save begins within the interval, or when the one before ends. One that is put off or fails is tried again within another.
		longest, missed := savesOf(t, stack, lost)
		missed -= missedBefore
		allowed := max(testSaveInterval, longest) + longest + time.Duration(missed)*(testSaveInterval+longest)
		figures := fmt.Sprintf("moment %d: a write waited %s of %s for its save; saves took up to %s, and %d were put off or failed", moment, waited, allowed, longest, missed)
		if t.Log(figures); waited > allowed {
			late = append(late, figures)
		}

		lostAt := time.Now()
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
		if t.Logf("moment %d: the disk was %s old, with commit %d", moment, age.Round(100*time.Millisecond), inGit); age > patience {
			t.Errorf("moment %d: the disk was %s old", moment, age)
		}
	}
	return late
}

// savesOf reads from a hostd's metrics a bound on its longest background save, and how many it put off or failed at.
func savesOf(t *testing.T, stack *harness.Stack, host harness.Host) (longest time.Duration, missed int) {
	t.Helper()
	log, err := os.ReadFile(host.LogPath)
	addresses := regexp.MustCompile(`"serving metrics","address":"([^"]+)"`).FindAllSubmatch(log, -1)
	if len(addresses) == 0 {
		t.Fatalf("%s does not say where hostd serves its metrics (%v)", host.LogPath, err)
	}
	scraped := stack.WithKey("").Get(t, fmt.Sprintf("http://%s/metrics", addresses[len(addresses)-1][1])).Body
	series := regexp.MustCompile(`(?m)^sandbar_disk_save_duration_seconds_(\w+)\{outcome="(\w+)"(?:,le="(.+)")?\} (\S+)$`)
	// Of each outcome, the longest is within the last bucket that adds to the count, and within the sum.
	counted, bounds := map[string]float64{}, map[string]float64{}
	for _, line := range series.FindAllStringSubmatch(string(scraped), -1) {
		kind, outcome := line[1], line[2]
		value, _ := strconv.ParseFloat(line[4], 64)
		switch {
		case kind == "bucket" && value > counted[outcome]:
			counted[outcome] = value
			bounds[outcome], _ = strconv.ParseFloat(line[3], 64)
		case kind == "sum":
			longest = max(longest, time.Duration(min(bounds[outcome], value)*float64(time.Second)))
		}
	}
	return longest, int(counted["put_off"] + counted["failed"])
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
