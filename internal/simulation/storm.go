package simulation

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"sandbar/internal/host"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
	"sandbar/internal/syncutil"
)

const (
	stormHosts = 3
	stormUsers = 40
	// stormDiskMiB leaves a few guests that fill their disks room to press the others.
	stormDiskMiB = 16 << 10
)

// StormOptions are those of a Cluster that is fit for Storm.
func StormOptions(seed uint64) Options {
	return Options{Hosts: stormHosts, Seed: seed, DiskMiB: stormDiskMiB, Configure: func(_ int, cfg *host.Config) {
		cfg.Settings.DiskSaveInterval = StormSaveInterval
		cfg.Builder = Converter{Takes: 3*time.Second + 11}
	}}
}

// Report sums up a storm.
type Report struct {
	// Digest is the same for two runs in which every sandbox was written alike, at the same times.
	Digest uint64
	// Outcomes counts the operations by action and end, such as "suspend succeeded".
	Outcomes map[string]int
}

// Storm has users take so many sandboxes from create to delete while all kinds of things
// fail. Then it lets the cluster calm down, and checks that nothing is left behind. With every
// fourth seed the organization has quotas. With another fourth the storm is gentle: only hosts are lost.
func (c *Cluster) Storm(lifecycles int) Report {
	gentle := c.options.Seed%4 == 2
	c.gentle.Store(gentle)
	c.faults.random.Store(!gentle)
	stormy, calm := context.WithCancel(c.ctx)
	var users, saboteurs sync.WaitGroup
	if gentle {
		saboteurs.Go(func() { c.keepLosingHosts(stormy) })
	} else {
		saboteurs.Go(func() { c.sabotage(stormy, &saboteurs) })
	}
	limited := c.options.Seed%4 == 0
	if limited {
		saboteurs.Go(func() { c.keepChangingQuotas(stormy) })
	}
	var left atomic.Int64
	left.Store(int64(lifecycles))
	accepted := &acceptedOperations{ids: map[string]bool{}}
	for i := range uint64(stormUsers) {
		name := fmt.Sprint("user", i)
		u := &user{Cluster: c, name: name, Control: c.NewLambda(name), random: rand.New(rand.NewPCG(c.options.Seed, i+1)), accepted: accepted}
		users.Go(func() {
			for u.think(); !c.T.Failed() && left.Add(-1) >= 0; u.think() {
				for !u.lifecycle() && !c.T.Failed() {
					u.think()
				}
			}
		})
	}
	users.Wait()
	calm()
	c.faults.random.Store(false)
	saboteurs.Wait()
	if !c.T.Failed() {
		c.checkAccepted(accepted)
		c.checkNothingIsLeft()
	}
	if limited && !c.T.Failed() {
		c.checkAllowance()
	}
	return c.report()
}

// sabotage breaks something every few seconds, until ctx ends.
func (c *Cluster) sabotage(ctx context.Context, group *sync.WaitGroup) {
	random := rand.New(rand.NewPCG(c.options.Seed, 0))
	upTo := func(most time.Duration) time.Duration { return 1 + time.Duration(random.Int64N(int64(most))) }
	for syncutil.Sleep(ctx, upTo(20*time.Second)) {
		target, short, long := c.Hosts[random.IntN(len(c.Hosts))], upTo(20*time.Second), upTo(2*time.Minute)
		// during undoes a fault after a while.
		during := func(length time.Duration, undo func()) {
			group.Go(func() {
				syncutil.Sleep(ctx, length)
				undo()
			})
		}
		switch random.IntN(13) {
		case 0, 1:
			target.Kill()
			during(short, target.Start)
		case 2:
			target.CutPower()
			during(short, target.Start)
		case 3:
			target.Kill()
			during(long, target.Start)
		case 4:
			target.CutOff(long)
		case 5:
			target.Freeze(long)
		case 6:
			group.Go(func() {
				_ = target.Shutdown(long) // what it could not suspend in time runs on
				during(short, target.Start)
			})
		case 7:
			c.checker.note("", "S3 is away for %s", long/2)
			during(long/2, c.Fail("s3.", errInjected))
		case 8:
			c.checker.note("", "the table is away for %s", short)
			during(short, c.Fail("table.", errInjected))
		case 9:
			c.checker.note("", "%s is drained", target.Name)
			mode := []sandbox.DrainMode{sandbox.DrainGentle, sandbox.DrainForced}[random.IntN(2)]
			_, _ = c.Control.Drain(ctx, target.ID, mode) // a storm does without what fails
			during(short, func() { c.reopen(target) })
		case 10:
			target.Destroy()
			during(long, target.Start)
		default:
			c.reopen(target) // it may have quarantined itself
		}
	}
}

