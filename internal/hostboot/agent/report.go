package agent

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs/types"

	"sandbar/internal/hostboot"
)

// LogFailure writes the line that the deployment's alarm looks for.
func LogFailure(log *slog.Logger, command string, cause error) {
	log.Error("hostboot failed", "command", command, "error", cause)
}

// reportFirstBoot tells CloudWatch Logs why a new host is not up. The unit that
// ships logs is part of a release, and the console goes with the instance.
func reportFirstBoot(ctx context.Context, cloud aws.Config, document string, cause error) error {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	release, err := hostboot.ParseRelease([]byte(document))
	if err != nil {
		return nil //nolint:nilerr // That is the cause itself, and no log group is known.
	}
	instance, err := describeInstance(ctx)
	if err != nil {
		return err
	}
	return Shipper{Logs: cloudwatchlogs.NewFromConfig(cloud), Group: release.LogGroup, Stream: instance.ID}.SendFailure(ctx, "update", cause)
}

// SendFailure sends LogFailure's line at once, without the journal.
func (s Shipper) SendFailure(ctx context.Context, command string, cause error) error {
	if err := s.createStream(ctx); err != nil {
		return err
	}
	var line strings.Builder
	LogFailure(slog.New(slog.NewJSONHandler(&line, nil)), command, cause)
	if _, err := s.Logs.PutLogEvents(ctx, &cloudwatchlogs.PutLogEventsInput{
		LogGroupName: &s.Group, LogStreamName: &s.Stream,
		LogEvents: []types.InputLogEvent{{Timestamp: new(time.Now().UnixMilli()), Message: new(strings.TrimSpace(line.String()))}},
	}); err != nil {
		return fmt.Errorf("send the failure to the log group %s: %w", s.Group, err)
	}
	return nil
}
