package process

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// LogLimit is how many bytes of a log are kept.
const LogLimit = 256 << 10

// CreateLog opens a file for a process to append its output to.
func CreateLog(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, fmt.Errorf("create log: %w", err)
	}
	return file, nil
}

// ReadLog returns the last LogLimit bytes of a log, and nothing if it is absent.
func ReadLog(path string) ([]byte, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read log: %w", err)
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, fmt.Errorf("read log: %w", err)
	}
	kept := min(size, LogLimit)
	tail, err := io.ReadAll(io.NewSectionReader(file, size-kept, kept))
	if err != nil {
		return nil, fmt.Errorf("read log: %w", err)
	}
	return tail, nil
}

// BoundLogs frees, every second until p ends, the disk space of all but the
// end of each log. A log is a plain file so that p never waits for a reader.
func (p *Process) BoundLogs(paths ...string) {
	go func() {
		tick := time.NewTicker(time.Second)
		defer tick.Stop()
		for ended := false; !ended; {
			select {
			case <-p.done:
				ended = true
			case <-tick.C:
			}
			for _, path := range paths {
				if err := trimLog(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
					slog.Warn("cannot trim a VM's log", "path", path, "error", err)
				}
			}
		}
	}()
}

func trimLog(path string) error {
	info, err := os.Stat(path)
	if err != nil || info.Size() <= 2*LogLimit {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	// Twice the limit stays, for a ReadLog that measured the file a moment ago.
	return unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, info.Size()-2*LogLimit)
}