func (c *Cluster) reopen(target *Host) {
	_, _ = c.Control.Cordon(c.ctx, target.ID, false) // the saboteur comes by again
}

// acceptedOperations are those whose ids the users were given.
type acceptedOperations struct {
	mu  sync.Mutex
	ids map[string]bool
}

func (a *acceptedOperations) add(id string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.ids[id] = true
}

// checkAccepted holds promise 4. An operation that no user knows of came from a retry that took effect twice.
func (c *Cluster) checkAccepted(accepted *acceptedOperations) {
	c.checker.mu.Lock()
	defer c.checker.mu.Unlock()
	for id, op := range c.checker.ended {
		if op.By == "" && !accepted.ids[id] {
			c.checker.breach(op.Sandbox, "promise 4: nobody was told of operation %d, a %s", op.Seq, op.Action)
		}
	}
}

func (c *Cluster) checkNothingIsLeft() {
	for _, each := range c.Hosts {
		each.CutOff(0)
		each.Start()
	}
	for _, each := range Must(c.Control.Snapshots(c.ctx, c.Org, "", store.Window{}))(c.T) {
		if each.Saved != nil {
			if _, err := c.Bucket.Get(c.ctx, each.Saved.Manifest); err != nil {
				c.checker.report(each.Sandbox, "promise 2: a checkpoint is not in S3: %v", err)
			}
		}
		Must(0, c.Control.DeleteSnapshot(c.ctx, c.Request(), "", each.ID))(c.T)
	}
	c.Eventually("the last conversion", func() bool {
		return !slices.ContainsFunc(Must(c.Store.ListBuilds(c.ctx, c.Org, store.Window{}))(c.T), func(each *sandbox.Build) bool { return !each.Ended() })
	})
	for _, each := range Must(c.Control.Catalog.Images(c.ctx, c.Org, store.Window{}))(c.T) {
		Must(0, c.Control.Catalog.DeleteImage(c.ctx, c.Org, each.Template.Description))(c.T)
	}
	for _, id := range c.checker.sandboxIDs() {
		if state := c.checker.record(id).State; state != sandbox.Deleted {
			c.checker.report(id, "it is left %s", state)
		}
	}
	var leftover string
	for began := time.Now(); time.Since(began) < 4*c.Settings.CollectGrace; time.Sleep(10 * time.Second) {
		if leftover = c.leftover(); leftover == "" {
			return
		}
	}
	c.checker.report("", "after the last sandbox was deleted, %s", leftover)
}

func (c *Cluster) leftover() string {
	for _, each := range c.Hosts {
		dirs, _ := each.Machine.Disk.List(c.Settings.Dir + "/vms")
		switch daemon := each.Daemon(); {
		case daemon == nil:
			return each.Name + " is down"
		case len(each.Machine.Guests()) > 0 || each.Machine.Namespaces() > 0 || len(dirs) > 0:
			return fmt.Sprintf("%s has %d VMs, %d namespaces and %d directories", each.Name, len(each.Machine.Guests()), each.Machine.Namespaces(), len(dirs))
		case daemon.Node.Capacity.Reservations() > 0 || len(daemon.Sandboxes()) > 0:
			return fmt.Sprintf("%s has %d reservations and %d workers", each.Name, daemon.Node.Capacity.Reservations(), len(daemon.Sandboxes()))
		}
	}
	usage := Must(c.Store.Usage(c.ctx, c.Org, time.Now()))(c.T)
	if slices.ContainsFunc(sandbox.CountedQuotas, func(quota sandbox.Quota) bool { return usage.Held[quota] != 0 || usage.Running[quota] != 0 }) {
		return fmt.Sprintf("the organization is charged for %v, and %v runs", usage.Held, usage.Running)
	}
	if listed := Must(c.Store.Links(c.ctx, store.SandboxesOf(c.Org)))(c.T); len(listed) > 0 {
		return fmt.Sprintf("%d sandboxes are listed", len(listed))
	}
	if refs := c.Bucket.Refs(c.Org); len(refs) > 0 {
		return fmt.Sprintf("S3 keeps %d snapshots", len(refs))
	}
	return ""
}

func (c *Cluster) report() Report {
	c.checker.mu.Lock()
	defer c.checker.mu.Unlock()
	report := Report{Digest: c.checker.digest, Outcomes: map[string]int{"disk saved": c.checker.diskSaves}}
	for _, op := range c.checker.ended {
		if report.Outcomes[string(op.Action)+" "+string(op.State)]++; op.By == sandbox.ByRecovery {
			report.Outcomes["restart "+string(op.State)]++
		}
	}
	return report
}
