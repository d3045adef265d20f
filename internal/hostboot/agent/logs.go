package agent

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs/types"
	"github.com/google/renameio/v2"
	"golang.org/x/sync/errgroup"
)

const (
	flushInterval = 2 * time.Second
	sendTimeout   = 30 * time.Second
	// Together these keep a batch within CloudWatch's 1 MiB, 10,000 events and 24 hours.
	maxMessageBytes = 48 << 10
	fullBatchBytes  = 512 << 10
	fullBatchEvents = 5000
	maxBatchSpan    = time.Hour
)

// journalMatches select what the units print, how they failed, and the kernel's errors.
var journalMatches = strings.Fields(`
	SYSLOG_IDENTIFIER=hostboot + _SYSTEMD_UNIT=` + hostdUnit + ` + UNIT=` + hostdUnit + ` +
	_TRANSPORT=kernel PRIORITY=0 PRIORITY=1 PRIORITY=2 PRIORITY=3`)

// ShipLogs sends the journal to CloudWatch Logs until ctx ends. The next process
// goes on from the last line that was accepted.
func (a *Agent) ShipLogs(ctx context.Context) error {
	shipper := Shipper{
		Logs: cloudwatchlogs.NewFromConfig(a.cloud), Group: a.release.LogGroup, Stream: a.instance.ID, CursorFile: Root + "/logs.cursor",
	}
	args := []string{"--follow", "--no-tail", "--all", "--output=json", "--output-fields=MESSAGE"}
	if cursor, err := os.ReadFile(shipper.CursorFile); err == nil {
		args = append(args, "--after-cursor="+string(cursor))
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// Without --merge, following leaves out what earlier boots had not sent.
	journal := exec.Command("journalctl", append(append(args, "--merge"), journalMatches...)...)
	journal.Stderr, journal.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	entries, err := journal.StdoutPipe()
	if err == nil {
		err = journal.Start()
	}
	if err != nil {
		return fmt.Errorf("read the journal: %w", err)
	}
	defer func() { _, _ = journal.Process.Kill(), journal.Wait() }()
	// At shutdown hostd's last lines are still on their way.
	context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, func() { _ = journal.Process.Kill() }) })
	return shipper.Ship(context.WithoutCancel(ctx), entries)
}

// Shipper copies journal entries to one log stream.
type Shipper struct {
	Logs          *cloudwatchlogs.Client
	Group, Stream string
	// CursorFile is kept at the last entry that CloudWatch has accepted.
	CursorFile string
}

// journalEntry is a line of `journalctl --output=json`.
type journalEntry struct {
	Cursor string `json:"__CURSOR"`
	Micros int64  `json:"__REALTIME_TIMESTAMP,string"`
	// Message is a string, or an array of bytes if it is not printable.
	Message json.RawMessage `json:"MESSAGE"`
}

func (e journalEntry) text() string {
	var text string
	if json.Unmarshal(e.Message, &text) != nil {
		var raw []byte
		_ = json.Unmarshal(e.Message, &raw) // any other form counts as empty
		text = string(raw)
	}
	return strings.ToValidUTF8(text[:min(len(text), maxMessageBytes)], "\ufffd")
}

func (s Shipper) createStream(ctx context.Context) error {
	_, err := s.Logs.CreateLogStream(ctx, &cloudwatchlogs.CreateLogStreamInput{LogGroupName: &s.Group, LogStreamName: &s.Stream})
	if _, exists := errors.AsType[*types.ResourceAlreadyExistsException](err); err != nil && !exists {
		return fmt.Errorf("create a stream in the log group %s: %w", s.Group, err)
	}
	return nil
}

// Ship sends entries until they end or a call fails.
func (s Shipper) Ship(ctx context.Context, entries io.ReadCloser) error {
	if err := s.createStream(ctx); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	read := make(chan journalEntry)
	group.Go(func() error {
		defer close(read)
		for lines := bufio.NewReader(entries); ; {
			line, err := lines.ReadBytes('\n')
			if err != nil {
				return nil // The end. A line that was cut short is read again by the next process
			}
			var entry journalEntry
			if err := json.Unmarshal(line, &entry); err != nil {
				return fmt.Errorf("read the journal: %w", err)
			}
			select {
			case read <- entry:
			case <-ctx.Done():
				return nil
			}
		}
	})
	group.Go(func() error {
		defer entries.Close()
		return s.sendInBatches(ctx, read)
	})
	return group.Wait()
}

type batch struct {
	events []types.InputLogEvent
	bytes  int
	cursor string
}

// takes says whether an event of that time may follow: CloudWatch wants them in
// order, and the clock can be set back.
func (b *batch) takes(millis int64) bool {
	count := len(b.events)
	return count == 0 || count < fullBatchEvents && b.bytes < fullBatchBytes &&
		millis >= *b.events[count-1].Timestamp && millis-*b.events[0].Timestamp < maxBatchSpan.Milliseconds()
}

func (s Shipper) sendInBatches(ctx context.Context, entries <-chan journalEntry) (err error) {
	var pending batch
	for tick := time.Tick(flushInterval); err == nil; {
		select {
		case <-tick:
			err = s.flush(ctx, &pending)
		case entry, more := <-entries:
			if !more {
				return s.flush(ctx, &pending)
			}
			millis, text := entry.Micros/1000, entry.text()
			if !pending.takes(millis) {
				err = s.flush(ctx, &pending)
			}
			if text != "" {
				pending.events = append(pending.events, types.InputLogEvent{Timestamp: aws.Int64(millis), Message: &text})
				pending.bytes, pending.cursor = pending.bytes+len(text), entry.Cursor
			}
		}
	}
	return err
}

func (s Shipper) flush(ctx context.Context, pending *batch) error {
	if len(pending.events) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	_, err := s.Logs.PutLogEvents(ctx, &cloudwatchlogs.PutLogEventsInput{LogGroupName: &s.Group, LogStreamName: &s.Stream, LogEvents: pending.events})
	if err != nil {
		return fmt.Errorf("send %d lines to the log group %s: %w", len(pending.events), s.Group, err)
	}
	cursor := pending.cursor
	*pending = batch{}
	return renameio.WriteFile(s.CursorFile, []byte(cursor), 0o600)
}
