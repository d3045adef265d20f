package vm

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"time"

	"sandbar/internal/guest"
	"sandbar/internal/sandbox"
	"sandbar/internal/syncutil"
)

// Serve makes the VM run under the record's policy and settings. It asks nothing
// of a guest that has them already. Its error may wrap ErrHeld or ErrSilent.
func (v *VM) Serve(ctx context.Context, record *sandbox.Sandbox) error {
	if v.Held() {
		return ErrHeld
	}
	if err := v.applyPolicy(ctx, record); err != nil {
		return Failed("apply the network policy", err)
	}
	if err := v.resume(ctx); err != nil {
		return err
	}
	return v.Configure(ctx, record)
}

// Configure reseeds the guest and sets its clock, name and environment.
func (v *VM) Configure(ctx context.Context, record *sandbox.Sandbox) (err error) {
	want := guest.Config{Hostname: "sandbox", Env: map[string]string{}, User: record.Image.User, Workdir: record.Image.StartDir()}
	maps.Copy(want.Env, record.Image.Env)
	if record.ID != "" {
		short := sandbox.ShortID(record.ID)
		want.Hostname, want.Env["SANDBAR_SANDBOX_ID"] = "sbx-"+short[len(short)-12:], record.ID
	}
	maps.Copy(want.Env, record.Env)
	if record.Network.NeedsAuthority() {
		if want.TrustedCA, err = v.manager.Network.AuthorityPEM(ctx, record.Org); err != nil {
			return Failed("fetch the organization's certificate authority", err)
		}
	}
	if reflect.DeepEqual(v.configured, &want) {
		return nil
	}
	if v.reclaimGuest() {
		if err := v.resume(ctx); err != nil {
			return err
		}
	}
	ctx, cancel := v.WhileAlive(ctx, v.manager.AgentTimeout)
	defer cancel()
	call := want
	call.Restored = v.restored
	if err := retryAgent(ctx, func() error { return v.Agent.Configure(ctx, call) }); err != nil {
		return Failed("reach the guest's agent", fmt.Errorf("%w: %w", ErrSilent, err))
	}
	v.configured, v.restored = &want, false
	return nil
}

// retryAgent repeats a call to the agent until it succeeds or ctx ends.
func retryAgent(ctx context.Context, call func() error) error {
	for {
		if err := call(); err == nil || !syncutil.Sleep(ctx, 250*time.Millisecond) {
			return err
		}
	}
}

// Probe asks a VM's agent for a sign of life, in the background.
type Probe struct {
	// Done is closed once there is a verdict.
	Done       <-chan struct{}
	silent     bool
	cancel     context.CancelFunc
	vm         *VM
	configured *guest.Config
}

// StartProbe gives the agent the AgentTimeout to answer. Call Stop when done with the probe.
func (v *VM) StartProbe(ctx context.Context) *Probe {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	probe := &Probe{Done: done, cancel: cancel, vm: v, configured: v.configured}
	go func() {
		defer close(done)
		// A guest that a background save kept paused for much of the time gets another chance.
		for again := true; again; {
			pausedBefore := v.saves.pauses.total()
			probe.silent = !v.answers(ctx)
			again = probe.silent && ctx.Err() == nil && v.saves.pauses.total()-pausedBefore > v.manager.AgentTimeout/4
		}
	}()
	return probe
}

func (v *VM) answers(ctx context.Context) bool {
	ctx, cancel := v.withPatience(ctx, v.manager.AgentTimeout, context.DeadlineExceeded)
	defer cancel()
	return retryAgent(ctx, func() error {
		_, err := v.Agent.Ping(ctx)
		return err
	}) == nil
}

// Silent is the verdict. Call it only after Done.
func (p *Probe) Silent() bool { return p.silent }

// Stop abandons the probe.
func (p *Probe) Stop() { p.cancel() }

// Outdated says that the probe's silence would prove nothing about v. That is so if the
// guest has been paused since, and could not answer, or has taken a new configuration,
// which is an answer.
func (p *Probe) Outdated(v *VM) bool {
	return p.vm != v || p.configured != v.configured || !v.Running()
}
