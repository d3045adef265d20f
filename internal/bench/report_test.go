package bench

import (
	"strings"
	"testing"
	"time"
)

func TestResult(t *testing.T) {
	seconds := func(counts ...int) (took []time.Duration) {
		for _, count := range counts {
			took = append(took, time.Duration(count)*time.Second)
		}
		return took
	}
	for _, tt := range []struct {
		measured outcome
		target   float64
		want     string
	}{
		{outcome{ours: seconds(3, 1, 2), baseline: seconds(1)}, 2, "r 3 2000.0 ms 2900.0 ms 1000.0 ms 1000.0 ms 2.00 <= 2x bare: met"},
		{outcome{ours: seconds(2, 4), baseline: seconds(1)}, 2, "r 2 3000.0 ms 3900.0 ms 1000.0 ms 1000.0 ms 3.00 <= 2x bare: MISSED"},
		{outcome{ours: seconds(2), baseline: seconds(1), bytes: 8e6}, 0.8, "r 1 4.0 MB/s 4.0 MB/s 8.0 MB/s 8.0 MB/s 0.50 >= 0.8x bare: MISSED"},
		{outcome{ours: seconds(1), baseline: seconds(1), untimed: true, note: ": met"}, 0, "r bare: met"},
		{outcome{ours: seconds(1)}, 2, "r 1 1000.0 ms 1000.0 ms - - - <= 2x bare"},
	} {
		line := tt.measured.result(row{name: "r", target: tt.target, against: "bare"}).String()
		if got := strings.Join(strings.Fields(line), " "); got != tt.want {
			t.Errorf("got  %s\nwant %s", got, tt.want)
		}
	}
}
