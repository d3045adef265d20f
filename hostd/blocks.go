package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"sandbar/internal/blockserver"
	"sandbar/internal/settings"
	"sandbar/internal/snapshot"
	"sandbar/internal/snapshot/cache"
)

const serveBlocksArgument = "serve-blocks"

// serveBlocks is the block server's process, which has hostd's environment.
func serveBlocks() error {
	set, _, adapters, err := configure(context.Background())
	if err != nil {
		return err
	}
	return blockserver.Serve(blockserver.DirsUnder(set.Dir), snapshot.On(adapters.Bucket))
}

// superviseBlocks returns nil on a machine that cannot load on demand.
func superviseBlocks(ctx context.Context, set settings.Host, files *cache.Cache) (*blockserver.Supervisor, error) {
	// This names the program that is running, even after an update has replaced its file.
	self := fmt.Sprintf("/proc/%d/exe", os.Getpid())
	blocks, err := blockserver.Supervise(ctx, blockserver.Config{Dirs: blockserver.DirsUnder(set.Dir), Cache: files, Command: []string{self, serveBlocksArgument}})
	if errors.Is(err, blockserver.ErrUnsupported) {
		slog.Warn("every file is fetched whole before its guest starts", "error", err)
		return nil, nil
	}
	return blocks, err
}

func leaveBlocks(blocks *blockserver.Supervisor) {
	if blocks == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if err := blocks.Close(ctx); err != nil {
		slog.Warn("cannot remove the block server", "error", err)
	}
}
