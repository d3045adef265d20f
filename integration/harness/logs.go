package harness

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

const shownLogLines = 40

// LogPaths returns the stack's output, the Lambdas' log and each host's.
func (s *Stack) LogPaths() []string {
	paths := []string{s.outputPath(), s.LogPath()}
	for i := range s.Hosts {
		paths = append(paths, s.Host(i).LogPath)
	}
	return paths
}

func (s *Stack) showLogsOnFailure(t testing.TB) {
	offsets := map[string]int64{}
	for _, path := range s.LogPaths() {
		if info, err := os.Stat(path); err == nil {
			offsets[path] = info.Size()
		}
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(s.logsSince(offsets))
		}
	})
}

// logsSince returns the last lines that each log has gained after its offset.
func (s *Stack) logsSince(offsets map[string]int64) string {
	var text strings.Builder
	for _, path := range s.LogPaths() {
		log, err := os.ReadFile(path)
		if err != nil || int64(len(log)) <= offsets[path] {
			continue
		}
		lines := strings.SplitAfter(string(log[offsets[path]:]), "\n")
		fmt.Fprintf(&text, "--- %s\n%s", path, strings.Join(lines[max(len(lines)-shownLogLines, 0):], ""))
	}
	return text.String()
}
