package scaling

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"sandbar/internal/backend"
	"sandbar/internal/control"
	"sandbar/internal/queue"
	"sandbar/internal/sandbox"
	"sandbar/internal/settings"
	"sandbar/internal/store"
)

// publishTime is how long an unfinished built-in template keeps a host. It may never be finished.
const publishTime = 3 * time.Hour

// Scaler carries out what Decide plans. Passes may overlap.
type Scaler struct {
	Control *control.Service
	// Now is the clock by which waits and leases are judged.
	Now func() time.Time

	policy settings.Scaling
	group  group
	queues *queue.Client
}

// New returns a Scaler. It makes no call to AWS.
func New(set settings.Scaler, cloud aws.Config) *Scaler {
	return &Scaler{
		Control: control.New(set.Service, backend.AWS(set.Service, cloud)), Now: time.Now, policy: set.Scaling,
		group: group{autoscaling.NewFromConfig(cloud), set.Group, set.Hook, set.LaunchHook}, queues: queue.New(cloud),
	}
}

// Pass looks at the fleet once, and acts. hooked, if not empty, is an instance
// that an event says has reached the hook, which the group may not show yet.
func (s *Scaler) Pass(ctx context.Context, hooked string) error {
	fleet, err := s.group.describe(ctx)
	if err != nil {
		return err
	}
	if fleet == nil {
		slog.WarnContext(ctx, "there is no group to scale", "group", s.group.name)
		return nil
	}
	for _, i := range fleet.Instances {
		if i.ID == hooked && i.Phase != Aside {
			i.Phase = Hooked
		}
	}
	hosts, err := s.observe(ctx, fleet)
	if err != nil {
		return err
	}
	// Queues matter less than hosts, so a failure here does not end the pass.
	orphans, listErr := s.orphanQueues(ctx, fleet, hosts)

	// Of two passes at once, the later decides again with the earlier's memory.
	var plan Plan
	var memory store.ScalerMemory
	if err := s.Control.Store.Update(ctx, func(tx *store.Tx) error {
		before, err := store.ScalerMemories.Find(ctx, tx, store.ScalerMemoryKey)
		if err != nil {
			return err
		}
		if before == nil {
			before = &store.ScalerMemory{}
		}
		plan, memory = Decide(s.policy, fleet, *before)
		memory.Orphans = since(before.Orphans, orphans, fleet.Now)
		store.ScalerMemories.Put(tx, &memory)
		return nil
	}); err != nil {
		return err
	}
	s.Control.Metrics.Emit(plan.metrics())
	return errors.Join(listErr, s.carryOut(ctx, fleet, plan), s.removeOrphans(ctx, memory.Orphans, fleet.Now), s.declareGone(ctx, fleet, hosts))
}

// declareGone tells the control plane of the lost hosts whose instances have left the group.
func (s *Scaler) declareGone(ctx context.Context, fleet *Fleet, hosts []*sandbox.Host) (err error) {
	for _, host := range hosts {
		if host.Lost && !host.Gone && fleet.lacks(host) {
			err = errors.Join(err, s.Control.DeclareGone(ctx, host.ID))
		}
	}
	return err
}

// observe adds what the table says to the group's description, and returns every host on record.
func (s *Scaler) observe(ctx context.Context, fleet *Fleet) (hosts []*sandbox.Host, err error) {
	fleet.Now = s.Now().UTC()
	if hosts, err = s.Control.Hosts(ctx); err != nil {
		return nil, err
	}
	for _, i := range fleet.Instances {
		// An instance whose state directory was wiped has had several.
		for _, host := range hosts {
			if host.InstanceID == i.ID && (i.Host == nil || host.LeaseUntil.After(i.Host.LeaseUntil)) {
				i.Host = host
			}
		}
	}
	if fleet.Waiting, fleet.TurnedAway, err = s.Control.Shortages(ctx); err != nil {
		return nil, err
	}
	if fleet.Pools, err = s.Control.Catalog.WarmPools(ctx); err != nil {
		return nil, err
	}
	builtins, err := s.Control.Catalog.ShippedTemplates(ctx)
	if err != nil {
		return nil, err
	}
	fleet.Unpublished = len(builtins) == 0 || slices.ContainsFunc(builtins, func(t *sandbox.Template) bool {
		return t.Unfinished() && fleet.Now.Sub(t.UpdatedAt) < publishTime
	})
	for _, i := range fleet.ToInspect(s.policy.SparePercent) {
		if i.Guests, err = s.guestsOf(ctx, i.Host.ID); err != nil {
			return nil, err
		}
		i.GuestsKnown = true
	}
	return hosts, nil
}

// guestsOf goes by the sandboxes' own records, which are ahead of the host's count.
func (s *Scaler) guestsOf(ctx context.Context, host string) (shapes []sandbox.Shape, _ error) {
	table := s.Control.Store
	linked, err := table.Links(ctx, store.SandboxesOn(host))
	if err != nil {
		return nil, err
	}
	records, err := store.Sandboxes.FindAll(ctx, table, linked, store.SandboxKey)
	for _, record := range records {
		if record.Placed() && record.Host == host {
			shapes = append(shapes, record.Shape)
		}
	}
	return shapes, err
}

// carryOut goes on past a step that fails: the next pass plans it again.
func (s *Scaler) carryOut(ctx context.Context, fleet *Fleet, plan Plan) (failures error) {
	did := func(err error, what string, attributes ...any) {
		if failures = errors.Join(failures, err); err == nil {
			slog.InfoContext(ctx, what, attributes...)
		}
	}
	if plan.Desired != fleet.Desired {
		did(s.group.setDesired(ctx, plan.Desired), "group resized", "from", fleet.Desired, "to", plan.Desired, "wanted", plan.Wanted)
	}
	for _, instance := range plan.Admit {
		did(s.group.admit(ctx, instance), "instance put in service", "instance_id", instance)
	}
	for _, drain := range plan.Drain {
		_, err := s.Control.Drain(ctx, drain.Host, drain.Mode)
		did(err, "draining a leaving host", "host", drain.Host, "mode", drain.Mode)
	}
	for _, instance := range plan.Heartbeat {
		did(s.group.heartbeat(ctx, instance), "hook prolonged", "instance_id", instance)
	}
	for _, instance := range plan.Complete {
		did(s.group.complete(ctx, instance), "hook completed", "instance_id", instance)
	}
	for _, t := range plan.Terminate {
		did(s.group.terminate(ctx, t), "terminating an instance", "instance_id", t.Instance, "reason", t.Reason)
	}
	// After the terminations, which say whether another is to take its place.
	for _, instance := range plan.Abandon {
		did(s.group.abandon(ctx, instance), "launch abandoned", "instance_id", instance)
	}
	if !plan.PausedUntil.IsZero() {
		slog.WarnContext(ctx, "new hosts do not come up, so none is started above the floor", "until", plan.PausedUntil)
	}
	return failures
}
