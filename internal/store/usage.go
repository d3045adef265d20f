package store

import (
	"context"
	"maps"
	"time"

	"sandbar/internal/sandbox"
)

// The time that VMs have run is offset + running × clock. A start takes from the
// offset what it adds to the product, so nothing is written while they run.
func runningOf(quota sandbox.Quota) string { return "running_" + string(quota) }
func offsetOf(quota sandbox.Quota) string  { return "offset_" + string(quota) }

// meterClock counts seconds from the start of 2026, which keeps the products small.
func meterClock(now time.Time) int64 { return now.Unix() - 1_767_225_600 }

// countSandbox adds a record's part in its organization's usage, or with sign -1 takes it away.
func (tx *Tx) countSandbox(record *sandbox.Sandbox, sign int64) {
	if record == nil {
		return
	}
	change := tx.usage[record.Org]
	if change == nil {
		change = counters{}
		tx.usage[record.Org] = change
	}
	for quota, held := range record.Holding() {
		change[usedOf(quota)] += sign * held
		change[roomOf(quota)] -= sign * held
	}
	if !record.HasVM() {
		return
	}
	for quota, size := range (sandbox.Amounts{sandbox.QuotaVCPU: int64(record.Shape.VCPU), sandbox.QuotaMemory: int64(record.Shape.MemoryMiB)}) {
		change[runningOf(quota)] += sign * size
		change[offsetOf(quota)] -= sign * size * meterClock(tx.Now)
	}
}

// settleUsage charges the sum of the transaction's changes, so a fork costs no more items than a create.
func (tx *Tx) settleUsage(ctx context.Context) error {
	for org, change := range tx.usage {
		maps.DeleteFunc(change, func(_ string, by int64) bool { return by == 0 })
		if len(change) == 0 {
			continue
		}
		if err := tx.charge(ctx, org, change); err != nil {
			return err
		}
	}
	return nil
}

// Usage is what an organization's sandboxes take.
type Usage struct {
	// Held counts against the quotas; see sandbox.Sandbox.Holding.
	Held sandbox.Amounts
	// Running is the vCPU and memory of the VMs that exist, and Seconds its sum over all time.
	Running, Seconds sandbox.Amounts
}

// Usage reads an organization's counters, and works out Seconds as of now.
func (s *Store) Usage(ctx context.Context, org string, now time.Time) (Usage, error) {
	all, err := s.readCounters(ctx, org)
	usage := Usage{sandbox.Amounts{}, sandbox.Amounts{}, sandbox.Amounts{}}
	for _, quota := range sandbox.CountedQuotas {
		usage.Held[quota], usage.Running[quota] = total(all, usedOf(quota)), total(all, runningOf(quota))
		// Writers' clocks differ a little.
		usage.Seconds[quota] = max(0, total(all, offsetOf(quota))+usage.Running[quota]*meterClock(now))
	}
	return usage, err
}
