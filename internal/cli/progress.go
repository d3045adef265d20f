package cli

import (
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"
)

const (
	// progressDelay keeps quick work from flickering.
	progressDelay = 300 * time.Millisecond
	progressTick  = 100 * time.Millisecond
)

// progress is a line on standard error, if that is a terminal, which stop erases.
// As a Writer it counts bytes.
type progress struct {
	bytes, total atomic.Int64
	stop         func()
}

func startProgress(cmd *cobra.Command, label string) *progress {
	p, out := &progress{stop: func() {}}, cmd.ErrOrStderr()
	quiet, _ := cmd.Flags().GetBool("quiet")
	if _, shown := terminalSize(out); !shown || quiet || os.Getenv("TERM") == "dumb" {
		return p
	}
	enableEscapes(out)
	done, erased := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(erased)
		p.draw(out, printable(label, ""), done)
	}()
	p.stop = sync.OnceFunc(func() {
		close(done)
		<-erased
	})
	return p
}

func (p *progress) draw(out io.Writer, label string, done <-chan struct{}) {
	const eraseLine, spinner = "\r\x1b[K", `|/-\`
	began := time.Now()
	for frame, wait := 0, progressDelay; ; frame, wait = frame+1, progressTick {
		select {
		case <-done:
			if frame > 0 {
				fmt.Fprint(out, eraseLine)
			}
			return
		case <-time.After(wait):
		}
		status := time.Since(began).Truncate(time.Second).String()
		if sent, total := p.bytes.Load(), p.total.Load(); total > 0 {
			status = fmt.Sprintf("%s of %s, %s", units.BytesSize(float64(sent)), units.BytesSize(float64(total)), status)
		} else if sent > 0 {
			status = units.BytesSize(float64(sent)) + ", " + status
		}
		// A line that wraps could not be erased.
		window, _ := terminalSize(out)
		fmt.Fprintf(out, "%s%c %.*s (%s)", eraseLine, spinner[frame%len(spinner)], max(window.Cols-len(status)-6, 0), label, status)
	}
}

func (p *progress) Write(data []byte) (int, error) {
	p.bytes.Add(int64(len(data)))
	return len(data), nil
}
