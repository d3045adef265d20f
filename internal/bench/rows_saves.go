package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"sandbar/client/wire"
)

// buildJob compiles, archives, compresses and deletes, in each of so many rounds. It leaves one archive a round.
const buildJob = `set -e; mkdir job; cd job
for round in $(seq %d); do
	cp -r /usr/include/linux src
	for unit in 1 2 3; do
		printf '#include <stdio.h>\nint f%%s(void) { return puts("%%s"); }\n' $unit $round > src/$unit.c
		cc -O2 -c src/$unit.c -o src/$unit.o
	done
	head -c 2M /dev/urandom > src/asset
	tar czf $round.tgz src
	rm -r src
done`

func (b *bench) diskSaves(context.Context) (contest, error) {
	job := func(interval string) trial {
		return func(ctx context.Context) (took []time.Duration, err error) {
			b.service.diskSaveInterval = interval
			err = b.service.use(ctx, 0, func(box *sandbox) error {
				if took, err = timed(func(ctx context.Context) error { return box.Run(ctx, fmt.Sprintf(buildJob, b.JobRounds), nil) })(ctx); err != nil {
					return err
				}
				shown, err := box.Sandbox(ctx, box.id)
				if err == nil && interval != wire.DiskSavesOff && shown.DiskSavedAt == nil {
					return errors.New("the job ended before its disk was saved; raise job-rounds, or lower save-interval")
				}
				return err
			})
			return took, err
		}
	}
	return contest{ours: job(b.SaveInterval), baseline: job(wire.DiskSavesOff)}, nil
}
