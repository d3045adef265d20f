package catalog

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"sandbar/internal/control/placement"
	"sandbar/internal/queue"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

// placeBuild gives a build that has its turn a host with room, if there is one.
func (s *Service) placeBuild(ctx context.Context, build *sandbox.Build, offer *sandbox.Offer, now time.Time) error {
	hosts, err := s.placer.Fleet.Hosts(ctx, placement.DispatchFleetAge)
	ticket := build.Ticket()
	fitting := slices.DeleteFunc(slices.Clone(s.placer.Eligible(ctx, hosts, build.Org, offer)), func(host *sandbox.Host) bool {
		return !ticket.Fits(host, now) || host.ID == build.RefusedBy
	})
	if len(fitting) > 0 {
		// The seed is now, so that a simulation can be repeated.
		build.Host = fitting[rand.New(rand.NewPCG(uint64(now.UnixNano()), 0)).IntN(len(fitting))].ID
	}
	build.RefusedBy = ""
	return err
}

// ringBuild rings a build's host, or for a round if it waits for one.
func (s *Service) ringBuild(ctx context.Context, build *sandbox.Build) {
	if build.Ticket() != nil {
		s.placer.CallRound(ctx)
	}
	if build.Host != "" {
		s.placer.RingHost(ctx, build.Host, queue.Doorbell{Build: build.ID})
	}
}

// announceBuild rings for a build, and hands out the turns that it may have
// asked for or freed. It only logs a failure, since the reconciler does both again.
func (s *Service) announceBuild(ctx context.Context, build *sandbox.Build) {
	s.ringBuild(ctx, build)
	switch {
	case build.Converts() && build.Ended():
		s.placer.RingDispatcher(ctx, queue.Doorbell{Build: build.ID}, 0)
	case build.AwaitsTurn() || build.Ended():
		if err := s.giveTurns(ctx, build.Org); err != nil {
			slog.WarnContext(ctx, "cannot start the next build", "build_id", build.ID, "error", err)
		}
	}
}

// DispatchBuild answers a round's offer or, if that is nil, the doorbell of a
// host that has handed the build back or ended it.
func (s *Service) DispatchBuild(ctx context.Context, id string, offer *sandbox.Offer) error {
	build, err := s.moveBuildOn(ctx, store.BuildKey(id), offer, func(build *sandbox.Build, _ time.Time) bool { return build.Host == "" })
	switch {
	case err != nil || build == nil:
		return err
	case build.Ended() && build.Converts():
		return errors.Join(s.endConversion(ctx, build), s.StartConversions(ctx, build.Org))
	case build.Ended():
		return errors.Join(s.giveTurns(ctx, build.Org), s.StartConversions(ctx, build.Org))
	case build.State == sandbox.BuildQueued && (offer == nil || build.Ticket() == nil):
		s.announceBuild(ctx, build)
	}
	return nil
}

// ReviewBuild is the reconciler's look at a build that is due.
func (s *Service) ReviewBuild(ctx context.Context, key store.Key) error {
	due := false
	build, err := s.moveBuildOn(ctx, key, nil, func(build *sandbox.Build, now time.Time) bool {
		if due = !build.ReviewAt.After(now); due {
			build.ReviewAt = now.Add(s.settings.RingAgain)
		}
		return due
	})
	if err == nil && build != nil && due {
		s.announceBuild(ctx, build)
	}
	return err
}

// moveBuildOn ends an unfinished build that cannot go on, and places one that has
// its turn and no host, if wanted agrees. It returns nil if the build is gone.
func (s *Service) moveBuildOn(ctx context.Context, key store.Key, offer *sandbox.Offer, wanted func(*sandbox.Build, time.Time) bool) (build *sandbox.Build, err error) {
	err = s.store.Update(ctx, func(tx *store.Tx) (err error) {
		if build, err = store.Builds.Find(ctx, tx, key); err != nil || build == nil {
			return err
		}
		before := *build
		if _, err := store.MendBuild(ctx, tx, build.Org, build.ID); err != nil || build.Ended() || !wanted(build, tx.Now) {
			return err
		}
		if err := s.judgeBuild(ctx, tx, build, offer); err != nil {
			return err
		}
		if build.Host != before.Host || build.RefusedBy != before.RefusedBy || !build.ReviewAt.Equal(before.ReviewAt) {
			store.Builds.Put(tx, build)
		}
		return nil
	})
	return build, err
}

func (s *Service) judgeBuild(ctx context.Context, tx *store.Tx, build *sandbox.Build, offer *sandbox.Offer) error {
	lost := false
	if build.Host != "" {
		host, err := store.Hosts.Find(ctx, tx, store.HostKey(build.Host))
		if err != nil {
			return err
		}
		lost = host == nil || host.Lost
	}
	late := build.Deadline.Before(tx.Now)
	switch {
	case build.State == sandbox.BuildRunning && lost:
		build.Abort(sandbox.Errorf(sandbox.CodeHostLost, "the build's host was lost; build again"), tx.Now)
	case build.State == sandbox.BuildRunning && late:
		build.Abort(sandbox.Errorf(sandbox.CodeOperationFailed, "the build did not finish within its time limit"), tx.Now)
	case build.State == sandbox.BuildWaiting && late:
		build.Abort(sandbox.Errorf(sandbox.CodeOperationFailed, "the build got no recipe within %s", recipeWait), tx.Now)
	case build.AwaitsTurn() && late:
		build.Abort(sandbox.Errorf(sandbox.CodeQuotaExceeded,
			"the build's turn did not come in time: the organization's quotas, or its builds' share of the fleet, stayed in use"), tx.Now)
	case late:
		build.Abort(sandbox.Errorf(sandbox.CodeCapacityUnavailable, "no host had room for %s within %s",
			build.Shape.Describe(), s.settings.CapacityWait), tx.Now)
	case build.State == sandbox.BuildQueued && (lost || build.Host == ""):
		if build.Host = ""; build.HasTurn {
			return s.placeBuild(ctx, build, offer, tx.Now)
		}
	}
	return nil
}
