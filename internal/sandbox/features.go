package sandbox

import "slices"

// Feature names a behaviour that hosts of earlier releases lack. Hosts update
// one by one, so an operation that depends on one must not reach such a host.
type Feature string

// FeatureStartKeepsMemory is a start that continues a suspended sandbox. A host
// without it would boot the disk and throw the memory away.
const FeatureStartKeepsMemory Feature = "start-keeps-memory"

// FeatureGrowsDisk is a boot from a disk that is smaller than the sandbox's shape. A host
// without it would leave the disk as small as it was.
const FeatureGrowsDisk Feature = "grows-disk"

// FeatureStartup is a VM of an image that has a Startup. A host without it would not
// boot systemd, and would run the start command at the wrong time.
const FeatureStartup Feature = "startup"

// FeatureLargeMemory is a VM with more than smallMemoryMiB. A host without it would give the
// guest no more time to boot, flush or be saved than a small one gets, and would cut those short.
const FeatureLargeMemory Feature = "large-memory"

// FeatureDiskSaves is the saving of running sandboxes' disks. A host without it would ignore the owner's
// choices on that, and would take a restore of a failed sandbox for a boot of its newest disk.
const FeatureDiskSaves Feature = "disk-saves"

// smallMemoryMiB is the most that the first release gave a VM.
const smallMemoryMiB = 8 << 10

// Features are those of this release.
var Features = []Feature{FeatureStartKeepsMemory, FeatureGrowsDisk, FeatureStartup, FeatureLargeMemory, FeatureDiskSaves, FeatureConversions, FeatureStagedBuilds}

// featuresFor says what a host needs to do op once the rest of the line has run.
func (s *Sandbox) featuresFor(op Operation) (needed []Feature) {
	if op.Patch != nil && (op.Patch.DiskSaveInterval != nil || op.Patch.Restart != nil) {
		return []Feature{FeatureDiskSaves}
	}
	if !op.mayStartVM() {
		return nil
	}
	then := s.AfterLine()
	if op.Action == Start && !op.DiscardMemory && then.State != Stopped && then.State != Failed {
		needed = append(needed, FeatureStartKeepsMemory)
	}
	work, _ := then.Plan(op)
	if (work == WorkBoot || work == WorkRestore) && then.Shape.MemoryMiB > smallMemoryMiB {
		needed = append(needed, FeatureLargeMemory)
	}
	if work == WorkBoot && then.Saved != nil && then.Saved.DiskMiB() < then.Shape.DiskMiB {
		needed = append(needed, FeatureGrowsDisk)
	}
	if then.StartsFrom(op) != then.Saved || then.DiskSaves.Interval != 0 || then.DiskSaves.Restart {
		needed = append(needed, FeatureDiskSaves)
	}
	if s.Image.Startup != (Startup{}) {
		needed = append(needed, FeatureStartup)
	}
	return needed
}

// Lacks returns a feature that the head of the line needs and that offered does
// not have, or "". The names may be a later release's.
func (s *Sandbox) Lacks(offered []Feature) Feature {
	for _, needed := range s.needs() {
		if !slices.Contains(offered, needed) {
			return needed
		}
	}
	return ""
}

func (s *Sandbox) needs() []Feature {
	head := s.Head()
	// They are worked out again, because a host of the first release erases Needs, and a
	// create or a rollback learns what it starts from only after it has joined the line.
	atItsTurn := Sandbox{State: s.State, Image: s.Image, Shape: s.Shape, Saved: s.Saved, DiskSaves: s.DiskSaves}
	return slices.Concat(head.Needs, atItsTurn.featuresFor(*head))
}
