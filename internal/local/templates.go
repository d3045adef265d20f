//go:build linux

package local

import (
	"context"
	"fmt"

	"sandbar/internal/build"
)

// publishFirst publishes the template that a ready stack must have. The others
// take minutes, so it only announces them, and leaves the rest to s.publishLater.
func (s *stack) publishFirst(ctx context.Context, builtins build.Builtins) error {
	names, err := build.SelectedBuiltins()
	if err != nil {
		return err
	}
	first, later := names[0], names[1:]
	if err := builtins.Publish(ctx, first); err != nil {
		return err
	}
	for _, name := range later {
		if err := builtins.Announce(ctx, name); err != nil {
			return err
		}
	}
	s.publishLater = func(ctx context.Context) {
		for _, name := range later {
			err := builtins.Publish(ctx, name)
			if err == nil {
				err = builtins.Await(ctx, name)
			}
			if err != nil && ctx.Err() == nil {
				fmt.Fprintf(s.Progress, "%v\nThe stack runs on without it, and tries again at its next start.\n", err)
			}
		}
	}
	return nil
}
