package blockserver

import (
	"context"
	"net/rpc"
	"time"

	"sandbar/internal/snapshot/cache"
)

const (
	controlName = "Blocks"
	// reportInterval is how often the server tells hostd what waits, and so that it lives.
	reportInterval = time.Second
)

// control is what hostd may ask of the server. The two are always of one release.
type control struct{ files *fileSystem }

// Waits answers after reportInterval, or as soon as a read meets damage.
func (c *control) Waits(_ struct{}, long *[]Wait) error {
	select {
	case <-c.files.waits.damage:
	case <-time.After(reportInterval):
	}
	*long = c.files.waits.long()
	return nil
}

// Touched returns, once, the first blocks that a process has read of each entry.
func (c *control) Touched(process int, blocks *map[cache.ID][]uint32) error {
	*blocks = c.files.touches.take(process)
	return nil
}

func call[Reply any](ctx context.Context, server *rpc.Client, method string, argument any) (reply Reply, _ error) {
	answer := new(Reply) // it may still be written to after ctx has ended
	select {
	case done := <-server.Go(controlName+"."+method, argument, answer, nil).Done:
		return *answer, done.Error
	case <-ctx.Done():
		return reply, ctx.Err()
	}
}
