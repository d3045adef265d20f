package trigger

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"path"
	"slices"
	"time"

	"github.com/aws/aws-lambda-go/events"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/google/uuid"
)

const account = "000000000000"

// Every invokes f with EventBridge's scheduled event, at once and then after
// each pause, until ctx ends.
func (f Function) Every(ctx context.Context, pause time.Duration) {
	for ctx.Err() == nil {
		f.report(ctx, f.Invoke(ctx, ScheduledEvent(), nil))
		sleep(ctx, pause)
	}
}

// ScheduledEvent is what an EventBridge rule sends at this moment.
func ScheduledEvent() events.EventBridgeEvent {
	return events.EventBridgeEvent{
		Version: "0", ID: uuid.NewString(), DetailType: "Scheduled Event", Source: "aws.events",
		AccountID: account, Time: time.Now().UTC().Truncate(time.Second), Resources: []string{},
		Detail: json.RawMessage("{}"),
	}
}

// Consume feeds f batches from a queue until ctx ends. As with an event source
// mapping, a message stays if the invocation fails or its reply names it.
func (f Function) Consume(ctx context.Context, cfg aws.Config, queueURL string) {
	client := sqs.NewFromConfig(cfg)
	for ctx.Err() == nil {
		if err := f.consumeBatch(ctx, client, queueURL); err != nil {
			f.report(ctx, err)
			sleep(ctx, time.Second)
		}
	}
}

func (f Function) consumeBatch(ctx context.Context, client *sqs.Client, queueURL string) error {
	received, err := client.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{
		QueueUrl:            &queueURL,
		MaxNumberOfMessages: 10,
		// kumo notices that a delay has ended only when a poll starts.
		WaitTimeSeconds:             1,
		MessageAttributeNames:       []string{"All"},
		MessageSystemAttributeNames: []types.MessageSystemAttributeName{types.MessageSystemAttributeNameAll},
	})
	if err != nil {
		return fmt.Errorf("receive from %s: %w", queueURL, err)
	}
	if len(received.Messages) == 0 {
		return nil
	}
	var event events.SQSEvent
	for _, message := range received.Messages {
		event.Records = append(event.Records, record(message, client.Options().Region, path.Base(queueURL)))
	}
	var reply events.SQSEventResponse
	if err := f.Invoke(ctx, event, &reply); err != nil {
		return err
	}
	for _, message := range event.Records {
		if slices.Contains(reply.BatchItemFailures, events.SQSBatchItemFailure{ItemIdentifier: message.MessageId}) {
			continue
		}
		_, err := client.DeleteMessage(ctx, &sqs.DeleteMessageInput{QueueUrl: &queueURL, ReceiptHandle: &message.ReceiptHandle})
		if err != nil {
			return fmt.Errorf("delete from %s: %w", queueURL, err)
		}
	}
	return nil
}

func record(message types.Message, region, queue string) events.SQSMessage {
	attributes := map[string]events.SQSMessageAttribute{}
	for name, value := range message.MessageAttributes {
		attributes[name] = events.SQSMessageAttribute{
			DataType: aws.ToString(value.DataType), StringValue: value.StringValue, BinaryValue: value.BinaryValue,
		}
	}
	return events.SQSMessage{
		MessageId:         aws.ToString(message.MessageId),
		ReceiptHandle:     aws.ToString(message.ReceiptHandle),
		Body:              aws.ToString(message.Body),
		Md5OfBody:         aws.ToString(message.MD5OfBody),
		Attributes:        message.Attributes,
		MessageAttributes: attributes,
		EventSource:       "aws:sqs",
		EventSourceARN:    fmt.Sprintf("arn:aws:sqs:%s:%s:%s", region, account, queue),
		AWSRegion:         region,
	}
}

func (f Function) report(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		slog.ErrorContext(ctx, "trigger failed", "function", f.Name, "error", err)
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
