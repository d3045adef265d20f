package native

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"sandbar/internal/api/rest"
	"sandbar/internal/dataplane"
	"sandbar/internal/host/access"
	"sandbar/internal/sandbox"
)

// cpuPeriod is the period, in microseconds, of cpu_max, which has the form of cgroup's cpu.max.
const cpuPeriod = 100_000

type guestStats struct {
	SandboxID            string `json:"sandbox_id"`
	CPUMax               string `json:"cpu_max"`
	MemoryMax            uint64 `json:"memory_max"`
	MemoryCurrent        uint64 `json:"memory_current"`
	PidsMax              uint64 `json:"pids_max"`
	PidsCurrent          uint64 `json:"pids_current"`
	CPUUsageUsec         uint64 `json:"cpu_usage_usec"`
	DiskMax              uint64 `json:"disk_max"`
	DiskCurrent          uint64 `json:"disk_current"`
	NetworkTxBytes       uint64 `json:"network_tx_bytes"`
	NetworkRxBytes       uint64 `json:"network_rx_bytes"`
	NetGatewayReachable  bool   `json:"net_gateway_reachable" doc:"True in every sample, since the sample crossed that link."`
	TCPActiveConnections int64  `json:"tcp_active_connections"`
	TCPTotalConnections  int64  `json:"tcp_total_connections"`
	TCPDeniedConnections int64  `json:"tcp_denied_connections"`
	UDPActiveMappings    int64  `json:"udp_active_mappings" doc:"Always 0: no UDP is forwarded."`
	BytesForwarded       int64  `json:"bytes_forwarded"`
}

type egressRefusalList struct {
	Refusals []sandbox.EgressRefusal `json:"refusals"`
}

// Looking at a sandbox is no activity, and does not wake it.
func (g guestAPI) addMachine(router *rest.Router) {
	route := func(path, id, summary string, produces ...string) rest.Route {
		return guestRoute(rest.Route{Method: http.MethodGet, Path: guestRoot + path, ID: id, Summary: summary, Produces: produces})
	}
	rest.JSON(router, route("/stats", "getSandboxStats", "Sample a sandbox's use of resources"),
		func(c *rest.Call, _ *rest.None) (*guestStats, error) { return onGuest(g, c, "", g.sample) })
	rest.JSON(router, route("/metrics-stream", "streamSandboxMetrics", "Stream a sample each second", eventStream), g.streamMetrics)
	rest.JSON(router, route("/console", "getSandboxConsole", "Read the end of the VM's console output", "text/plain"), g.console)
	rest.JSON(router, route("/egress-refusals", "listEgressRefusals", "List the latest refused connections and DNS queries"),
		func(c *rest.Call, _ *rest.None) (*egressRefusalList, error) {
			return onRecord(g, c, func(record *sandbox.Sandbox) (*egressRefusalList, error) {
				report, err := g.data.Egress(record)
				return &egressRefusalList{append([]sandbox.EgressRefusal{}, report.Refusals...)}, err
			})
		})
}

func (g guestAPI) sample(ctx context.Context, local *access.Guest) (*guestStats, error) {
	stats, err := g.data.Stats(ctx, local)
	return &guestStats{
		SandboxID: local.Sandbox.ID, CPUMax: fmt.Sprint(stats.Shape.VCPU*cpuPeriod, " ", cpuPeriod), CPUUsageUsec: stats.CPUUsec,
		MemoryMax: uint64(stats.Shape.MemoryMiB) << 20, MemoryCurrent: stats.MemoryUsed, PidsMax: stats.PidsMax, PidsCurrent: stats.Pids,
		DiskMax: stats.DiskTotal, DiskCurrent: stats.DiskUsed,
		NetworkTxBytes: stats.NetTxBytes, NetworkRxBytes: stats.NetRxBytes, NetGatewayReachable: true,
		TCPActiveConnections: stats.Egress.ActiveConnections, TCPTotalConnections: stats.Egress.TotalConnections,
		TCPDeniedConnections: stats.Egress.DeniedConnections, BytesForwarded: stats.Egress.BytesForwarded,
	}, err
}

func (g guestAPI) streamMetrics(c *rest.Call, _ *rest.None) (*rest.None, error) {
	if !g.data.OnHost() {
		return nil, g.data.UseDataPlane("the API origin cannot stream")
	}
	return onGuest(g, c, "", func(ctx context.Context, local *access.Guest) (*rest.None, error) {
		ctx, cancel := dataplane.Bound(ctx, local.Drain)
		defer cancel()
		events := &eventWriter{call: c}
		defer events.stop()
		for ticks := time.Tick(time.Second); ; {
			stats, err := g.sample(ctx, local)
			if err != nil && c.Started() {
				problem := rest.Describe(err)
				problem.Code = "backend_stream_error"
				_ = sendProblem(events, problem)
				return nil, nil
			}
			if err != nil {
				return nil, err
			}
			frame, _ := json.Marshal(stats) // numbers and strings cannot fail
			if err := events.send(noEventID, "metrics", frame); err != nil {
				return nil, err
			}
			select {
			case <-ticks:
			case <-ctx.Done():
			}
		}
	})
}

func (g guestAPI) console(c *rest.Call, _ *rest.None) (*rest.None, error) {
	return onRecord(g, c, func(record *sandbox.Sandbox) (*rest.None, error) {
		output, err := g.data.Console(c.Context(), record)
		if err == nil {
			markInert(c.W.Header(), "text/plain; charset=utf-8")
			_, _ = c.W.Write(output)
		}
		return nil, err
	})
}

// markInert keeps a browser from running what a guest wrote.
func markInert(header http.Header, contentType string) {
	header.Set("Content-Type", contentType)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Content-Security-Policy", "sandbox")
}
