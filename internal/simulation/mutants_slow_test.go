//go:build slow

package simulation_test

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"sandbar/internal/simulation"
)

// mutant is a fault that Sandbar once had or could easily have, and the edit that puts it in.
type mutant struct {
	fault string
	// file is relative to internal/. It must hold right exactly once.
	file, right, wrong string
	// breach is how the storm's complaint must begin.
	breach string
}

var mutants = []mutant{
	{
		fault:  "a flush gives up after 30 s and the stop succeeds anyway",
		file:   "host/vm/flush.go",
		right:  `if why := overruled(); why != "" {`,
		wrong:  `if why := overruled(); true {`,
		breach: "promise 5: the acknowledged file /cached/",
	},
	{
		fault:  "a checkpoint of the disk alone does not wait for the flush",
		file:   "host/worker/save.go",
		right:  `if err := w.flush(ctx, w.record.State == sandbox.Paused); err != nil {`,
		wrong:  `if err := ctx.Err(); err != nil {`,
		breach: "promise 5: the acknowledged file /cached/",
	},
	{
		fault:  "a disk that a power cut may have torn replaces the last good state",
		file:   "host/worker/decide.go",
		right:  `case f.mayBeTorn:`,
		wrong:  `case false:`,
		breach: "promise 5: the acknowledged file /synced/",
	},
	{
		fault:  "a start discards the memory of a suspended sandbox",
		file:   "sandbox/plan.go",
		right:  `Failed: WorkBoot, Suspended: WorkRestore`,
		wrong:  `Failed: WorkBoot, Suspended: WorkBoot`,
		breach: "promise 5: the acknowledged file /dev/shm/",
	},
	{
		fault:  "a rollback resolves its label when it is accepted and not when it runs",
		file:   "sandbox/rollback.go",
		right:  `(op.Snapshot.ID == name || op.Snapshot.Label == name)`,
		wrong:  `op.Snapshot.ID == name`,
		breach: "promise 5: the acknowledged file /synced/",
	},
	{
		fault:  "a background save leaves the page cache out",
		file:   "host/vm/disk_capture.go",
		right:  `s.running && s.flush(ctx)`,
		wrong:  `false`,
		breach: "promise 6: /cached/",
	},
	{
		fault:  "background saves begin once an interval and so end too late",
		file:   "host/worker/disk_saves.go",
		right:  `max(interval-max(interval/4, p.took*3/2), interval/2)`,
		wrong:  `interval`,
		breach: "promise 6: /",
	},
	{
		fault:  "a background save claims the time at which its upload ended",
		file:   "host/vm/disk_save.go",
		right:  `s.result.Began.UTC()`,
		wrong:  `time.Now().UTC()`,
		breach: "promise 6: /",
	},
	{
		fault:  "a background save drops the last state with memory",
		file:   "sandbox/disk_saves.go",
		right:  `newest.Earlier = earlier`,
		wrong:  `newest.Earlier = nil`,
		breach: "promise 5: a restore would no longer bring back /dev/shm/",
	},
	{
		fault:  "a lost sandbox is started again unasked",
		file:   "sandbox/disk_saves.go",
		right:  `s.DiskSaves.Restart && !overdue`,
		wrong:  `!overdue`,
		breach: `promise 5: a start by "recovery"`,
	},
}

// A storm that passes proves something only if it fails when the code is wrong.
func TestStormsFindOldFaults(t *testing.T) {
	for _, m := range mutants {
		t.Run(m.fault, func(t *testing.T) {
			storm := exec.CommandContext(t.Context(), "go", "test", "-overlay", m.overlay(t), "-vet=off", "-count=1", "-failfast",
				"-run", "^TestPromisesHoldInStorms$", ".")
			output, err := storm.CombinedOutput()
			found := regexp.MustCompile(`seed \d+, .*: ` + regexp.QuoteMeta(m.breach) + `.*`).Find(output)
			if err == nil || found == nil {
				t.Fatalf("the storm did not fail with %q; it ended with %v:\n%s", m.breach, err, output)
			}
			t.Logf("%s", found)
		})
	}
}

// overlay returns a file for go's -overlay flag, which builds a faulty copy in place of the source.
func (m mutant) overlay(t *testing.T) string {
	t.Helper()
	original := simulation.Must(filepath.Abs(filepath.Join("..", m.file)))(t)
	source := string(simulation.Must(os.ReadFile(original))(t))
	if times := strings.Count(source, m.right); times != 1 {
		t.Fatalf("%s has %q %d times, not once; bring this mutant up to date", m.file, m.right, times)
	}
	dir := t.TempDir()
	faulty, overlay := filepath.Join(dir, "faulty.go"), filepath.Join(dir, "overlay.json")
	encoded := simulation.Must(json.Marshal(map[string]map[string]string{"Replace": {original: faulty}}))(t)
	if err := errors.Join(
		os.WriteFile(faulty, []byte(strings.Replace(source, m.right, m.wrong, 1)), 0o600),
		os.WriteFile(overlay, encoded, 0o600),
	); err != nil {
		t.Fatal(err)
	}
	return overlay
}
