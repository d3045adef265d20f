package guest

import (
	"context"
	"time"

	"sandbar/internal/guest/wire"
)

// Freeze asks for the guest's disk to be made consistent, and kept unchanged for a moment.
type Freeze struct {
	// FlushWithin is how fast the guest must be able to flush. If it is slower, the
	// agent refuses with ErrExhausted, since the guest's writers would wait as long.
	FlushWithin time.Duration
	// Limit is when the agent thaws the disk unasked.
	Limit time.Duration
}

// FreezeDisk returns once the disk holds all that the guest's programs have written. They run
// on, but each write waits until thaw is called or ctx ends. The disk is known to have stayed
// frozen until then only if thaw succeeds. It needs the feature Freezes.
//
// since is when writes began to wait. It is zero if they never did, and may be set beside an error.
func (c *Client) FreezeDisk(ctx context.Context, freeze Freeze) (thaw func() error, since time.Time, _ error) {
	if err := c.Require(ctx, Freezes); err != nil {
		return nil, since, err
	}
	k, err := c.begin(ctx, wire.OpFreeze, As{}, freeze, nil)
	if err != nil {
		return nil, since, err
	}
	since = time.Now()
	if err := k.reply(nil); err != nil {
		return nil, since, err
	}
	return func() error {
		if err := k.conn.Send(wire.End); err != nil {
			return k.fail(err)
		}
		_, _, err := k.receive(wire.End, true)
		k.finish(err == nil)
		return err
	}, since, nil
}
