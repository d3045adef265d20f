package simulation

import (
	"context"
	"strings"
	"time"

	"sandbar/internal/sandbox"
)

// StormSaveInterval is the interval of background saves in a storm. It is short, as the sandboxes' lives are.
const StormSaveInterval = 12*time.Second + 13

// acknowledged is what a guest had been told to have at one time.
type acknowledged struct {
	at time.Time
	files
}

// before returns what its present guest had acknowledged before a time.
func (m *model) before(at time.Time) (had files) {
	for _, each := range m.history {
		if each.at.Before(at) {
			had = each.files
		}
	}
	return had
}

// followDiskSave holds a background save to the time that the record gives it, and notes what a start must then find.
func (m *model) followDiskSave(before, after *sandbox.Sandbox, ended []*sandbox.Operation) {
	if after.Saved == nil || before.Saved != nil && before.Saved.Manifest == after.Saved.Manifest {
		return
	}
	if m.newestDisk = nil; !before.HasVM() || !after.HasVM() || len(ended) > 0 {
		return
	}
	// Where calls fail, the guest may not have been reached to flush.
	had := m.before(after.Saved.At).killed()
	if m.checker.cluster.gentle.Load() {
		had = m.before(after.Saved.At).flushed()
	}
	if m.saved.inMemory != "" && after.RestorePoint().DiskOnly() {
		m.breach("promise 5: a restore would no longer bring back %s", m.saved.inMemory)
	}
	m.newestDisk = &had
	m.checker.diskSaves++
	m.checkInS3(after, had, "its disk_saved_at")
}

func (m *model) checkInS3(record *sandbox.Sandbox, want files, when string) {
	var disk string
	if record.Saved != nil {
		stored, err := m.checker.cluster.Bucket.Get(context.Background(), record.Saved.Manifest)
		if err != nil {
			m.breach("promise 6: %v", err)
		}
		disk = stored.Disk.Data
	}
	for _, name := range []string{want.synced, want.cached} {
		if name != "" && !strings.Contains(disk, name+"\n") {
			m.breach("promise 6: %s was acknowledged before %s, and is not in S3", name, when)
		}
	}
}

// CheckDurable holds promise 6 for a sandbox: what it wrote longer ago than the interval is in S3.
// It is for a time in which nothing has failed.
func (c *Cluster) CheckDurable(id string, interval time.Duration) {
	c.checker.mu.Lock()
	defer c.checker.mu.Unlock()
	if m := c.checker.sandboxes[id]; m.record.HasVM() && m.guest != nil && m.guest.Alive() {
		m.checkInS3(m.record, m.before(time.Now().Add(-interval)), "the last interval")
	}
}

// keepLosingHosts is all that goes wrong in a gentle storm. Until a host is lost, it keeps the interval for each of its sandboxes.
func (c *Cluster) keepLosingHosts(ctx context.Context) {
	for turn := 0; ctx.Err() == nil; turn++ {
		for range 40 {
			time.Sleep(time.Second + 17)
			for _, id := range c.checker.sandboxIDs() {
				c.CheckDurable(id, StormSaveInterval)
			}
		}
		target := c.Hosts[turn%len(c.Hosts)]
		target.Destroy()
		time.AfterFunc(c.Settings.HostLease+2*c.Settings.RingAgain+19, target.Start)
		time.Sleep(c.Settings.HostLease / 2)
	}
}

// Destroy is CutPower that also loses the VMs' disks, as the end of an instance does. Call Start to boot again.
func (h *Host) Destroy() {
	h.CutPower()
	h.cluster.checker.note("", "%s loses its disk", h.Name)
	h.Machine.LoseFiles(h.cluster.Settings.Dir + "/vms")
}
