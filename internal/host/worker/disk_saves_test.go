package worker_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"sandbar/internal/control"
	"sandbar/internal/host"
	"sandbar/internal/host/localdisk"
	"sandbar/internal/sandbox"
	"sandbar/internal/simulation"
	"sandbar/internal/simulation/fake"
	"sandbar/internal/sparse"
	"sandbar/internal/store"
	"sandbar/internal/syncutil"
)

// withSaves runs a story about a sandbox that has written nothing yet, on two hosts that save disks each minute.
func withSaves(t *testing.T, spec control.Spec, story func(c *simulation.Cluster, id string)) {
	t.Helper()
	options := simulation.Options{Hosts: 2, Configure: func(_ int, cfg *host.Config) { cfg.Settings.DiskSaveInterval = time.Minute }}
	simulation.Run(t, options, func(c *simulation.Cluster) { story(c, c.Create(spec)) })
}

func countCalls(c *simulation.Cluster, name string) *atomic.Int64 {
	count := new(atomic.Int64)
	c.Intercept(name, func(_ context.Context, call fake.Call) error {
		if call.Name == name {
			count.Add(1)
		}
		return nil
	})
	return count
}

func writeAndAwaitSave(c *simulation.Cluster, id string) {
	c.Use(id)
	time.Sleep(time.Minute)
	c.CheckDurable(id, time.Minute-time.Second)
}

func loseHostOf(c *simulation.Cluster, id string) {
	c.HostOf(id).Destroy()
	c.AwaitState(id, sandbox.Failed)
}

func TestSavesGoUnnoticedAndKeepOnlyTheNewest(t *testing.T) {
	withSaves(t, control.Spec{}, func(c *simulation.Cluster, id string) {
		c.Use(id)
		pauses, before := countCalls(c, "vmm.Pause"), c.Record(id)
		user := simulation.Must(c.HostOf(id).Daemon().Acquire(id, ""))(c.T)
		defer user.Release()
		for range 3 {
			writeAndAwaitSave(c, id)
		}
		after := c.Record(id)
		listed := simulation.Must(c.Control.Snapshots(c.T.Context(), c.Org, "", store.Window{}))(c.T)
		if after.LastSeq != before.LastSeq || !after.UpdatedAt.Equal(before.UpdatedAt) || len(listed) > 0 || user.Context.Err() != nil || pauses.Load() > 0 {
			c.T.Errorf("after %d pauses it is %+v, with the snapshots %v", pauses.Load(), after, listed)
		}
		if time.Since(after.Seen.Access) < time.Minute {
			c.T.Errorf("a save counted as an access, at %s", after.Seen.Access)
		}
		c.Eventually("the older saves' collection", func() bool { return len(c.Bucket.Refs(c.Org)) == 1 })
		loseHostOf(c, id)
		c.Do(id, sandbox.Start)
		c.Use(id)
	})
}

func TestGuestThatWritesNothingIsLeftAsleep(t *testing.T) {
	withSaves(t, control.Spec{}, func(c *simulation.Cluster, id string) {
		uploads := countCalls(c, "s3.Save")
		wantRest := func(saves int64) {
			c.T.Helper()
			time.Sleep(2 * time.Minute)
			flushes := c.Guest(id).Flushes()
			if time.Sleep(time.Hour); uploads.Load() != saves || c.Guest(id).Flushes() != flushes {
				c.T.Fatalf("%d uploads, want %d; and %d more flushes", uploads.Load(), saves, c.Guest(id).Flushes()-flushes)
			}
		}
		wantRest(0)
		c.HostOf(id).Restart()
		wantRest(0)
		c.Use(id)
		wantRest(1)
		c.HostOf(id).Restart()
		wantRest(1)
	})
}

func TestRestoreReturnsToTheLastMemory(t *testing.T) {
	withSaves(t, control.Spec{}, func(c *simulation.Cluster, id string) {
		c.Use(id)
		c.Do(id, sandbox.Suspend, sandbox.Wake)
		writeAndAwaitSave(c, id)
		loseHostOf(c, id)
		time.Sleep(3 * c.Settings.CollectGrace)
		c.Do(id, sandbox.Restore)
		c.Use(id)
	})
}

func TestPausedSandboxIsSavedAndStaysPaused(t *testing.T) {
	withSaves(t, control.Spec{}, func(c *simulation.Cluster, id string) {
		c.Use(id)
		c.Do(id, sandbox.Pause)
		time.Sleep(time.Minute)
		if c.CheckDurable(id, time.Minute); !c.Guest(id).Paused() {
			c.T.Error("its guest runs")
		}
	})
}

