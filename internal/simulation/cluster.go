// Package simulation runs the real control plane, store and hosts together in one
// process, on the stand-ins of package fake. It checks the service's promises at every
// write of a sandbox's record.
//
// Under Run time is simulated, so hours pass in milliseconds. Every delay and fault is
// drawn from the seed, so a run can be repeated.
package simulation

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"sandbar/internal/auth"
	"sandbar/internal/control"
	"sandbar/internal/control/collect"
	"sandbar/internal/host"
	"sandbar/internal/queue"
	"sandbar/internal/sandbox"
	"sandbar/internal/settings"
	"sandbar/internal/simulation/fake"
	"sandbar/internal/snapshot"
	"sandbar/internal/store"
	"sandbar/internal/store/storetest"
	"sandbar/internal/syncutil"
)

// Options describe a Cluster. The zero value is one host and no faults.
type Options struct {
	Hosts int
	Seed  uint64
	// DiskMiB is the size of each host's volume. Zero is ample.
	DiskMiB int64
	// Configure, if set, changes each hostd's configuration before it starts.
	Configure func(index int, cfg *host.Config)
}

// Cluster is a deployment with one organization and the built-in template "base".
type Cluster struct {
	T       *testing.T
	Control *control.Service
	// Store reads and writes the table with no delay and no fault.
	Store    *store.Store
	Bucket   *fake.Bucket
	Queues   *fake.Queues
	Settings settings.Host
	Org      string
	Hosts    []*Host

	ctx     context.Context
	options Options
	table   *storetest.Memory
	faults  *faults
	checker *checker
	// gentle says that no call fails by chance, and no guest is slow.
	gentle atomic.Bool
}

// Run calls test with a new Cluster, on a simulated clock.
func Run(t *testing.T, options Options, test func(*Cluster)) {
	t.Helper()
	prepareProcess()
	synctest.Test(t, func(t *testing.T) {
		c, stop := start(t, options)
		defer time.Sleep(time.Hour) // lets every goroutine that was sleeping see that it must end
		defer stop()
		test(c)
	})
}

// Start returns a new Cluster on the real clock, for a test that needs real sockets or
// processes. Its calls take no time.
func Start(t *testing.T, options Options) *Cluster {
	t.Helper()
	prepareProcess()
	c, stop := start(t, options)
	t.Cleanup(stop)
	return c
}

// prepareProcess runs outside any simulation. The store's compressor makes its channels
// when it is first used, and those of one simulation could not be used by the next.
var prepareProcess = sync.OnceFunc(func() {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	ctx, table := context.Background(), store.On(storetest.NewMemory())
	large := &sandbox.Org{ID: "large", Name: strings.Repeat("x", 1<<16)}
	_ = table.Update(ctx, func(tx *store.Tx) error { store.Orgs.Put(tx, large); return nil })
	_, _ = store.Orgs.Find(ctx, table, store.OrgKey(large.ID))
})

// simulatedSettings are the defaults, with the long times cut so that a short run meets them all.
// Some are a few nanoseconds off: Go orders timers that end at one instant at random.
func simulatedSettings() settings.Host {
	return settings.Host{
		Service: settings.Service{
			Name: "simulation", DispatchQueueURL: "dispatch", DefaultVCPU: 1, DefaultMemoryMiB: 512, DefaultDiskMiB: 1024,
			CapacityWait: 2 * time.Minute, OperationTimeout: 3 * time.Minute, RingAgain: 10 * time.Second,
			HostLease: 45 * time.Second, CollectGrace: 5 * time.Minute,
		},
		Dir: "/host", VCPU: 16, MemoryMiB: 16 * 512, DiskMiB: 1 << 20, MinFreeDiskMiB: 4096,
		FlushWait: 30*time.Second + 3, AgentTimeout: 20*time.Second + 7, StorageWait: 40 * time.Second, QueuePoll: 20 * time.Second,
	}
}

