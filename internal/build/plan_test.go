package build

import (
	"maps"
	"slices"
	"testing"

	"sandbar/internal/build/dockerfile"
	"sandbar/internal/sandbox"
)

func TestGroupLayers(t *testing.T) {
	for count := range 129 {
		layers := make([]int, count)
		groups := groupLayers(layers)
		if len(groups) > maxImageLayers || len(slices.Concat(groups...)) != count || count > 0 && len(groups[len(groups)-1]) != 1 {
			t.Errorf("%d layers became %v", count, groups)
		}
	}
}

func planOf(t *testing.T, steps ...sandbox.Step) (sandbox.Image, error) {
	t.Helper()
	j := &job{Build: &sandbox.Build{Recipe: &sandbox.Recipe{Steps: steps}}, log: &buildLog{}}
	_, err := j.plan(t.Context(), nil)
	return j.release.Image, err
}

func TestVariables(t *testing.T) {
	recipe, err := dockerfile.Parse(`FROM scratch
ENV A=old
ENV A=new B=$A C='$A' D="${NONE:-x y}" PATH=/opt:$PATH
ARG A=arg DIR=one
WORKDIR /$DIR
WORKDIR ../$A
ENV DIR=last
WORKDIR $DIR`, nil, "")
	if err != nil {
		t.Fatal(err)
	}
	image, err := planOf(t, append(recipe.Steps,
		sandbox.Step{Kind: sandbox.StepEnv, Expand: sandbox.ExpandVars, Vars: []sandbox.Var{{Name: "E", Value: `it's "$A" \n`}}})...)
	want := map[string]string{"A": "new", "B": "old", "C": "$A", "DIR": "last", "D": "x y", "PATH": "/opt:" + defaultPath, "E": `it's "arg" \n`}
	if err != nil || !maps.Equal(image.Env, want) || image.Workdir != "/arg/last" {
		t.Errorf("got %+v, %v", image, err)
	}

	double := sandbox.Step{Kind: sandbox.StepEnv, Expand: sandbox.ExpandVars, Vars: []sandbox.Var{{Name: "A", Value: "x$A$A"}}}
	if _, err := planOf(t, slices.Repeat([]sandbox.Step{double}, 60)...); sandbox.CodeOf(err) != sandbox.CodeInvalid {
		t.Errorf("a variable that doubles 60 times gives %v", err)
	}
}