func TestSandboxIsRestartedIfItsOwnerChose(t *testing.T) {
	withSaves(t, control.Spec{DiskSaves: sandbox.DiskSaves{Restart: true}}, func(c *simulation.Cluster, id string) {
		writeAndAwaitSave(c, id)
		c.HostOf(id).Destroy()
		c.Eventually("the restart", func() bool { return c.Record(id).Notice != nil })
		c.Use(id)
	})
}

func TestSandboxHasAnIntervalOfItsOwn(t *testing.T) {
	withSaves(t, control.Spec{DiskSaves: sandbox.DiskSaves{Interval: sandbox.NoDiskSaves}}, func(c *simulation.Cluster, id string) {
		c.Use(id)
		if time.Sleep(time.Hour); c.Record(id).Saved != nil || c.HostOf(id).Record().SavesBehind > 0 {
			c.T.Error("it was saved, or counts as behind")
		}
		c.Succeed(c.Control.Update(c.T.Context(), c.Request(), id, control.Changes{Patch: sandbox.Patch{DiskSaveInterval: new(10 * time.Second)}}))
		time.Sleep(10 * time.Second)
		c.CheckDurable(id, 10*time.Second)
	})
}

func TestSaveGivesWayAtOnce(t *testing.T) {
	for _, stage := range []string{"disk.CatchUp", "s3.Save"} {
		for _, action := range []sandbox.Action{sandbox.Suspend, sandbox.Stop, sandbox.Pause, sandbox.Delete} {
			withSaves(t, control.Spec{}, func(c *simulation.Cluster, id string) {
				var stuck atomic.Bool
				c.Intercept(stage, func(ctx context.Context, _ fake.Call) error {
					if !stuck.Swap(true) {
						syncutil.Sleep(ctx, time.Hour)
					}
					return ctx.Err()
				})
				c.Use(id)
				c.Eventually("a save", stuck.Load)
				began := time.Now()
				if c.Do(id, action); time.Since(began) > 2*time.Second {
					c.T.Errorf("during %s, %s took %s of simulated time", stage, action, time.Since(began))
				}
			})
		}
	}
}

// keepWriting has a guest write to its disk during each copy that is made while it runs.
func keepWriting(c *simulation.Cluster, id string, copyTime time.Duration) {
	c.Intercept("disk.CatchUp", func(ctx context.Context, _ fake.Call) error {
		syncutil.Sleep(ctx, copyTime)
		c.Guest(id).GrowDisk(1)
		return ctx.Err()
	})
}

func TestGuestThatNeverFlushesIsPausedForItsSave(t *testing.T) {
	withSaves(t, control.Spec{}, func(c *simulation.Cluster, id string) {
		pauses := countCalls(c, "vmm.Pause")
		c.Guest(id).StickFlushes()
		keepWriting(c, id, time.Millisecond)
		atNext(c, "vmm.Resume", func() error { return errOutage })
		c.Use(id)
		if time.Sleep(time.Minute); c.Record(id).Saved == nil || pauses.Load() == 0 || c.Guest(id).Paused() {
			c.T.Errorf("after %d pauses it has %+v, and paused is %t", pauses.Load(), c.Record(id).Saved, c.Guest(id).Paused())
		}
	})
}

func TestLargeDiskFallsBehindRatherThanHoldItsGuest(t *testing.T) {
	withSaves(t, control.Spec{}, func(c *simulation.Cluster, id string) {
		const copyTime = 3 * time.Second
		pauses, behind := countCalls(c, "vmm.Pause"), false
		c.Guest(id).RefuseFreezes()
		keepWriting(c, id, copyTime)
		for range 360 {
			c.Guest(id).GrowDisk(1)
			time.Sleep(10 * time.Second)
			behind = behind || c.HostOf(id).Record().SavesBehind == 1
		}
		if held := time.Duration(pauses.Load()) * copyTime; held == 0 || held > time.Hour/100 || !behind || c.Record(id).Saved == nil {
			c.T.Errorf("it was held for %s of an hour, and behind is %t", held, behind)
		}
	})
}

func TestHostSaysThatItIsBehindWhileS3IsAway(t *testing.T) {
	withSaves(t, control.Spec{}, func(c *simulation.Cluster, id string) {
		mend := c.Fail("s3.", errOutage)
		c.Use(id)
		c.Eventually("the host's report", func() bool { return c.HostOf(id).Record().SavesBehind == 1 })
		mend()
		c.Eventually("the host's recovery", func() bool { return c.HostOf(id).Record().SavesBehind == 0 })
		c.CheckDurable(id, 0)
	})
}

