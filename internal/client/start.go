package client

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"time"
)

// start returns a new command's stream. Where it can, it makes the command and
// attaches in one request. Whatever goes wrong with that is left to the two
// requests, which under the same key retry, and give a refusal its status.
func (c *Client) start(ctx context.Context, sandboxID string, req CommandRequest) (*Stream, error) {
	key := WithKey(rand.Text())
	if stream := c.startAtOnce(ctx, sandboxID, req, key); stream != nil {
		return stream, nil
	}
	cmd, err := c.CreateCommand(ctx, sandboxID, req, key)
	if err != nil {
		return nil, err
	}
	return cmd.Stream(ctx), nil
}

func (c *Client) startAtOnce(ctx context.Context, sandboxID string, req CommandRequest, key Option) *Stream {
	origin := c.dataOrigin.Load()
	if origin == nil {
		return nil
	}
	events, err := c.requestEvents(ctx, http.MethodPost, *origin+SandboxPath(sandboxID)+"/commands", req, key)
	if err != nil {
		return nil
	}
	var head struct {
		Type    string
		Command *Command
	}
	for _, want := range []string{"command", "attached"} {
		if _, data, err := events.next(); err != nil || json.Unmarshal(data, &head) != nil || head.Type != want || head.Command == nil {
			events.close()
			return nil
		}
	}
	head.Command.client, head.Command.replay = c, c.commandMaker(sandboxID, req, key)
	stream := head.Command.Stream(ctx)
	stream.source, stream.opened = events, time.Now()
	return stream
}
