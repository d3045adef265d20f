package snapshottest

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"sandbar/internal/snapshot"
	"sandbar/internal/sparse"
)

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Random returns n bytes that do not compress and depend only on the seed.
func Random(seed byte, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data) // never fails
	return data
}

// File writes content to a new sparse file and returns its path.
func File(t testing.TB, content []byte) string {
	t.Helper()
	f, err := os.Create(filepath.Join(t.TempDir(), "file"))
	Must(t, err)
	defer f.Close()
	Must(t, f.Truncate(int64(len(content))))
	Must(t, sparse.WriteAt(f, content, 0))
	return f.Name()
}

// CheckFile fails the test unless the file at path holds want.
func CheckFile(t testing.TB, path string, want []byte) {
	t.Helper()
	got, err := os.ReadFile(path)
	Must(t, err)
	if !bytes.Equal(got, want) {
		t.Errorf("%s: its %d bytes are not the %d that were saved", path, len(got), len(want))
	}
}

// Guest is the content of a snapshot.
type Guest struct{ State, Memory, Disk []byte }

// GuestBlocks is the number of blocks with data in a new Guest's memory, and
// in its disk. Each is followed by as many of zeros.
const GuestBlocks = 16

// NewGuest returns a guest that shares no block with one of another seed.
func NewGuest(seed byte) Guest {
	const size = GuestBlocks * snapshot.BlockSize
	data, zeros := Random(seed, 2*size+100), make([]byte, size)
	return Guest{
		State:  data[2*size:],
		Memory: slices.Concat(data[:size], zeros),
		Disk:   slices.Concat(data[size:2*size], zeros),
	}
}

// Request writes g to new files, and returns the request that saves them.
func (g Guest) Request(t testing.TB, owner, parent string) snapshot.SaveRequest {
	t.Helper()
	return snapshot.SaveRequest{
		Owner: owner, Parent: parent,
		State: File(t, g.State), Memory: File(t, g.Memory), Disk: File(t, g.Disk),
	}
}

// Check fails the test unless the files hold g.
func (g Guest) Check(t testing.TB, state, memory, disk string) {
	t.Helper()
	CheckFile(t, state, g.State)
	CheckFile(t, memory, g.Memory)
	CheckFile(t, disk, g.Disk)
}
