package firecracker

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"sandbar/internal/vmm/process"
)

func TestOutputWithNoReaderNeitherBlocksNorGrows(t *testing.T) {
	o := output(filepath.Join(t.TempDir(), "console"))
	monitor, err := o.create()
	if err != nil {
		t.Fatal(err)
	}
	defer monitor.Close()
	line, taken := bytes.Repeat([]byte("x"), 1024), 0
	for range 4096 {
		switch _, err := unix.Write(int(monitor.Fd()), line); {
		case err == nil:
			taken += len(line)
		case !errors.Is(err, unix.EAGAIN):
			t.Fatal(err)
		}
	}
	if taken == 0 || taken > process.LogLimit {
		t.Errorf("the pipe took %d bytes", taken)
	}
	if kept, err := o.tail(); err != nil || len(kept) != taken {
		t.Errorf("kept %d of %d bytes: %v", len(kept), taken, err)
	}

	if _, err := monitor.WriteString("again"); err != nil {
		t.Fatal(err)
	}
	if kept, err := o.tail(); err != nil || !bytes.HasSuffix(kept, []byte("xagain")) {
		t.Errorf("output did not resume: %v", err)
	}
	if err := errors.Join(o.remove(), o.drain()); err != nil {
		t.Fatal(err)
	}
	if left, _ := os.ReadDir(filepath.Dir(string(o))); len(left) > 0 {
		t.Errorf("a late drain left %v", left)
	}
}
