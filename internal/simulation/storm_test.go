package simulation_test

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"

	"sandbar/internal/simulation"
)

const lifecyclesPerSeed = 250

var (
	firstSeed = flag.Uint64("seed", 1, "the first storm's seed")
	seeds     = flag.Uint64("seeds", 0, "how many storms to run; by default 40, or 8 with -short")
)

func storm(t *testing.T, seed uint64) (report simulation.Report) {
	simulation.Run(t, simulation.StormOptions(seed), func(c *simulation.Cluster) { report = c.Storm(lifecyclesPerSeed) })
	if t.Failed() {
		t.Logf("to repeat it: go test ./internal/simulation -run TestPromises -seed %d -seeds 1", seed)
	}
	return report
}

func TestPromisesHoldInStorms(t *testing.T) {
	count := *seeds
	if count == 0 {
		if count = 40; testing.Short() {
			count = 8
		}
	}
	var mu sync.Mutex
	outcomes := map[string]int{}
	t.Run("seed", func(t *testing.T) {
		for seed := *firstSeed; seed < *firstSeed+count; seed++ {
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				t.Parallel()
				report := storm(t, seed)
				mu.Lock()
				defer mu.Unlock()
				for outcome, times := range report.Outcomes {
					outcomes[outcome] += times
				}
			})
		}
	})
	for _, outcome := range slices.Sorted(maps.Keys(outcomes)) {
		t.Logf("%6d %s", outcomes[outcome], outcome)
	}
	if *seeds > 0 || t.Failed() {
		return
	}
	if outcomes["disk saved"] == 0 || outcomes["restart succeeded"] == 0 {
		t.Error("no disk was saved in the background, or no sandbox was restarted")
	}
	// A storm in which everything failed, or nothing did, would prove little.
	for _, action := range []string{"create", "suspend", "stop", "start", "wake", "checkpoint", "rollback", "fork", "migrate"} {
		if succeeded, failed := outcomes[action+" succeeded"], outcomes[action+" failed"]; succeeded <= failed || failed == 0 {
			t.Errorf("%s succeeded %d times, and failed %d times", action, succeeded, failed)
		}
	}
}

func TestStormIsRepeatedFromItsSeed(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+max(*seeds, 1); seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			if first, second := storm(t, seed), storm(t, seed); first.Digest != second.Digest {
				t.Error("two runs differ; two goroutines probably race at one simulated instant")
			}
		})
	}
}
