package dockerfile

import (
	"slices"

	"sandbar/internal/sandbox"
)

// Names lists the templates and images that a Dockerfile's build may come to use. That
// includes those of stages that no other needs, since a base's ONBUILD may name any of them.
// triggersOf returns the ONBUILD instructions of a template or an image, if they are known.
func Names(recipe *sandbox.Recipe, triggersOf func(base string) []string) (names []string) {
	for index := range len(recipe.Stages) + 1 {
		stage := recipe.Stage(index)
		var triggers []string
		if base, isStage := recipe.FindStage(stage.From, index); isStage {
			triggers = ownTriggers(recipe.Stage(base))
		} else {
			triggers = triggersOf(stage.From)
		}
		// The build reports a fault in them, if it comes to this stage.
		triggered, _ := Triggers(triggers, *recipe.Dockerfile, index)
		named := []string{stage.From}
		for _, step := range slices.Concat(triggered, stage.Steps) {
			named = append(named, step.Origins()...)
		}
		for _, name := range named {
			if _, isStage := recipe.FindStage(name, index); !isStage {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func ownTriggers(stage sandbox.BuildStage) (triggers []string) {
	for _, step := range stage.Steps {
		if step.Kind == sandbox.StepOnBuild {
			triggers = append(triggers, step.Argv...)
		}
	}
	return triggers
}
