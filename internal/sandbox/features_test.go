package sandbox

import (
	"slices"
	"testing"
)

func TestImageWithAStartupNeedsAHostThatKnowsIt(t *testing.T) {
	for action, state := range map[Action]State{Create: Creating, Wake: Suspended, Start: Stopped} {
		s := &Sandbox{State: state, Line: []Operation{{Action: action}}}
		plain := s.Lacks(nil)
		s.Image.Systemd = SystemdOn
		if plain != "" || s.Lacks(nil) != FeatureStartup || s.Lacks(Features) != "" {
			t.Errorf("a %s lacks %q of a plain image, and %q with systemd", action, plain, s.Lacks(nil))
		}
	}
}

func TestLargeGuestNeedsAHostThatGivesItTime(t *testing.T) {
	for memory, want := range map[int]Feature{8192: "", 8193: FeatureLargeMemory} {
		shape := Shape{MemoryMiB: memory}
		for action, state := range map[Action]State{Create: Creating, Wake: Suspended, Start: Stopped} {
			s := &Sandbox{State: state, Shape: shape, Line: []Operation{{Action: action}}}
			if got := s.Lacks(nil); got != want || s.Lacks(Features) != "" {
				t.Errorf("a %s with %d MiB lacks %q; want %q", action, memory, got, want)
			}
		}
		build := &Build{Shape: shape, Recipe: &Recipe{}, Base: &Release{}}
		if got := build.Needs(); slices.Contains(got, FeatureLargeMemory) != (want != "") {
			t.Errorf("a build with %d MiB needs %q", memory, got)
		}
		paused := &Sandbox{State: Paused, Shape: shape, Line: []Operation{{Action: Resume}}}
		if got := paused.Lacks(nil); got != "" {
			t.Errorf("a guest that is on its host already lacks %q", got)
		}
	}
}
