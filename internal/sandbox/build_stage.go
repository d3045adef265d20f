package sandbox

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// BuildStage is a base and the steps on top of it. Only a recipe's last becomes the
// release. The others are built if it starts from them or takes files from them.
type BuildStage struct {
	// Name is in lower case. A stage that has none is called "stage-N", and the last is called "".
	Name string `json:"name,omitempty"`
	// From names an earlier stage, or else a template, or else an image.
	From  string `json:"from"`
	Steps []Step `json:"steps,omitempty"`
	// Fault says why the stage cannot be built. A recipe may hold such a stage if it
	// does not use it, but a base's ONBUILD instructions may then turn out to.
	Fault string `json:"fault,omitempty"`
}

// Check refuses a stage that cannot be built, as far as that shows without running it.
func (s BuildStage) Check() error {
	if s.Fault != "" {
		return Errorf(CodeInvalid, "%s", s.Fault)
	}
	if len(s.Steps) > MaxSteps {
		return Invalid("recipe.steps", "has %d steps; the limit is %d", len(s.Steps), MaxSteps)
	}
	for i, step := range s.Steps {
		if err := step.check("step " + s.StepName(i)); err != nil {
			return err
		}
	}
	return nil
}

// Mount is one --mount of a RUN step.
type Mount struct {
	// Spec is the flag's value, whose variables only the build can replace.
	Spec string `json:"spec"`
	// From is the stage, template or image that Spec names, if any.
	From string `json:"from,omitempty"`
}

// DockerfileScope is what a Dockerfile's instructions can refer to. A build
// needs it for the ONBUILD instructions that it finds in a base.
type DockerfileScope struct {
	// Args are the caller's build arguments, and Globals the ARGs before the first FROM.
	Args    map[string]string `json:"args,omitempty"`
	Globals map[string]string `json:"globals,omitempty"`
	// Context is the hash of the upload, if there is one.
	Context string `json:"context,omitempty"`
	// StageNames has the name of every stage, also of those after the target.
	StageNames []string `json:"stage_names,omitempty"`
}

// Label is what logs and failures call a step or a phase of the stage.
func (s BuildStage) Label(name string) string {
	if s.Name == "" {
		return name
	}
	return s.Name + "/" + name
}

// StepName is the Label of the step at index i.
func (s BuildStage) StepName(i int) string {
	return s.Label(cmp.Or(s.Steps[i].Name, strconv.Itoa(i+1)))
}

// Origins lists the stages, templates and images that the step takes files from.
func (s Step) Origins() []string {
	names := []string{s.From}
	for _, mount := range s.Mounts {
		names = append(names, mount.From)
	}
	return distinct(names)
}

// Stage returns one of Stages, or for len(Stages) the last.
func (r *Recipe) Stage(index int) BuildStage {
	if index < len(r.Stages) {
		return r.Stages[index]
	}
	return BuildStage{From: cmp.Or(r.FromTemplate, r.FromImage), Steps: r.Steps}
}

// FindStage returns the index of the stage that has a name or a number, among those before another.
func (r *Recipe) FindStage(name string, before int) (index int, found bool) {
	if number, err := strconv.Atoi(name); err == nil {
		return number, number >= 0 && number < before
	}
	for index, stage := range slices.Backward(r.Stages[:before]) {
		if strings.EqualFold(stage.Name, name) {
			return index, true
		}
	}
	return 0, false
}

// Uses says of each stage, the last included, whether the release needs it. It
// also lists the templates and images that those stages name.
func (r *Recipe) Uses() (stages []bool, origins []string) {
	stages = append(make([]bool, len(r.Stages)), true)
	for index := len(r.Stages); index >= 0; index-- {
		if !stages[index] {
			continue
		}
		stage := r.Stage(index)
		names := []string{stage.From}
		for _, step := range stage.Steps {
			names = append(names, step.Origins()...)
		}
		for _, name := range names {
			if earlier, found := r.FindStage(name, index); found {
				stages[earlier] = true
			} else {
				origins = append(origins, name)
			}
		}
	}
	return stages, distinct(origins)
}

// UsedStages lists the stages that the release needs.
func (r *Recipe) UsedStages() (stages []BuildStage) {
	used, _ := r.Uses()
	for index := range used {
		if used[index] {
			stages = append(stages, r.Stage(index))
		}
	}
	return stages
}

// Origins lists the templates and images that the release needs.
func (r *Recipe) Origins() []string {
	_, origins := r.Uses()
	return origins
}

// Root is the template or image whose layers the release has.
func (r *Recipe) Root() string {
	for index := len(r.Stages); ; {
		from := r.Stage(index).From
		earlier, found := r.FindStage(from, index)
		if !found {
			return from
		}
		index = earlier
	}
}

// distinct sorts names, and leaves out repeats and "".
func distinct(names []string) []string {
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" })
}
