package simulation_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"testing"
	"time"

	"sandbar/internal/control"
	"sandbar/internal/host"
	"sandbar/internal/sandbox"
	"sandbar/internal/simulation"
	"sandbar/internal/simulation/fake"
	"sandbar/internal/store"
)

// roomyHosts take a hundred copies only together.
var roomyHosts = simulation.Options{Hosts: 3, Configure: func(_ int, cfg *host.Config) { cfg.Settings.VCPU, cfg.Settings.MemoryMiB = 40, 40*512 }}

var hundredCopies = control.ForkSpec{Count: 100}

func wantHeld(c *simulation.Cluster, sandboxes, vms int64) {
	c.T.Helper()
	want := sandbox.Amounts{sandbox.QuotaSandboxes: sandboxes, sandbox.QuotaVCPU: vms, sandbox.QuotaMemory: 512 * vms, sandbox.QuotaDisk: 1024 * vms}
	if held := simulation.Must(c.Store.Usage(c.T.Context(), c.Org, time.Now()))(c.T).Held; !maps.Equal(held, want) {
		c.T.Fatalf("the organization holds %v; want %v", held, want)
	}
}

func listed(c *simulation.Cluster) int {
	return len(simulation.Must(c.Store.Links(c.T.Context(), store.SandboxesOf(c.Org)))(c.T))
}

func TestAHundredCopiesSpreadOverHosts(t *testing.T) {
	simulation.Run(t, roomyHosts, func(c *simulation.Cluster) {
		// Values that do not compress, so that the size of a transaction matters.
		env := map[string]string{}
		for i := range 8 {
			for key := fmt.Sprint("V", i); len(env[key]) < 8000; {
				env[key] += rand.Text()
			}
		}
		parent, spec := c.Create(control.Spec{Env: env}), hundredCopies
		for i := range spec.Count {
			spec.Names = append(spec.Names, fmt.Sprint("copy-", i))
		}
		c.Use(parent)
		fork := simulation.Must(c.Control.Fork(c.T.Context(), c.Request(), parent, spec))(c.T)
		hosts, seeds := map[string]bool{}, map[string]bool{}
		for i, child := range fork.Children {
			record := c.Record(c.Succeed(child, nil).Sandbox)
			c.Use(record.ID)
			if hosts[record.Host], seeds[record.TokenSeed] = true, true; record.Name != spec.Names[i] || !maps.Equal(record.Env, env) {
				c.T.Errorf("copy %d is named %q, and has %d variables", i, record.Name, len(record.Env))
			}
		}
		if len(hosts) != 3 || len(seeds) != 100 {
			c.T.Errorf("the copies are on %d hosts, and have %d different seeds", len(hosts), len(seeds))
		}
		wantHeld(c, 101, 101)
	})
}

func TestAForkOverTheQuotaMakesNoCopy(t *testing.T) {
	simulation.Run(t, roomyHosts, func(c *simulation.Cluster) {
		ctx, parent := c.T.Context(), c.Create(control.Spec{})
		simulation.Must(c.Control.Orgs.SetLimits(ctx, c.Org, sandbox.Limits{Quotas: sandbox.Amounts{sandbox.QuotaVCPU: 100}}))(c.T)
		if _, err := c.Control.Fork(ctx, c.Request(), parent, hundredCopies); sandbox.CodeOf(err) != sandbox.CodeQuotaExceeded || listed(c) != 1 {
			c.T.Fatalf("the fork ended with %v, and there are %d sandboxes", err, listed(c))
		}
		simulation.Must(c.Control.Fork(ctx, c.Request(), parent, control.ForkSpec{Count: 99}))(c.T)
		wantHeld(c, 100, 100)
	})
}

func TestAForkThatIsCutShortIsFinished(t *testing.T) {
	for _, finisher := range []string{"a retry", "the reconciler"} {
		t.Run(finisher, func(t *testing.T) {
			simulation.Run(t, roomyHosts, func(c *simulation.Cluster) {
				ctx, parent := c.T.Context(), c.Create(control.Spec{})
				c.Use(parent)
				req := control.Request{Org: c.Org, Key: store.Idempotency{Scope: "test", Key: "fork"}}
				// From its second batch on, nobody can write a copy.
				mend := c.Intercept("table.Commit", func(_ context.Context, call fake.Call) error {
					if isNew, _ := store.Sandboxes.Find(ctx, c.Store, store.SandboxKey(call.Subject)); call.Subject > parent && isNew == nil && listed(c) > 40 {
						return errors.New("cut")
					}
					return nil
				})
				if _, err := c.Control.Fork(ctx, req, parent, hundredCopies); err == nil || listed(c) != 41 {
					c.T.Fatalf("the fork ended with %v, and there are %d sandboxes", err, listed(c))
				}
				// The copies that are left outlive their parent, and a recount does not overlook them.
				c.Do(parent, sandbox.Delete)
				time.Sleep(2 * c.Settings.CollectGrace)
				wantHeld(c, 100, 100)
				if mend(); finisher == "the reconciler" {
					c.Eventually("the last copy", func() bool { return listed(c) == 100 })
				}
				fork := simulation.Must(c.Control.Fork(ctx, req, parent, hundredCopies))(c.T)
				if again := simulation.Must(c.Control.Fork(ctx, req, parent, hundredCopies))(c.T); listed(c) != 100 || !reflect.DeepEqual(again, fork) {
					c.T.Fatalf("there are %d sandboxes, and two retries were answered %v and %v", listed(c), fork, again)
				}
				for _, child := range fork.Children {
					c.Use(c.Succeed(child, nil).Sandbox)
				}
				wantHeld(c, 100, 100)
			})
		})
	}
}
