package catalog

import (
	"context"
	"errors"
	"time"

	"sandbar/internal/control/placement"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

// checkBuildFits refuses a build that no wait would make room for. The shape's
// zero fields are not known yet, and pass.
func (s *Service) checkBuildFits(ctx context.Context, org string, shape sandbox.Shape) error {
	limits, err := s.orgs.Limits(ctx, org)
	if err != nil {
		return err
	}
	if refusal := limits.RefuseBuild(shape); refusal != nil {
		return refusal
	}
	return s.checkFleetFits(ctx, shape)
}

func (s *Service) checkFleetFits(ctx context.Context, shape sandbox.Shape) error {
	// A refusal must not rest on a cached list.
	for _, age := range []time.Duration{placement.AcceptFleetAge, 0} {
		if hosts, err := s.placer.Fleet.Hosts(ctx, age); err != nil || !sandbox.TooLargeForAll(hosts, shape, time.Now()) {
			return err
		}
	}
	shape = shape.Or(s.settings.DefaultShape())
	return sandbox.Errorf(sandbox.CodeFailedPrecondition, "no host is large enough for a build of %s", shape.Describe())
}

// giveTurns starts an organization's builds, oldest first, until one must wait
// for its quotas or its share of the fleet.
func (s *Service) giveTurns(ctx context.Context, org string) error {
	for {
		var moved *sandbox.Build
		var goOn bool
		err := s.store.Update(ctx, func(tx *store.Tx) (err error) {
			moved, goOn, err = s.giveTurn(ctx, tx, org)
			return err
		})
		if sandbox.CodeOf(err) == sandbox.CodeQuotaExceeded {
			return nil
		}
		if err != nil || !goOn {
			return err
		}
		if moved != nil {
			s.ringBuild(ctx, moved)
		}
	}
}

// giveTurn returns the build that it gave a turn, if any, and says whether the
// next build may now get one. The commit is what checks the quotas.
func (s *Service) giveTurn(ctx context.Context, tx *store.Tx, org string) (_ *sandbox.Build, goOn bool, _ error) {
	ledger, err := tx.BuildLedger(ctx, org)
	if err != nil || ledger.Next() == "" {
		return nil, false, err
	}
	build, err := store.MendBuild(ctx, tx, org, ledger.Next())
	if err != nil || build == nil || !build.AwaitsTurn() {
		return nil, true, err
	}
	limits, err := s.orgs.Limits(ctx, org)
	if err != nil {
		return nil, false, err
	}
	if refusal := limits.RefuseBuild(build.Shape); refusal != nil { // the quota was lowered meanwhile
		build.Abort(refusal, tx.Now)
		store.Builds.Put(tx, build)
		return nil, true, nil
	}
	hosts, err := s.placer.Fleet.Hosts(ctx, placement.DispatchFleetAge)
	if err != nil || !ledger.HasShareFor(build.Shape, hosts, tx.Now) {
		return nil, false, err
	}
	tx.EnforceQuotas()
	return build, true, s.takeTurn(ctx, tx, build)
}

func (s *Service) takeTurn(ctx context.Context, tx *store.Tx, build *sandbox.Build) error {
	build.TakeTurn(s.settings.CapacityWait, tx.Now)
	build.ReviewAt = tx.Now.Add(s.settings.RingAgain)
	store.Builds.Put(tx, build)
	return s.placeBuild(ctx, build, nil, tx.Now)
}

// ReviewBuildLedger finds the turns that no doorbell tells of, as when a sandbox
// has released its quota or the fleet has grown.
func (s *Service) ReviewBuildLedger(ctx context.Context, key store.Key) error {
	var ledger *sandbox.BuildLedger
	if err := s.store.Update(ctx, func(tx *store.Tx) (err error) {
		if ledger, err = store.BuildLedgers.Find(ctx, tx, key); ledger != nil {
			ledger.ReviewedAt = tx.Now
			store.BuildLedgers.Put(tx, ledger)
		}
		return err
	}); err != nil || ledger == nil {
		return err
	}
	return errors.Join(s.orgs.SettleBuilds(ctx, ledger.Org), s.giveTurns(ctx, ledger.Org), s.StartConversions(ctx, ledger.Org))
}