func TestAdoptedVMThatCannotBeServedCountsAsBehind(t *testing.T) {
	withSaves(t, control.Spec{}, func(c *simulation.Cluster, id string) {
		c.Use(id)
		c.Fail("vmm.Resume", errOutage)
		c.Fail("s3.", errOutage)
		c.HostOf(id).Restart()
		c.Eventually("the host's report", func() bool { return c.HostOf(id).Daemon().SavesBehind() == 1 })
	})
}

func TestTimeThatAFreezeTakesIsPaidFor(t *testing.T) {
	withSaves(t, control.Spec{}, func(c *simulation.Cluster, id string) {
		const freezeTime = 2 * time.Second
		c.Guest(id).SlowFreezes(freezeTime)
		for range 360 {
			c.Guest(id).GrowDisk(1)
			time.Sleep(10 * time.Second)
		}
		if held := time.Duration(c.Guest(id).Freezes()) * freezeTime; held < time.Hour/200 || held > time.Hour/100 {
			c.T.Errorf("its writes waited for %s of an hour", held)
		}
	})
}

func TestLongPassIsHeldOnlyIfTheGuestKeepsWriting(t *testing.T) {
	const copyTime = 3 * time.Second
	withSaves(t, control.Spec{}, func(c *simulation.Cluster, id string) {
		var held atomic.Bool
		c.Intercept("disk.CatchUp", func(ctx context.Context, _ fake.Call) error {
			if syncutil.Sleep(ctx, copyTime); c.Guest(id).Frozen() {
				held.Store(true)
			}
			return ctx.Err()
		})
		time.Sleep(time.Hour) // enough to afford a hold
		if writeAndAwaitSave(c, id); held.Load() {
			c.T.Error("a guest that had stopped writing was frozen for a pass")
		}
	})
	withSaves(t, control.Spec{}, func(c *simulation.Cluster, id string) {
		c.Guest(id).SlowFreezes(400 * time.Millisecond)
		keepWriting(c, id, copyTime)
		c.Use(id)
		if time.Sleep(20 * time.Minute); c.Record(id).Saved == nil {
			c.T.Error("the tries without a hold left no time for one")
		}
	})
}

// onXFS is a disk whose followers read no data.
type onXFS struct{ localdisk.FS }

type mirror struct{ sparse.Follower }

func (d onXFS) Follow(path, source string) sparse.Follower { return mirror{d.FS.Follow(path, source)} }
func (mirror) ReadsData() bool                             { return false }

// stallPausedPass has the guest's first paused pass take a second, whatever becomes of its save. It returns once that has begun.
func stallPausedPass(c *simulation.Cluster, id string) {
	var stalled atomic.Bool
	began, guest := make(chan struct{}), c.Guest(id)
	guest.RefuseFreezes()
	keepWriting(c, id, time.Millisecond)
	c.Intercept("disk.CatchUp", func(context.Context, fake.Call) error {
		if guest.Paused() && !stalled.Swap(true) {
			close(began)
			time.Sleep(time.Second)
		}
		return nil
	})
	c.Use(id)
	select {
	case <-began:
	case <-time.After(time.Hour):
		c.T.Fatal("the guest was never paused")
	}
}

func TestPauseOnXFSIsCutShortAndItsCopyNotSaved(t *testing.T) {
	options := simulation.Options{Hosts: 1, Configure: func(_ int, cfg *host.Config) {
		cfg.Settings.DiskSaveInterval, cfg.Disk = time.Minute, onXFS{cfg.Disk}
	}}
	simulation.Run(t, options, func(c *simulation.Cluster) {
		id := c.Create(control.Spec{})
		stallPausedPass(c, id)
		if time.Sleep(100 * time.Millisecond); c.Guest(id).Paused() { // the call to resume takes time too
			c.T.Error("the guest still stands still")
		}
		if time.Sleep(5 * time.Second); c.Record(id).Saved != nil {
			c.T.Error("a copy that ended after the pause was saved")
		}
		c.Eventually("the next try", func() bool { return c.Record(id).Saved != nil })
	})
}

func TestDaemonThatExitsLeavesNoGuestPaused(t *testing.T) {
	withSaves(t, control.Spec{}, func(c *simulation.Cluster, id string) {
		stallPausedPass(c, id)
		pauses := countCalls(c, "vmm.Pause")
		if c.HostOf(id).Daemon().VMs.EndSavePauses(); c.Guest(id).Paused() {
			c.T.Error("the guest is paused")
		}
		c.Guest(id).GrowDisk(1)
		if time.Sleep(5 * time.Minute); pauses.Load() > 0 {
			c.T.Error("the guest was paused again")
		}
	})
}
