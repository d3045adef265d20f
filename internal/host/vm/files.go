package vm

import (
	"errors"
	"io/fs"
	"log/slog"
	"path/filepath"

	"sandbar/internal/host/localdisk"
	"sandbar/internal/sandbox"
	"sandbar/internal/vmm"
)

// The files in a VM's directory that tell a later process about it.
const (
	stateFile = "state.json"
	// pausedFile exists only while the VM is surely paused. It holds flushedMark if
	// the guest had flushed just before.
	pausedFile  = "paused"
	flushedMark = "flushed"
	// syncedFile holds syncedMark once the VM's disk can be trusted after a power cut.
	// The disk starts as a copy that is only in the host's page cache. So it can be trusted
	// once that copy has been synced, if the drive passes on the guest's flushes from then.
	syncedFile = "synced"
	syncedMark = "synced"
	// doomedFile holds the error for which the host killed the VM, if a block could not be had.
	doomedFile = "doomed"
	// savedFile holds the disk's stamp as of its last save, in place of State.FirstStamp.
	savedFile = "saved"
	// followerDir holds what one background save keeps for the next. A later process starts it afresh.
	followerDir = "follower"
)

// State is a VM's state.json. It is written once the VM is fit to be a sandbox,
// before the table says so. A directory without one is debris.
type State struct {
	localdisk.Versioned
	Sandbox string `json:"sandbox"`
	Epoch   int64  `json:"epoch"`
	// Parent is the manifest that the VM was started from, if any.
	Parent string        `json:"parent"`
	Image  sandbox.Image `json:"image"`
	Shape  sandbox.Shape `json:"shape"`
	// Compat is that of the VMM that runs it, which a later hostd may no longer start.
	Compat sandbox.Compat `json:"compat"`
	Spec   vmm.Spec       `json:"spec"`
	// HonoursFlushes says that its drive passes the guest's flushes on to the host's disk.
	HonoursFlushes bool `json:"honours_flushes,omitempty"`
	// HostBoot is the kernel's boot id under which it runs. The first release left it empty.
	HostBoot string `json:"host_boot,omitempty"`
	// OnDemand is nil if it has all its files whole.
	OnDemand *OnDemand `json:"on_demand,omitempty"`
	// FirstStamp is the stamp of its disk before it ran; see diskStamp.
	FirstStamp int64 `json:"first_stamp,omitempty"`
}

func (v *VM) dir() string             { return filepath.Join(v.manager.dir(), v.Spec.ID) }
func (v *VM) path(name string) string { return filepath.Join(v.dir(), name) }

// diskFile holds what the guest writes. It is Spec.Disk, unless that is served: it is then an overlay.
func (v *VM) diskFile() string { return v.path("disk") }

// saveState makes the VM outlive the daemon. It does not wait for the sync: only a
// power cut can lose the file, and that ends the VM too.
func (v *VM) saveState() error {
	v.HostBoot = v.manager.bootID
	if err := localdisk.WriteState(v.manager.Disk, v.path(stateFile), v.State, false); err != nil {
		return err
	}
	return v.syncSoon()
}

// syncSoon makes the VM's state file and disk durable in the background, since a
// sync can queue behind whole memory images and a create should not.
func (v *VM) syncSoon() error {
	disk, mark := v.manager.Disk, v.path(syncedFile)
	// The mark's file is made now, so that nothing new appears in the directory while it is being removed.
	if err := disk.Touch(mark); err != nil {
		return err
	}
	paths, trusted, id := []string{v.path(stateFile), v.dir(), v.manager.dir(), v.diskFile()}, v.HonoursFlushes, v.Sandbox
	go func() {
		var err error
		for _, path := range paths {
			err = errors.Join(err, disk.Sync(path))
		}
		if err == nil && trusted {
			if err = disk.Overwrite(mark, []byte(syncedMark)); err == nil {
				err = disk.Sync(mark)
			}
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			slog.Warn("cannot sync a VM's files", "sandbox_id", id, "error", err)
		}
	}()
	return nil
}

// HostRestarted says that the machine has surely restarted since the VM last ran.
func (v *VM) HostRestarted() bool { return v.HostBoot != "" && v.HostBoot != v.manager.bootID }

// MayBeTorn says that a power cut may have left the disk without some writes and with later ones.
func (v *VM) MayBeTorn() bool {
	mark, _ := v.manager.Disk.ReadFile(v.path(syncedFile))
	return v.HostBoot != v.manager.bootID && string(mark) != syncedMark
}

// markPaused may fail in silence: without the file, a flush is only tried again.
func (v *VM) markPaused() {
	if marked, _ := v.pausedMark(); marked {
		return
	}
	content := ""
	if v.flushed {
		content = flushedMark
	}
	_ = v.manager.Disk.WriteFile(v.path(pausedFile), []byte(content))
}

func (v *VM) unmarkPaused() error { return v.manager.Disk.RemoveAll(v.path(pausedFile)) }

func (v *VM) pausedMark() (marked, flushed bool) {
	content, err := v.manager.Disk.ReadFile(v.path(pausedFile))
	return err == nil, string(content) == flushedMark
}
