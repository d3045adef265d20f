package sandbox

import (
	"cmp"
	"fmt"
	"time"
)

// The bounds on the interval of background saves.
const (
	MinDiskSaveInterval = 5 * time.Second
	MaxDiskSaveInterval = 24 * time.Hour
)

// NoDiskSaves is the interval of a sandbox whose disk is not saved in the background.
const NoDiskSaves time.Duration = -1

// DiskSaves are an owner's choices on the saving of a running sandbox's disk, and on the loss of its host.
type DiskSaves struct {
	// Interval is how soon what the sandbox writes is in S3. Zero is the deployment's.
	Interval time.Duration `json:"interval,omitempty"`
	// Restart has the sandbox started from its newest disk when its host is lost.
	Restart bool `json:"restart,omitempty"`
}

// IntervalOr returns the interval that applies, or zero for no saves.
func (d DiskSaves) IntervalOr(deployments time.Duration) time.Duration {
	return max(0, cmp.Or(d.Interval, deployments))
}

// NoteDiskSave makes a background save the sandbox's newest state, and says whether that is a change.
//
// The save takes the place of Saved, as a checkpoint of the disk alone does. So a release that knows
// nothing of such saves still keeps the newest from collection, starts from it, and replaces it.
func (s *Sandbox) NoteDiskSave(disk *Saved) bool {
	if !s.HasVM() || s.Saved != nil && s.Saved.Manifest == disk.Manifest {
		return false
	}
	newest := *disk
	// Such a release may have booted the disk since, which gives the memory up and changes Parent.
	if earlier := s.RestorePoint(); earlier != nil && !earlier.DiskOnly() && earlier.Manifest == s.Parent {
		newest.Earlier = earlier
	}
	s.Saved = &newest
	return true
}

// RestorePoint is what a restore returns to: the last state with memory if one is kept, and else Saved.
func (s *Sandbox) RestorePoint() *Saved {
	if s.Saved != nil && s.Saved.Earlier != nil {
		return s.Saved.Earlier
	}
	return s.Saved
}

// StartsFrom is the state that op gives a VM, if it starts one. It is nil for the template's.
func (s *Sandbox) StartsFrom(op Operation) *Saved {
	if op.ToEarlier && s.State == Failed {
		return s.RestorePoint()
	}
	return s.Saved
}

// wantsRestart says whether the sandbox is to be started again, should its host be lost now.
// It is not, if it was about to stop running anyway.
func (s *Sandbox) wantsRestart(now time.Time) bool {
	heading := s.Heading()
	overdue := s.AtDeadline() != "" && !s.Deadline.At.After(now)
	return s.DiskSaves.Restart && !overdue && (heading == Running || heading == Paused || s.EvictedOnly())
}

// ReasonRestarted is the Notice of a sandbox that was started again as its owner had chosen.
const ReasonRestarted = "restarted_after_host_lost"

func (s *Sandbox) noteRestart(now time.Time) {
	from := "its template, since none of its state had been saved"
	if s.Saved != nil {
		from = "its disk of " + s.Saved.At.UTC().Format(time.RFC3339)
	}
	s.Notice = &Notice{ReasonRestarted, fmt.Sprintf("its host was lost, and it was started again from %s. Its processes, and what it wrote later, are gone", from), now}
}