func start(t *testing.T, options Options) (_ *Cluster, stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	c := &Cluster{
		T: t, ctx: ctx, options: options, Settings: simulatedSettings(),
		table: storetest.NewMemory(), Bucket: fake.NewBucket(), Queues: fake.NewQueues(),
	}
	c.checker = newChecker(c)
	c.faults = &faults{seed: options.Seed, simulated: time.Now().Year() == 2000, ordinal: c.checker.ordinal}
	c.Store = store.On(checkedTable{c.table, c.checker})
	c.Control = c.NewLambda("lambda")
	c.Org = Must(auth.New(c.Store).CreateOrg(ctx, "simulated"))(t).ID
	c.Publish(sandbox.BuiltinOrg, "base", sandbox.Image{})
	Must(c.Queues.Create(ctx, c.Settings.DispatchQueueURL))(t)
	go c.dispatch(ctx)
	go c.reconcile(ctx)
	for i := range cmp.Or(options.Hosts, 1) {
		c.Hosts = append(c.Hosts, c.newHost(i))
	}
	for _, each := range c.Hosts {
		each.Start()
		c.Eventually("a host's lease", each.Daemon().Node.Leased)
	}
	return c, func() {
		cancel()
		for _, each := range c.Hosts {
			each.Kill()
			each.Machine.CutPower()
		}
	}
}

// NewLambda returns the control plane as one more process has it, with caches of its own.
func (c *Cluster) NewLambda(name string) *control.Service {
	lambda := c.newProcess(c.ctx, name)
	service := control.NewWith(c.Settings.Service, control.Adapters{Store: lambda.store(), Queue: lambda.queues(), Objects: c.Bucket})
	service.Metrics.Out = io.Discard
	// Even this small organization gets a ledger. No shard fills a batch, since ids fall into other shards in each run.
	service.Collector.Limits = collect.Limits{Page: 64, Memory: 512, Batch: 4096}
	return service
}

// dispatch is the dispatcher's Lambda. SQS delivers a message again if that fails.
func (c *Cluster) dispatch(ctx context.Context) {
	for url := c.Settings.DispatchQueueURL; ctx.Err() == nil; {
		_ = c.Queues.Receive(ctx, url, time.Hour, func(bell queue.Doorbell) { // fails only when ctx ends
			go func() {
				if c.Control.Dispatch(ctx, bell) != nil && ctx.Err() == nil {
					_ = c.Queues.Ring(ctx, url, bell, 5*time.Second) // this queue is never deleted
				}
			}()
		})
	}
}

// reconcile is the reconciler's Lambda. What a pass fails to do, the next one does.
func (c *Cluster) reconcile(ctx context.Context) {
	for syncutil.Sleep(ctx, c.Settings.RingAgain) {
		_ = c.Control.Reconcile(ctx)
	}
}

// Must ends the test unless err is nil.
func Must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// Update commits a change to the table.
func (c *Cluster) Update(change func(*store.Tx) error) {
	c.T.Helper()
	if err := c.Store.Update(c.ctx, change); err != nil {
		c.T.Fatal(err)
	}
}

// Publish adds a template with one release. It gives image its owner, blobs and digest.
func (c *Cluster) Publish(org, name string, image sandbox.Image) sandbox.Image {
	c.T.Helper()
	blob := snapshot.BlobRef(sandbox.BuiltinOrg, strings.Repeat("a", 64))
	image.Owner, image.Kernel, image.Initramfs, image.Modules, image.Workdir = org, blob, blob, blob, "/"+name
	image = image.Seal()
	c.Update(func(tx *store.Tx) error {
		store.Templates.Put(tx, &sandbox.Template{Org: org, Name: name, Tags: map[string]string{sandbox.DefaultTag: image.Digest}, UpdatedAt: tx.Now})
		store.Releases.Put(tx, &sandbox.Release{Template: name, Image: image, BuiltAt: tx.Now})
		return nil
	})
	return image
}

// Eventually waits until done says so.
func (c *Cluster) Eventually(what string, done func() bool) {
	c.T.Helper()
	for began := time.Now(); !done(); time.Sleep(min(time.Millisecond+time.Since(began)/8, time.Second)) {
		if time.Since(began) > c.patience() {
			c.T.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (c *Cluster) patience() time.Duration {
	if c.faults.simulated {
		return 2 * time.Hour
	}
	return 2 * time.Minute
}
