package cloudwatch

import (
	"time"

	"sandbar/internal/sandbox"
)

// The CloudWatch metrics that the alarms in docs/reference/monitoring.md watch.
const (
	MetricLostHosts         = "LostHosts"
	MetricQuarantinedHosts  = "QuarantinedHosts"
	MetricDiskPressureHosts = "DiskPressureHosts"
	MetricStuckVMs          = "StuckVMs"
	// MetricSavesBehind counts the sandboxes whose disks have changes that should be in S3 by now.
	MetricSavesBehind = "SavesBehind"
	// MetricFailed counts the operations that hosts failed in the last five minutes, at each pass.
	MetricFailed = "FailedOperations"
	// MetricAbandoned is 1 for each operation that found no host, or that its host never finished.
	MetricAbandoned = "AbandonedOperations"
	// MetricAPIErrors is 1 for each request to the API origin that the service failed.
	MetricAPIErrors = "APIErrors"
)

// lostNews is how long a lost host counts. Its failed sandboxes can keep it on
// record for good, and an alarm that never clears would hide the next loss.
const lostNews = 15 * time.Minute

func fleetTroubles(hosts []*sandbox.Host, now time.Time) map[string]float64 {
	metrics := map[string]float64{MetricLostHosts: 0, MetricQuarantinedHosts: 0, MetricDiskPressureHosts: 0, MetricStuckVMs: 0, MetricSavesBehind: 0, MetricFailed: 0}
	for _, host := range hosts {
		if !host.Alive(now) {
			if left := (host.Closing || host.Drain != "") && host.Sandboxes == 0; !left && now.Sub(host.LeaseUntil) < lostNews {
				metrics[MetricLostHosts]++
			}
			continue
		}
		if host.Quarantine != "" {
			metrics[MetricQuarantinedHosts]++
		}
		if host.DiskPressure {
			metrics[MetricDiskPressureHosts]++
		}
		metrics[MetricStuckVMs] += float64(len(host.Stuck))
		metrics[MetricSavesBehind] += float64(host.SavesBehind)
		metrics[MetricFailed] += float64(host.RecentFailures)
	}
	return metrics
}

// Abandoned counts the operations that the dispatcher or the reconciler
// has just given up. One that the sandbox's state refused is the caller's mistake, and is not counted.
func (m *Metrics) Abandoned(record *sandbox.Sandbox) {
	for _, op := range record.Finished {
		if op.Error == nil {
			continue
		}
		switch code := op.Error.Code; code {
		case sandbox.CodeCapacityUnavailable, sandbox.CodeIncompatibleSnapshot, sandbox.CodeHostLost, sandbox.CodeOperationFailed:
			m.emit(map[string]float64{MetricAbandoned: 1}, map[string]any{"sandbox_id": record.ID, "operation_id": op.ID, "code": code})
		}
	}
}

// APIError counts a request that the service failed. route is a template.
func (m *Metrics) APIError(route string) {
	m.emit(map[string]float64{MetricAPIErrors: 1}, map[string]any{"route": route})
}
