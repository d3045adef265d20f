package simulation_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"sandbar/internal/control"
	"sandbar/internal/control/catalog"
	"sandbar/internal/host"
	"sandbar/internal/sandbox"
	"sandbar/internal/simulation"
	"sandbar/internal/store"
)

// slowConversion outlasts the wait for room, and the time of an operation.
const slowConversion = 10 * time.Minute

func converting(t *testing.T, takes time.Duration, test func(*simulation.Cluster)) {
	simulation.Run(t, simulation.Options{Hosts: 2, Configure: func(_ int, cfg *host.Config) {
		cfg.Builder, cfg.Settings.VCPU, cfg.Settings.MemoryMiB = simulation.Converter{Takes: takes}, 100, 100*512
	}}, test)
}

func fromImage(reference string) control.Spec {
	return control.Spec{Image: &catalog.ImageSpec{Reference: reference}}
}

func begin(c *simulation.Cluster, spec control.Spec) control.Accepted {
	c.T.Helper()
	return simulation.Must(c.Control.Create(c.T.Context(), c.Request(), spec))(c.T)
}

func wantBuilds(c *simulation.Cluster, count int) []*sandbox.Build {
	c.T.Helper()
	builds := simulation.Must(c.Control.Catalog.Builds(c.T.Context(), c.Org, "", store.Window{}))(c.T)
	if len(builds) != count {
		c.T.Fatalf("there are %d builds; want %d", len(builds), count)
	}
	return builds
}

func wantFailure(c *simulation.Cluster, accepted control.Accepted, words string) {
	c.T.Helper()
	if op := c.Await(accepted, nil); op.Error == nil || op.Error.Code != sandbox.CodeOperationFailed || !strings.Contains(op.Error.Message, words) {
		c.T.Errorf("the %s is %s with %v; want a failure with %q", op.Action, op.State, op.Error, words)
	}
}

func TestCreatesOfOneImageShareAConversion(t *testing.T) {
	converting(t, slowConversion, func(c *simulation.Cluster) {
		spellings := []string{"python:3.12", "library/python:3.12", "docker.io/python:3.12", "index.docker.io/library/python:3.12"}
		accepted := make([]control.Accepted, 40)
		var callers sync.WaitGroup
		for i := range accepted {
			// Each request is sent twice, to different processes.
			req := control.Request{Org: c.Org, Key: store.Idempotency{Scope: "test", Key: fmt.Sprint(i / 2)}}
			callers.Go(func() {
				var err error
				if accepted[i], err = c.NewLambda(fmt.Sprint("api", i)).Create(c.T.Context(), req, fromImage(spellings[i/2%4])); err != nil {
					c.T.Error(err)
				}
			})
		}
		callers.Wait()
		time.Sleep(slowConversion / 2)
		wantHeld(c, 20, 20)
		if reserved := c.Hosts[0].Record().Reserved.VCPU + c.Hosts[1].Record().Reserved.VCPU; reserved != 1 {
			c.T.Errorf("%d vCPU are reserved; want only the conversion's", reserved)
		}
		for _, each := range accepted {
			record := c.Record(c.Succeed(each, nil).Sandbox)
			if record.Template != "docker.io/library/python:3.12" || record.Image.Env["IMAGE"] != record.Template {
				c.T.Errorf("the sandbox is of %s, and has %v", record.Template, record.Image.Env)
			}
		}
		if ended := wantBuilds(c, 1)[0].EndedAt; time.Since(ended) > 20*time.Second {
			c.T.Errorf("the creates ended %s after the conversion, so nothing rang for them", time.Since(ended))
		}
		if later := begin(c, fromImage("python:3.12")); !later.Written.Placed() {
			c.T.Error("a create of a converted image was not given a host at once")
		}
		wantBuilds(c, 1)
	})
}

func TestManyImagesQueueUnderAQuotaThatTheirSandboxesFill(t *testing.T) {
	const images = catalog.MaxUnfinishedBuilds + 20
	converting(t, time.Minute, func(c *simulation.Cluster) {
		ctx := c.T.Context()
		simulation.Must(c.Control.Orgs.SetLimits(ctx, c.Org, sandbox.Limits{Quotas: sandbox.Amounts{sandbox.QuotaVCPU: images}}))(c.T)
		var accepted []control.Accepted
		for i := range images {
			accepted = append(accepted, begin(c, fromImage(fmt.Sprint("task:", i))))
		}
		// Conversions leave room in the line of other builds. This one then waits for quota, and holds up none of them.
		simulation.Must(c.Control.Catalog.CreateBuild(ctx, catalog.Request{Org: c.Org},
			catalog.BuildSpec{Template: "app", Recipe: &sandbox.Recipe{FromTemplate: "base"}}))(c.T)
		time.Sleep(10 * time.Second)
		if running := simulation.Must(c.Store.Usage(ctx, c.Org, time.Now()))(c.T).Running[sandbox.QuotaVCPU]; running != 8 {
			c.T.Errorf("%d conversions are metered; want four for each host", running)
		}
		for _, each := range accepted {
			c.Succeed(each, nil)
		}
		wantHeld(c, images, images)
		if templates := simulation.Must(c.Control.Catalog.Templates(ctx, c.Org, "", store.Window{Limit: 10}))(c.T); len(templates) != 1 {
			c.T.Errorf("%d templates are listed; want base alone", len(templates))
		}
	})
}

