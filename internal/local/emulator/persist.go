//go:build unix

package emulator

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"
)

const (
	dataDirVariable = "KUMO_DATA_DIR"
	saveInterval    = 200 * time.Millisecond
)

// SaveIntervalVariable, in milliseconds, lets a stack that is thrown away save less often.
const SaveIntervalVariable = "KUMO_PERSIST_FLUSH_INTERVAL_MS"

// Persist makes kumo load its state from dir, an absolute path, and save it
// there. kumo reads that setting as the program starts, so Persist replaces the
// process with a copy of itself and returns only in the copy: call it before
// anything that must not happen twice.
func Persist(dir string) error {
	if os.Getenv(dataDirVariable) == dir {
		return nil
	}
	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("find this program: %w", err)
	}
	for name, value := range map[string]string{
		dataDirVariable:      dir,
		SaveIntervalVariable: cmp.Or(os.Getenv(SaveIntervalVariable), strconv.FormatInt(saveInterval.Milliseconds(), 10)),
	} {
		if err := os.Setenv(name, value); err != nil {
			return fmt.Errorf("set %s: %w", name, err)
		}
	}
	return fmt.Errorf("restart %s: %w", self, syscall.Exec(self, os.Args, os.Environ()))
}

// AwaitSave waits until kumo has saved every finished write to dir. kumo saves
// on a timer and has no call to flush, so this waits for its files to stay
// unchanged for several intervals. Stop all writers first.
func AwaitSave(dir string) {
	for last := "unread"; ; {
		now := describeFiles(dir)
		if now == last {
			return
		}
		last = now
		time.Sleep(5 * saveInterval)
	}
}

func describeFiles(dir string) string {
	entries, _ := os.ReadDir(dir) // With no directory there is nothing to wait for.
	var description []byte
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			description = fmt.Appendln(description, info.Name(), info.Size(), info.ModTime())
		}
	}
	return string(description)
}
