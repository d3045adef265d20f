package host

import (
	"io"

	"github.com/VictoriaMetrics/metrics"
)

// WriteGauges writes the host's present state in Prometheus's text format.
func (h *Host) WriteGauges(w io.Writer) {
	gauge := func(name string, value int) { metrics.WriteGaugeFloat64(w, "sandbar_host_"+name, float64(value)) }
	flag := map[bool]int{true: 1}
	reserved, sandboxes := h.Node.Capacity.Reserved()
	quarantined, drain := h.Node.Health.Standing()
	stuck, warm := len(h.Node.Health.StuckVMs()), 0
	for _, count := range h.pools.Counts() {
		warm += count.Ready
	}
	gauge("ready", flag[h.Node.Leased()])
	gauge("quarantined", flag[quarantined])
	gauge("draining", flag[drain != ""])
	gauge("disk_pressure", flag[h.Node.Volume.Short(0)])
	gauge("sandboxes", max(0, sandboxes-stuck))
	gauge("warm_vms", warm)
	gauge("stuck_vms", stuck)
	gauge("saves_behind", h.SavesBehind())
	gauge("capacity_vcpus", h.Node.Capacity.Total.VCPU)
	gauge("reserved_vcpus", reserved.VCPU)
	gauge("capacity_memory_bytes", h.Node.Capacity.Total.MemoryMiB<<20)
	gauge("reserved_memory_bytes", reserved.MemoryMiB<<20)
	gauge("capacity_disk_bytes", h.Node.Capacity.Total.DiskMiB<<20)
	gauge("reserved_disk_bytes", reserved.DiskMiB<<20)
}
