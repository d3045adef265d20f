package firecracker

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"sandbar/internal/sparse"
)

// maxTouchedRanges of one mapping are more than any start's list can hold.
const maxTouchedRanges = 16 << 10

// Touched asks the kernel which pages of the memory's file the monitor has mapped.
// That needs Linux 6.7. It is only a hint, so a failure gives fewer ranges.
func (m *machine) Touched() (touched []sparse.Range) {
	maps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", m.PID()))
	pagemap, err := os.Open(fmt.Sprintf("/proc/%d/pagemap", m.PID()))
	if err != nil {
		return nil
	}
	defer pagemap.Close()
	found := make([]pageRegion, maxTouchedRanges)
	for line := range strings.Lines(string(maps)) {
		var start, end, offset uint64
		var access string
		if _, err := fmt.Sscanf(line, "%x-%x %s %x", &start, &end, &access, &offset); err != nil || !strings.HasSuffix(line, "/"+loadMemoryFile+"\n") {
			continue
		}
		for _, region := range presentPages(pagemap, start, end, found) {
			touched = append(touched, sparse.Range{Offset: int64(region.start - start + offset), Length: int64(region.end - region.start)})
		}
	}
	return touched
}

// From linux/fs.h, whose structures x/sys does not have.
const (
	pagemapScanIoctl = 0xC0606610
	pageIsPresent    = 1 << 3
)

type pageRegion struct{ start, end, _ uint64 }

type pagemapScan struct {
	size, _, start, end, _ uint64
	regions                *pageRegion
	regionCount, _, _      uint64
	required, _, returned  uint64
}

// presentPages returns the start of into.
func presentPages(pagemap *os.File, start, end uint64, into []pageRegion) []pageRegion {
	scan := pagemapScan{start: start, end: end, regions: &into[0], regionCount: uint64(len(into)), required: pageIsPresent, returned: pageIsPresent}
	scan.size = uint64(unsafe.Sizeof(scan))
	count, _, errno := unix.Syscall(unix.SYS_IOCTL, pagemap.Fd(), pagemapScanIoctl, uintptr(unsafe.Pointer(&scan))) //nolint:gosec // the kernel's own layout
	if runtime.KeepAlive(into); errno != 0 {
		return nil
	}
	return into[:count]
}
