package scaling

import "time"

const (
	// freeStarts is how many tries in a row may fail before the next must wait.
	freeStarts = 3
	// The wait begins at firstStartPause, and doubles up to maxDoublings times.
	firstStartPause = time.Hour
	maxDoublings    = 3
)

// judgeStarts answers the launch hook, so that a refresh ends no host for one
// that does not work, and counts the tries that fail. wasSilent is the last pass's.
func (d *decision) judgeStarts(wasSilent map[string]time.Time) {
	for _, i := range d.where(func(i *Instance) bool { return i.Phase == Active }) {
		open, reason := i.Host != nil && i.Host.Open(d.Now), d.givenUp(i)
		switch {
		case i.AtLaunchHook && open:
			d.plan.Admit = append(d.plan.Admit, i.ID)
		case i.AtLaunchHook && reason != "":
			d.plan.Abandon = append(d.plan.Abandon, i.ID)
		}
		switch {
		case open && (i.AtLaunchHook || !wasSilent[i.ID].IsZero()):
			d.memory.FailedStarts = 0
		// Instances that were starting together are one try.
		case reason == NeverRegistered && d.memory.Silent[i.ID].After(d.memory.FailedAt):
			d.memory.FailedStarts, d.memory.FailedAt = d.memory.FailedStarts+1, d.Now
		}
	}
}

// nextStart is when the fleet may grow above its floor again. Each try is billed.
func (d *decision) nextStart() time.Time {
	if d.memory.FailedStarts < freeStarts {
		return time.Time{}
	}
	return d.memory.FailedAt.Add(firstStartPause << min(d.memory.FailedStarts-freeStarts, maxDoublings))
}
