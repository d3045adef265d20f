package main

import (
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/VictoriaMetrics/metrics"

	"sandbar/internal/host"
	"sandbar/internal/telemetry"
)

func countRequest(served telemetry.Served) {
	labels := fmt.Sprintf("method=%q,route=%q", served.Method, served.Route)
	metrics.GetOrCreateCounter(fmt.Sprintf(`sandbar_requests_total{%s,status="%d"}`, labels, served.Status)).Inc()
	metrics.GetOrCreatePrometheusHistogram("sandbar_request_duration_seconds{" + labels + "}").Update(served.Took.Seconds())
}

// serveMetrics has a listener of its own, so that the load balancer cannot reach it.
func serveMetrics(address string, machine *host.Host) error {
	if address == "" {
		return nil
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("SANDBAR_METRICS_LISTEN: %w", err)
	}
	metrics.ExposeMetadata(true)
	metrics.RegisterMetricsWriter(machine.WriteGauges)
	routes := http.NewServeMux()
	routes.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		metrics.WritePrometheus(w, true)
	})
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 30 * time.Second, IdleTimeout: idleTimeout}
	slog.Info("serving metrics", "address", listener.Addr().String())
	go func() { slog.Error("metrics are no longer served", "error", server.Serve(listener)) }()
	return nil
}
