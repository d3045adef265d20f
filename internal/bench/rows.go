package bench

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// row is one line of the report.
type row struct {
	name             string
	samples, warmUps int
	// target bounds the ratio to the baseline, which against describes. Zero is none.
	target  float64
	against string

	needsLab, needsAdmin bool
	prepare              func(*bench, context.Context) (contest, error)
}

func allRows() []row {
	const direct = "the agent, asked directly"
	rows := []row{
		{name: "create-warm", samples: 12, warmUps: 1, target: 2, against: "one command, asked directly", needsAdmin: true, prepare: (*bench).createWarm},
		{name: "create", samples: 20, warmUps: 1, target: 1.2, against: "a bare restore and command", prepare: (*bench).create},
		{name: "command", samples: 200, warmUps: 20, target: 1.25, against: direct, prepare: (*bench).command},
		{name: "command-e2b", samples: 200, warmUps: 20, target: 1.25, against: direct, prepare: (*bench).commandE2B},
		{name: "output", samples: 9, warmUps: 1, target: 0.8, against: direct, prepare: (*bench).output},
		{name: "upload", samples: 9, warmUps: 1, target: 0.8, against: direct, prepare: (*bench).upload},
		{name: "download", samples: 9, warmUps: 1, target: 0.8, against: direct, prepare: (*bench).download},
		{name: "suspend", samples: 5, target: 1.5, against: "512 MiB, for 2 GiB (on Firecracker)", prepare: (*bench).suspend},
		{name: "wake", samples: 10, target: 1.3, against: "a bare restore and command", prepare: (*bench).wake},
		{name: "wake-cold", samples: 7, target: 1.5, against: "the download, a bare restore and command", needsLab: true, prepare: (*bench).wakeCold},
		{name: "fork", samples: 3, target: 1.3, against: "a bare snapshot and 8 restores", prepare: (*bench).fork},
		{name: "burst", samples: 2, against: "no error", prepare: (*bench).burst},
		{name: "idle", against: "hostd <= 1 MiB a sandbox", needsLab: true, prepare: (*bench).idle},
	}
	for _, plain := range slices.Clone(rows) {
		if plain.target != 0 {
			rows = append(rows, delayed(plain))
		}
	}
	rows = append(rows, row{name: "disk-saves", samples: 3, target: 1.05, against: "the same job with no saves", needsLab: true, prepare: (*bench).diskSaves})
	return append(rows, onDemandRows()...)
}

// onDemandRows run with S3 limited, so they have no second form with delays. They
// come last, because they restart a host and fill the machine's page cache.
func onDemandRows() []row {
	rows := []row{
		{name: "image-cold", samples: 9, target: 1.25, against: "the template without the random data", prepare: (*bench).imageCold},
		{name: "image-cached", samples: 9, target: 2, against: "a host that has it all", needsAdmin: true, prepare: (*bench).imageCached},
		{name: "image-bytes", samples: 3, against: fmt.Sprintf("<= %d MiB from S3", maxStartMiB), prepare: (*bench).imageBytes},
		{name: "read-cold", samples: 3, target: 0.8, against: "a plain download", needsAdmin: true, prepare: (*bench).readCold},
		{name: "read-cached", samples: 5, target: 0.9, against: "a plain file", needsAdmin: true, prepare: (*bench).readCached},
		{name: "wake-memory", samples: 5, target: 1.5, against: "less used memory (on Firecracker)", prepare: (*bench).wakeMemory},
		{name: "pause", samples: 5, warmUps: 1, target: 1.2, against: "a bare snapshot (on Firecracker)", prepare: (*bench).pause},
	}
	for i := range rows {
		rows[i].needsLab = true
	}
	return rows
}

// delayed is the row with latency added to AWS, beside the same without.
func delayed(plain row) row {
	r := plain
	r.name, r.samples, r.needsLab = plain.name+"+delay", max(2, plain.samples/3), true
	r.target, r.against = 0, "beside no delay"
	r.prepare = func(b *bench, ctx context.Context) (contest, error) {
		sides, err := plain.prepare(b, ctx)
		return contest{baseline: sides.ours, ours: func(ctx context.Context) ([]time.Duration, error) {
			defer b.Lab.DelayAWS()()
			return sides.ours(ctx)
		}}, err
	}
	return r
}