func TestAFailedConversionFailsItsCreatesAndIsTriedAgain(t *testing.T) {
	converting(t, time.Minute, func(c *simulation.Cluster) {
		withLogin := fromImage("ghcr.io/team/private")
		withLogin.Image.Login = &sandbox.RegistryLogin{Username: "me", Password: "secret"}
		first, second, absent := begin(c, fromImage("ghcr.io/team/private")), begin(c, fromImage("ghcr.io/team/private")), begin(c, fromImage("absent"))
		time.Sleep(30 * time.Second)
		loggedIn := begin(c, withLogin)
		wantFailure(c, first, "ghcr.io/team/private:latest")
		wantFailure(c, second, "the registry wants a login")
		wantFailure(c, absent, "no such image")
		c.Succeed(loggedIn, nil)
		wantBuilds(c, 3)
		wantFailure(c, begin(c, fromImage("absent")), "no such image")
		wantBuilds(c, 4)

		canceled := begin(c, fromImage("alpine"))
		time.Sleep(10 * time.Second)
		simulation.Must(c.Control.Catalog.CancelBuild(c.T.Context(), c.Org, canceled.Written.AwaitedConversion()))(c.T)
		wantFailure(c, canceled, "canceled")
		interrupted := begin(c, fromImage("alpine"))
		time.Sleep(10 * time.Second)
		for _, each := range c.Hosts {
			each.Restart()
		}
		wantFailure(c, interrupted, "restarted")
		c.Create(fromImage("alpine"))
		wantHeld(c, 8, 2)
	})
}

func TestDeletingASandboxThatWaitsForItsImage(t *testing.T) {
	converting(t, slowConversion, func(c *simulation.Cluster) {
		var accepted []control.Accepted
		for i := range 70 {
			accepted = append(accepted, begin(c, fromImage(fmt.Sprint("task:", i))))
		}
		time.Sleep(10 * time.Second)
		for _, each := range accepted {
			if deleted := simulation.Must(c.Ask(each.SandboxID, sandbox.Delete))(c.T); deleted.Ended() == nil || c.Await(each, nil).State != sandbox.OpCanceled {
				c.T.Fatal("the delete did not cancel the create at once")
			}
		}
		wantHeld(c, 0, 0)
		c.Create(fromImage("task:69"))
		// Those that had begun are finished. Of those that awaited their turn, only the one that is wanted again is run.
		succeeded := 0
		for _, build := range wantBuilds(c, 70) {
			if build.State == sandbox.BuildSucceeded {
				succeeded++
			} else if !build.Ended() {
				c.T.Errorf("the conversion of %s is %s", build.Description, build.State)
			}
		}
		if succeeded != 9 {
			c.T.Errorf("%d images were converted; want 9", succeeded)
		}
	})
}

func TestWorkThatWaitsBehindAConversionGetsItsImage(t *testing.T) {
	converting(t, time.Minute, func(c *simulation.Cluster) {
		ctx, id := c.T.Context(), begin(c, fromImage("alpine")).SandboxID
		fork := simulation.Must(c.Control.Fork(ctx, c.Request(), id, control.ForkSpec{Count: 1}))(c.T)
		saved := c.Succeed(c.Control.Checkpoint(ctx, c.Request(), id, "", false)).Snapshot.ID
		for _, other := range []string{c.Succeed(fork.Children[0], nil).Sandbox, c.Create(control.Spec{Snapshot: saved})} {
			if got, want := c.Record(other).Image.Digest, c.Record(id).Image.Digest; got != want || got == "" {
				c.T.Errorf("a copy has the image %q; want %q", got, want)
			}
		}
		c.Succeed(c.Control.Update(ctx, c.Request(), id, control.Changes{Patch: sandbox.Patch{SetIdle: true}}))
	})
}

func TestRefreshingAndDeletingAnImage(t *testing.T) {
	converting(t, time.Second, func(c *simulation.Cluster) {
		ctx, large, refresh := c.T.Context(), fromImage("alpine"), fromImage("alpine")
		large.Shape.MemoryMiB, refresh.Image.Refresh = 2048, true
		first, second := c.Record(c.Create(large)), c.Record(c.Create(fromImage("alpine:latest")))
		if second.Image.Digest != first.Image.Digest || second.Shape != c.Settings.DefaultShape() {
			c.T.Errorf("the second sandbox has %s, and the image %s; the first has %s", second.Shape.Describe(), second.Image.Digest, first.Image.Digest)
		}
		fresh := c.Record(c.Create(refresh)).Image.Digest
		if later := c.Record(c.Create(fromImage("alpine"))).Image.Digest; fresh == first.Image.Digest || later != fresh {
			c.T.Errorf("the images are %s, then %s by a refresh, and then %s", first.Image.Digest, fresh, later)
		}
		releases := store.ReleasesOf(c.Org, wantBuilds(c, 2)[0].Template)
		if kept := simulation.Must(store.Releases.List(ctx, c.Store, releases))(c.T); len(kept) != 1 || kept[0].Image.Digest != fresh {
			c.T.Errorf("%d releases are kept; want the latest alone", len(kept))
		}
		simulation.Must(0, c.Control.Catalog.DeleteImage(ctx, c.Org, "docker.io/library/alpine"))(c.T)
		c.Do(first.ID, sandbox.Suspend, sandbox.Wake)
		c.Create(fromImage("alpine"))
		wantBuilds(c, 3)
	})
}
