//go:build slow

package collect_test

import (
	"testing"

	"sandbar/internal/control/collect"
)

func TestAMillionSavesADayAndHalfAMillionKept(t *testing.T) {
	load{running: 700, kept: 500_000, templates: 100_000, hours: 5, limits: collect.DefaultLimits}.check(t)
}
