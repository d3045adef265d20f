package vmmtest

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"testing"

	"sandbar/internal/sparse"
)

const readMarks = "echo 1 >/proc/sys/vm/drop_caches; cat /dev/shm/mark /mark"

func testClonesDiverge(t *testing.T, origin Snapshot) {
	before := [2]uint32{checksum(t, origin.Memory), checksum(t, origin.State)}
	clones := []*Machine{origin.Restore(t), origin.Restore(t)}
	for i, m := range clones {
		m.Shell(t, fmt.Sprintf("echo clone%d | tee -a /dev/shm/mark /mark; sync", i))
	}
	for i, m := range clones {
		expect(t, m, readMarks, fmt.Sprintf("origin\nclone%d\norigin\nclone%d", i, i))
	}
	if after := [2]uint32{checksum(t, origin.Memory), checksum(t, origin.State)}; after != before {
		t.Error("clones altered the image that they share")
	}
}

func testNoBootFiles(t *testing.T, origin Snapshot) {
	origin.spec.Kernel, origin.spec.Initramfs = "", ""
	expect(t, origin.Restore(t), readMarks, "origin\norigin")
}

func testSnapshotsRepeat(t *testing.T, origin Snapshot) {
	m := origin.Restore(t)
	taken, sums := []Snapshot{origin}, []uint32{checksum(t, origin.Memory)}
	for round := 1; round <= 3; round++ {
		m.Shell(t, fmt.Sprintf("echo %d | tee /dev/shm/mark /mark", round)) // no sync
		next := m.Snapshot(t)
		check(t, m.VM.Resume(bounded(t)))
		if next.Tracked {
			expectOnlyChanged(t, taken[round-1].Memory, next.Memory, next.Changed)
		}
		taken, sums = append(taken, next), append(sums, checksum(t, next.Memory))
		// The VM must not depend on the files of an earlier capture.
		if round == 2 {
			check(t, errors.Join(os.Remove(taken[1].Memory), os.Remove(taken[1].State)))
		}
	}
	check(t, m.Close())
	for round := 2; round <= 3; round++ {
		if checksum(t, taken[round].Memory) != sums[round] {
			t.Errorf("the memory of snapshot %d changed after it was taken", round)
		}
		clone := taken[round].Restore(t)
		check(t, errors.Join(os.Remove(taken[round].Memory), os.Remove(taken[round].State)))
		expect(t, clone, "sync; "+readMarks, fmt.Sprintf("%d\n%d", round, round))
		check(t, clone.Close())
	}
}

func expectOnlyChanged(t *testing.T, before, after string, changed []sparse.Range) {
	t.Helper()
	const page = 4096
	older, newer := bufio.NewReaderSize(openFile(t, before), 1<<20), bufio.NewReaderSize(openFile(t, after), 1<<20)
	var was, is [page]byte
	for offset := int64(0); ; offset += page {
		_, err := io.ReadFull(older, was[:])
		if errors.Is(err, io.EOF) {
			return
		}
		check(t, err)
		_, err = io.ReadFull(newer, is[:])
		check(t, err)
		covers := func(r sparse.Range) bool { return r.Offset <= offset && offset < r.Offset+r.Length }
		if !bytes.Equal(was[:], is[:]) && !slices.ContainsFunc(changed, covers) {
			t.Fatalf("memory differs at %#x, outside the %d ranges of Changed", offset, len(changed))
		}
	}
}

func checksum(t *testing.T, path string) uint32 {
	t.Helper()
	sum := crc32.NewIEEE()
	_, err := io.Copy(sum, openFile(t, path))
	check(t, err)
	return sum.Sum32()
}

func openFile(t *testing.T, path string) *os.File {
	t.Helper()
	file, err := os.Open(path)
	check(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return file
}
