//go:build slow

package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"

	"sandbar/internal/bench"
)

// WatchMemory restarts the daemons, whose heaps would otherwise have room left over from saving snapshots.
func (l *lab) WatchMemory(ctx context.Context, warmUp func() error) (func(ids []string) (bench.Memory, error), error) {
	for i := range l.stack.Hosts {
		l.stack.Host(i).Kill(l.t)
	}
	l.stack.AwaitReady(l.t)
	if err := warmUp(); err != nil {
		return nil, err
	}
	before, err := l.daemonsMiB()
	return func(ids []string) (bench.Memory, error) {
		after, err := l.daemonsMiB()
		count := float64(len(ids))
		each := bench.Memory{Hostd: (after - before) / count}
		for _, id := range ids {
			pid, findErr := l.monitorOf(ctx, id)
			resident, rssErr := memoryMiB(pid, "Rss")
			proportional, pssErr := memoryMiB(pid, "Pss")
			err = errors.Join(err, findErr, rssErr, pssErr)
			each.Resident, each.Proportional = each.Resident+resident/count, each.Proportional+proportional/count
		}
		return each, err
	}, err
}

func (l *lab) daemonsMiB() (total float64, err error) {
	for i := range l.stack.Hosts {
		size, err := memoryMiB(l.stack.Host(i).PID(l.t), "Anonymous")
		if err != nil {
			return 0, err
		}
		total += size
	}
	return total, nil
}

func (l *lab) monitorOf(ctx context.Context, id string) (pid int, err error) {
	hosted, err := l.find(id)
	if err != nil {
		return 0, err
	}
	vm, err := l.driver.Attach(ctx, hosted.Spec)
	if err != nil {
		return 0, err
	}
	return vm.PID(), nil
}

func memoryMiB(pid int, field string) (float64, error) {
	rollup, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
	if err != nil {
		return 0, err
	}
	match := regexp.MustCompile(`(?m)^` + field + `: +(\d+) kB`).FindSubmatch(rollup)
	if match == nil {
		return 0, fmt.Errorf("process %d does not report %s", pid, field)
	}
	kiB, err := strconv.ParseFloat(string(match[1]), 64)
	return kiB / 1024, err
}
