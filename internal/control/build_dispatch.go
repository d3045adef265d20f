package control

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"sandbar/internal/queue"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

// placeBuild gives a queued build a host with room, if there is one.
func (s *Service) placeBuild(ctx context.Context, build *sandbox.Build, now time.Time) error {
	hosts, err := s.fleet.Hosts(ctx, dispatchFleetAge)
	fitting := slices.DeleteFunc(slices.Clone(hosts), func(host *sandbox.Host) bool {
		return !host.Open(now) || !host.Reserved.Plus(build.Shape).Within(host.Capacity) || host.ID == build.RefusedBy
	})
	if len(fitting) > 0 {
		build.Host = fitting[rand.N(len(fitting))].ID
	}
	build.RefusedBy = ""
	return err
}

// ringBuild tells whoever must act. A build that waits for room is looked at after delay.
func (s *Service) ringBuild(ctx context.Context, build *sandbox.Build, delay time.Duration) {
	bell := queue.Doorbell{Build: build.ID}
	if build.Host != "" {
		host, err := s.fleet.Host(ctx, build.Host)
		if err != nil {
			slog.WarnContext(ctx, "cannot find the host to ring", "build_id", build.ID, "host", build.Host, "error", err)
			return
		}
		s.ring(ctx, host.QueueURL, bell, 0)
	} else if build.State == sandbox.BuildQueued {
		s.emit(map[string]float64{MetricWaiting: 1}, map[string]any{"build_id": build.ID})
		s.noteShortage(ctx, store.Shortage{Build: build.ID, Shape: build.Shape})
		bell.Round = build.ReviewAt.UnixMilli()
		s.ring(ctx, s.Settings.DispatchQueueURL, bell, delay)
	}
}

// dispatchBuild tries again to place a build, unless the reconciler has since rung anew.
func (s *Service) dispatchBuild(ctx context.Context, bell queue.Doorbell) error {
	return s.moveBuildOn(ctx, store.BuildKey(bell.Build), func(build *sandbox.Build, _ time.Time) bool {
		return build.Host == "" && (bell.Round == 0 || bell.Round == build.ReviewAt.UnixMilli())
	})
}

func (s *Service) reviewBuild(ctx context.Context, key store.Key) error {
	return s.moveBuildOn(ctx, key, func(build *sandbox.Build, now time.Time) bool {
		due := !build.ReviewAt.After(now)
		build.ReviewAt = now.Add(s.Settings.RingAgain)
		return due
	})
}

// moveBuildOn ends an unfinished build that cannot go on, places one that has
// no host, and rings. It does nothing unless wanted agrees.
func (s *Service) moveBuildOn(ctx context.Context, key store.Key, wanted func(*sandbox.Build, time.Time) bool) error {
	var moved *sandbox.Build
	err := s.Store.Update(ctx, func(tx *store.Tx) error {
		moved = nil
		build, err := store.Builds.Find(ctx, tx, key)
		if err != nil || build == nil || build.Ended() {
			return err
		}
		before := *build
		if !wanted(build, tx.Now) {
			return nil
		}
		moved = build
		if err := s.judgeBuild(ctx, tx, build); err != nil {
			return err
		}
		if build.Host != before.Host || build.RefusedBy != before.RefusedBy || !build.ReviewAt.Equal(before.ReviewAt) {
			store.Builds.Put(tx, build)
		}
		return nil
	})
	if err == nil && moved != nil {
		s.ringBuild(ctx, moved, retryDelay)
	}
	return err
}

func (s *Service) judgeBuild(ctx context.Context, tx *store.Tx, build *sandbox.Build) error {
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
	case late:
		build.Abort(sandbox.Errorf(sandbox.CodeCapacityUnavailable, "no host had room for %d vCPU and %d MiB within %s",
			build.Shape.VCPU, build.Shape.MemoryMiB, s.Settings.CapacityWait), tx.Now)
	case build.State == sandbox.BuildQueued && (lost || build.Host == ""):
		build.Host = ""
		return s.placeBuild(ctx, build, tx.Now)
	}
	return nil
}
