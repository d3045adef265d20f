package vm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"

	"sandbar/internal/host/localdisk"
	"sandbar/internal/snapshot/cache"
	"sandbar/internal/vmm"
)

// Recover returns the VMs that an earlier process left to sandboxes, alive or dead,
// and destroys all others. Each has its capacity reserved.
func (m *Manager) Recover(ctx context.Context) (found []*VM, _ error) {
	names, err := m.Disk.ReadDir(m.dir())
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		v := m.newVM(name)
		err := localdisk.ReadState(m.Disk, v.path(stateFile), &v.State)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, localdisk.ErrTorn) {
			v.Destroy()
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("take up VM %s: %w", name, err)
		}
		v.recallSaved()
		if err := v.attach(ctx); err != nil {
			// One VM must not keep the others from their host. Its worker finds a crash.
			slog.Error("cannot take up a VM; ending it", "sandbox_id", v.Sandbox, "error", errors.Join(err, v.Kill(ctx)))
		}
		if err := v.resumeOnDemand(ctx); err != nil {
			return nil, fmt.Errorf("take up the files of VM %s: %w", name, err)
		}
		// Directories sort by age, so an earlier VM of this sandbox is of an older epoch.
		if i := slices.IndexFunc(found, func(older *VM) bool { return older.Sandbox == v.Sandbox }); i >= 0 {
			found[i].Destroy()
			found = slices.Delete(found, i, i+1)
		}
		found = append(found, v)
	}
	for _, v := range found {
		slog.Info("took up a VM", "sandbox_id", v.Sandbox, "alive", v.Alive())
		v.OnRemoved(m.Node.Capacity.ReserveAnyway(v.Shape).Release)
		v.watchDisk()
	}
	if m.Cache.Recovered(); m.Blocks != nil {
		m.Blocks.Recovered()
	}
	return found, nil
}

// attach leaves v.monitor nil if the VM has died. Its disk is still worth saving.
func (v *VM) attach(ctx context.Context) error {
	m := v.manager
	monitor, err := m.Driver.Attach(ctx, v.Spec)
	if errors.Is(err, vmm.ErrGone) {
		return nil
	}
	if err != nil {
		return err
	}
	ns, err := m.Network.Open(v.Spec.NetNS)
	if err != nil {
		return err
	}
	v.monitor = monitor
	v.connect(ns)
	// A VM of the first release may carry the CPU's former name, and has no boot id.
	if driver := m.driverFor(v.Compat); driver != nil {
		v.Compat = compatOf(driver)
	}
	if v.HostBoot == "" {
		v.HostBoot = m.bootID
		err = localdisk.WriteState(m.Disk, v.path(stateFile), v.State, true)
	}
	// The earlier process may have ended before it had synced the VM's files.
	if err = errors.Join(err, v.syncSoon()); err != nil {
		slog.Warn("cannot update a VM's state", "sandbox_id", v.Sandbox, "error", err)
	}
	// Holding a cached layer keeps it shared with the VMs that start later.
	for _, ref := range v.Image.Blobs() {
		v.OnRemoved(m.Cache.Hold(cache.Blob(ref)))
	}
	return nil
}
