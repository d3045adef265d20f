//go:build linux

package machine

import "golang.org/x/sys/unix"

// KeyFile is the place for the agent's idempotency keys. It is on the sandbox's
// disk, so it follows forks and rollbacks along with the files. It is outside
// the overlay, so it is in no layer and none of the guest's programs sees it.
func (*Machine) KeyFile() string { return diskDir + "/keys" }

// Sync flushes every file system.
func (*Machine) Sync() { unix.Sync() }

// Commit commits the journal of the disk's ext4, which holds every change of
// names, sizes and attributes, also those made through the overlay. ext4 does
// that for an fsync of any directory, and leaves unwritten content in memory.
func (m *Machine) Commit() error {
	// A commit also flushes the drive's cache, but is skipped if the journal is
	// empty. Touching the directory makes sure that it is not.
	if err := unix.UtimesNanoAt(int(m.diskRoot.Fd()), ".", nil, 0); err != nil {
		return err
	}
	return m.diskRoot.Sync()
}

// From linux/fs.h, which x/sys does not cover.
const (
	freezeRequest = 0xc0045877 // FIFREEZE
	thawRequest   = 0xc0045878 // FITHAW
)

// Freeze leaves the disk's ext4 as if it were unmounted, and has writes wait until Thaw.
func (m *Machine) Freeze() error { return unix.IoctlSetInt(int(m.diskRoot.Fd()), freezeRequest, 0) }

// Thaw fails if the disk is not frozen.
func (m *Machine) Thaw() error { return unix.IoctlSetInt(int(m.diskRoot.Fd()), thawRequest, 0) }
