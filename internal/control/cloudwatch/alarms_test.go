package cloudwatch

import (
	"maps"
	"testing"
	"time"

	"sandbar/internal/sandbox"
)

func TestFleetTroubles(t *testing.T) {
	now := time.Now()
	alive, lapsed := now.Add(time.Minute), now.Add(-time.Minute)
	got := fleetTroubles([]*sandbox.Host{
		{LeaseUntil: alive, Quarantine: "no KVM", RecentFailures: 3, SavesBehind: 5},
		{LeaseUntil: alive, DiskPressure: true, Stuck: make([]sandbox.StuckVM, 2), RecentFailures: 1},
		{LeaseUntil: lapsed, Lost: true, DiskPressure: true},
		{LeaseUntil: lapsed, Lost: true, Closing: true, Sandboxes: 1},
		{LeaseUntil: lapsed, Lost: true, Closing: true},
		{LeaseUntil: lapsed, Lost: true, Drain: sandbox.DrainForced},
		{LeaseUntil: now.Add(-lostNews), Lost: true},
	}, now)
	want := map[string]float64{MetricLostHosts: 2, MetricQuarantinedHosts: 1, MetricDiskPressureHosts: 1, MetricStuckVMs: 2, MetricSavesBehind: 5, MetricFailed: 4}
	if !maps.Equal(got, want) {
		t.Errorf("got %v; want %v", got, want)
	}
}
