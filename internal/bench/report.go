package bench

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

// Result is one row's figures. Those that were not measured are zero.
type Result struct {
	Row     string `json:"row"`
	Samples int    `json:"samples"`
	// Unit is "ms" or "MB/s". A rate's P95 is that of the slow samples.
	Unit        string  `json:"unit,omitempty"`
	P50         float64 `json:"p50,omitempty"`
	P95         float64 `json:"p95,omitempty"`
	BaselineP50 float64 `json:"baseline_p50,omitempty"`
	BaselineP95 float64 `json:"baseline_p95,omitempty"`
	Ratio       float64 `json:"ratio,omitempty"`
	// Target is in words, with the verdict if there is a ratio.
	Target string `json:"target"`
}

const columns = "%-17s %4v %11s %11s %11s %11s %6s  %s"

// Header goes above the results' strings.
var Header = fmt.Sprintf(columns, "ROW", "N", "P50", "P95", "BASE P50", "BASE P95", "RATIO", "TARGET")

func (r Result) String() string {
	if r.Samples == 0 {
		return fmt.Sprintf("%-17s %s", r.Row, r.Target)
	}
	show := func(format string, value float64) string {
		if value == 0 {
			return "-"
		}
		return fmt.Sprintf(format, value)
	}
	figure := "%.1f " + r.Unit
	return strings.TrimSpace(fmt.Sprintf(columns, r.Row, r.Samples, show(figure, r.P50), show(figure, r.P95),
		show(figure, r.BaselineP50), show(figure, r.BaselineP95), show("%.2f", r.Ratio), r.Target))
}

// outcome is what a row measured.
type outcome struct {
	ours, baseline []time.Duration
	// bytes is what each sample moved, in a row about throughput.
	bytes int64
	// untimed leaves the times out, in a row whose note has its figures.
	untimed bool
	note    string
}

func (o outcome) result(r row) Result {
	if o.untimed {
		o.ours, o.baseline = nil, nil
	}
	result := Result{
		Row: r.name, Samples: len(o.ours), Unit: "ms", Target: r.against,
		P50: o.figure(o.ours, 0.5), P95: o.figure(o.ours, 0.95), BaselineP50: o.figure(o.baseline, 0.5), BaselineP95: o.figure(o.baseline, 0.95),
	}
	if len(o.baseline) > 0 {
		result.Ratio = result.P50 / result.BaselineP50
	}
	bound, met := "<=", result.Ratio <= r.target
	if o.bytes > 0 {
		result.Unit, bound, met = "MB/s", ">=", result.Ratio >= r.target
	}
	if r.target != 0 {
		if result.Target = fmt.Sprintf("%s %gx %s", bound, r.target, r.against); result.Ratio != 0 {
			result.Target += verdict(met)
		}
	}
	result.Target += o.note
	return result
}

func verdict(met bool) string {
	if met {
		return ": met"
	}
	return ": MISSED"
}

func (o outcome) figure(samples []time.Duration, rank float64) float64 {
	switch {
	case len(samples) == 0:
		return 0
	case o.bytes > 0:
		return float64(o.bytes) / 1e6 / percentile(samples, rank).Seconds()
	}
	return percentile(samples, rank).Seconds() * 1000
}

// percentile interpolates between the two nearest samples.
func percentile(samples []time.Duration, rank float64) time.Duration {
	sorted := slices.Sorted(slices.Values(samples))
	whole, part := math.Modf(rank * float64(len(sorted)-1))
	below, above := sorted[int(whole)], sorted[min(int(whole)+1, len(sorted)-1)]
	return below + time.Duration(part*float64(above-below))
}
