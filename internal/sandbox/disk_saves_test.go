package sandbox_test

import (
	"slices"
	"testing"
	"time"

	"sandbar/internal/sandbox"
)

// wokenAndSaved returns a sandbox that was woken from "memory", and whose disk was then saved twice.
func wokenAndSaved() *sandbox.Sandbox {
	s := &sandbox.Sandbox{State: sandbox.Running, Host: "host", Parent: "memory", Saved: &sandbox.Saved{Manifest: "memory", Memory: &sandbox.Compat{}}}
	s.NoteDiskSave(&sandbox.Saved{Manifest: "older"})
	s.NoteDiskSave(&sandbox.Saved{Manifest: "newest"})
	return s
}

func TestOnlyTheNewestDiskAndTheLastMemoryAreKept(t *testing.T) {
	s := wokenAndSaved()
	if s.NoteDiskSave(&sandbox.Saved{Manifest: "newest"}) {
		t.Error("a repeat counts as a change")
	}
	s.Crash(sandbox.Errorf(sandbox.CodeRuntimeFailure, "its disk is lost"), sandbox.Remains{}, time.Now())
	if pins := s.Pins(); !slices.Contains(pins, "newest") || !slices.Contains(pins, "memory") || slices.Contains(pins, "older") {
		t.Errorf("it pins %q", pins)
	}
	if s.NoteDiskSave(&sandbox.Saved{Manifest: "late"}) {
		t.Error("a sandbox with no VM took a save")
	}
}

func TestMemoryThatAnEarlierReleaseGaveUpIsNotKept(t *testing.T) {
	s := wokenAndSaved()
	s.Parent = "newest" // it booted the disk, and kept the field that it does not know
	if s.NoteDiskSave(&sandbox.Saved{Manifest: "next"}); s.RestorePoint().Manifest != "next" {
		t.Errorf("a restore would return to %+v", s.RestorePoint())
	}
}

func TestStartAndRestoreAfterALostHost(t *testing.T) {
	for action, want := range map[sandbox.Action]string{sandbox.Start: "newest", sandbox.Restore: "memory"} {
		s, now := wokenAndSaved(), time.Now()
		s.LoseHost(now)
		if _, err := s.Enqueue(sandbox.Operation{Action: action}, now); err != nil {
			t.Fatal(err)
		}
		s.Advance(now)
		if ticket, memory := s.Ticket(), want == "memory"; (ticket.Memory != nil) != memory || slices.Contains(ticket.Needs, sandbox.FeatureDiskSaves) != memory {
			t.Errorf("%s asks for a host with %+v", action, ticket)
		}
		s.Place("other", now)
		if s.Succeed(sandbox.Result{}, now); s.Saved.Manifest != want || s.Saved.Earlier != nil {
			t.Errorf("after %s it has %+v", action, s.Saved)
		}
	}
}

func TestRestartOnlyWhatWasToGoOnRunning(t *testing.T) {
	now := time.Now()
	inLine := func(op sandbox.Operation) func(*sandbox.Sandbox) {
		return func(s *sandbox.Sandbox) { _, _ = s.Enqueue(op, now) }
	}
	for name, tt := range map[string]struct {
		change func(*sandbox.Sandbox)
		want   bool
	}{
		"running":         {func(*sandbox.Sandbox) {}, true},
		"never saved":     {func(s *sandbox.Sandbox) { s.Saved = nil }, true},
		"being evicted":   {inLine(sandbox.Operation{Action: sandbox.Suspend, By: sandbox.ByHost}), true},
		"not chosen":      {func(s *sandbox.Sandbox) { s.DiskSaves.Restart = false }, false},
		"being suspended": {inLine(sandbox.Operation{Action: sandbox.Suspend}), false},
		"being stopped":   {inLine(sandbox.Operation{Action: sandbox.Stop}), false},
		"being deleted":   {inLine(sandbox.Operation{Action: sandbox.Delete}), false},
		"out of time":     {func(s *sandbox.Sandbox) { s.Deadline = &sandbox.Deadline{At: now, Action: sandbox.Delete} }, false},
	} {
		s := wokenAndSaved()
		s.DiskSaves.Restart = true
		tt.change(s)
		s.LoseHost(now)
		if got := s.Advance(now) == sandbox.NeedPlacement; got != tt.want {
			t.Errorf("%s: restarted is %t", name, got)
		}
	}
}

func TestRestoreThatAnEarlierReleaseAcceptedKeepsTheNewestDisk(t *testing.T) {
	s, now := wokenAndSaved(), time.Now()
	s.LoseHost(now)
	if _, err := s.Enqueue(sandbox.Operation{Action: sandbox.Restore}, now); err != nil {
		t.Fatal(err)
	}
	s.Head().ToEarlier = false
	s.Advance(now)
	s.Place("other", now)
	if s.Succeed(sandbox.Result{}, now); s.Saved.Manifest != "newest" {
		t.Errorf("it was started from %+v", s.Saved)
	}
}

func TestLostHostLosesWorkWhoeverWroteTheRecord(t *testing.T) {
	s, now := wokenAndSaved(), time.Now()
	s.StartedAt, s.Saved.At = now.Add(-time.Hour), now.Add(-time.Minute)
	s.LoseHost(now)
	if s.DiskLost = false; !s.LostWork() {
		t.Error("a background save counts as all of its work")
	}
}

func TestTurningSavesOffNeedsAHostThatKeepsTheChoice(t *testing.T) {
	s := &sandbox.Sandbox{State: sandbox.Stopped, Saved: &sandbox.Saved{}, DiskSaves: sandbox.DiskSaves{Interval: sandbox.NoDiskSaves}}
	if _, err := s.Enqueue(sandbox.Operation{Action: sandbox.Start}, time.Now()); err != nil || s.Lacks(nil) != sandbox.FeatureDiskSaves {
		t.Errorf("it needs %q (%v)", s.Lacks(nil), err)
	}
}
