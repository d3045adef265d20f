package blockserver

import (
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

type openerKey struct{}

// withOpener returns the context of a request on a file that this process opened.
func withOpener(process int) context.Context {
	return context.WithValue(context.Background(), openerKey{}, process)
}

func openerOf(ctx context.Context) int {
	process, _ := ctx.Value(openerKey{}).(int)
	return process
}

// processOf returns the process that a thread belongs to.
func processOf(thread int) int {
	process, _ := strconv.Atoi(statusOfTask(thread)["Tgid"]) // a thread that waits for us is there
	return process
}

// isDying says whether a process has ended, or is only kept from that by its requests.
func isDying(process int) bool {
	status := statusOfTask(process)
	if status == nil {
		// The file may also be unreadable for a while, as when descriptors have run out.
		return errors.Is(unix.Kill(process, 0), unix.ESRCH)
	}
	own, _ := strconv.ParseUint(status["SigPnd"], 16, 64)
	shared, _ := strconv.ParseUint(status["ShdPnd"], 16, 64)
	return (own|shared)&(1<<(unix.SIGKILL-1)) != 0 || strings.HasPrefix(status["State"], "Z")
}

// isStopped says whether every thread of a process has stopped or ended.
func isStopped(process int) bool {
	threads, _ := os.ReadDir("/proc/" + strconv.Itoa(process) + "/task") // one that has ended has none
	return !slices.ContainsFunc(threads, func(thread os.DirEntry) bool {
		id, _ := strconv.Atoi(thread.Name())
		return strings.IndexAny(statusOfTask(id)["State"], "RSD") == 0
	})
}

func statusOfTask(id int) (fields map[string]string) {
	text, err := os.ReadFile("/proc/" + strconv.Itoa(id) + "/status")
	if err != nil {
		return nil
	}
	fields = map[string]string{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(line, ":")
		fields[name] = strings.TrimSpace(value)
	}
	return fields
}
