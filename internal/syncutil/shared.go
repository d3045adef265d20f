package syncutil

import (
	"context"

	"golang.org/x/sync/singleflight"
)

// Shared does work once for all who ask for key at the same time. A caller whose
// ctx ends leaves at once, and the work goes on for the others.
func Shared[T any](ctx context.Context, group *singleflight.Group, key string, work func(context.Context) (T, error)) (result T, _ error) {
	select {
	case done := <-group.DoChan(key, func() (any, error) { return work(context.WithoutCancel(ctx)) }):
		result, _ = done.Val.(T)
		return result, done.Err
	case <-ctx.Done():
		return result, ctx.Err()
	}
}
