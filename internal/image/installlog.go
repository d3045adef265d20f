package image

import (
	"fmt"
	"strings"
)

// installLog keeps mmdebstrap's output and turns it into a few lines of progress.
type installLog struct {
	report func(line string)

	text                 strings.Builder
	read                 int
	unpacked, configured int
}

func (l *installLog) Write(p []byte) (int, error) {
	l.text.Write(p)
	for {
		line, _, whole := strings.Cut(l.text.String()[l.read:], "\n")
		if !whole {
			return len(p), nil
		}
		l.read += len(line) + 1
		l.note(strings.TrimSpace(line))
	}
}

func (l *installLog) note(line string) {
	count := func(packages *int, verb string) {
		if *packages++; *packages%100 == 0 {
			l.report(fmt.Sprintf("%d packages %s", *packages, verb))
		}
	}
	switch {
	case strings.HasPrefix(line, "Unpacking "):
		count(&l.unpacked, "unpacked")
	case strings.HasPrefix(line, "Setting up "):
		count(&l.configured, "set up")
	case strings.HasPrefix(line, "I: ") && strings.HasSuffix(line, "..."):
		l.report(strings.TrimSuffix(line[len("I: "):], "..."))
	}
}
