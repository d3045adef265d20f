//go:build !windows

package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// watchSize calls changed at once, and then whenever the window changes.
func watchSize(ctx context.Context, changed func()) {
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	defer signal.Stop(resized)
	for {
		changed()
		select {
		case <-resized:
		case <-ctx.Done():
			return
		}
	}
}

func enableEscapes(any) {}
