// Package dockerfile turns a Dockerfile into a recipe. Variables are left for
// the build to replace, since only it learns the base image's.
package dockerfile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"sandbar/internal/sandbox"
)

// MaxBytes bounds a Dockerfile.
const MaxBytes = 256 << 10

const (
	platform = "linux/amd64"
	// maxNameBytes is more than any image's name has.
	maxNameBytes = 1024
)

// platformArgs are those that BuildKit declares before the first line.
var platformArgs = map[string]string{
	"BUILDPLATFORM": platform, "BUILDOS": "linux", "BUILDARCH": "amd64", "BUILDVARIANT": "",
	"TARGETPLATFORM": platform, "TARGETOS": "linux", "TARGETARCH": "amd64", "TARGETVARIANT": "",
}

// Options are what a build says besides its Dockerfile.
type Options struct {
	Args map[string]string
	// Target names the stage that becomes the release; empty is the last.
	Target string
	// Context is the hash of the upload that COPY reads.
	Context string
}

// Parse reads a Dockerfile. Its error names the line.
func Parse(text string, options Options) (sandbox.Recipe, error) {
	if len(text) > MaxBytes {
		return sandbox.Recipe{}, sandbox.Invalid("dockerfile", "has %d bytes; the limit is %d", len(text), MaxBytes)
	}
	// The parser copes with both too, but not within here-documents.
	text = strings.ReplaceAll(strings.TrimPrefix(text, "\uFEFF"), "\r\n", "\n")
	parsed, err := parser.Parse(strings.NewReader(text))
	if located, ok := errors.AsType[*parser.LocationError](err); ok && len(located.Locations) > 0 && len(located.Locations[0]) > 0 {
		err = fmt.Errorf("line %d: %w", max(1, located.Locations[0][0].Start.Line), err)
	}
	if err != nil {
		return sandbox.Recipe{}, sandbox.Invalid("dockerfile", "%.500v", err)
	}
	f := file{lexer: shell.NewLex(parsed.EscapeToken), converter: converter{
		DockerfileScope: sandbox.DockerfileScope{Args: options.Args, Globals: maps.Clone(platformArgs), Context: options.Context},
		expand:          sandbox.ExpandDockerfile,
	}}
	if f.Globals["TARGETSTAGE"] = cmp.Or(options.Target, "default"); parsed.EscapeToken == '`' {
		f.expand = sandbox.ExpandBacktick
	}
	for _, node := range parsed.AST.Children {
		if err := f.read(node); err != nil {
			return sandbox.Recipe{}, faultAt(node.StartLine, err)
		}
	}
	return f.recipe(options.Target)
}

func faultAt(line int, err error) error {
	return sandbox.Invalid("dockerfile", "line %d: %.500v", line, err)
}

// file is a Dockerfile, as far as it has been read.
type file struct {
	converter
	lexer  *shell.Lex
	stages []stage
}

type stage struct {
	sandbox.BuildStage
	// lines has the line of each step.
	lines []int
	// fault refuses the stage if it is used. Dockerfiles often have one for each platform.
	fault error
}

func (f *file) read(node *parser.Node) error {
	instruction, err := instructions.ParseInstruction(node)
	if err != nil {
		return err
	}
	if from, ok := instruction.(*instructions.Stage); ok {
		return f.begin(from, node.StartLine)
	}
	if len(f.stages) == 0 {
		if arg, ok := instruction.(*instructions.ArgCommand); ok {
			return f.declareGlobals(arg)
		}
		return fmt.Errorf("%s comes before FROM", strings.ToUpper(node.Value))
	}
	current := &f.stages[len(f.stages)-1]
	steps, err := f.convert(node, instruction)
	if err != nil && current.fault == nil {
		current.fault = faultAt(node.StartLine, err)
	}
	current.Steps = append(current.Steps, steps...)
	current.lines = append(current.lines, slices.Repeat([]int{node.StartLine}, len(steps))...)
	return nil
}

func (f *file) declareGlobals(command *instructions.ArgCommand) (err error) {
	for _, arg := range command.Args {
		if given, ok := f.Args[arg.Key]; ok {
			f.Globals[arg.Key] = given
		} else if arg.Value != nil {
			if f.Globals[arg.Key], err = Substitute(f.lexer, *arg.Value, f.Globals); err != nil {
				return err
			}
		}
		// At every value, or a few that double each other would fill the memory.
		if err := sandbox.CheckEnv("the arguments before FROM", f.Globals); err != nil {
			return err
		}
	}
	return nil
}

func (f *file) begin(from *instructions.Stage, line int) error {
	base, badBase := Substitute(f.lexer, from.BaseName, f.Globals)
	wanted, badPlatform := Substitute(f.lexer, from.Platform, f.Globals)
	switch {
	case badBase != nil || badPlatform != nil:
		return errors.Join(badBase, badPlatform)
	case base == "" || len(base) > maxNameBytes:
		return fmt.Errorf("FROM %s names no image", from.BaseName)
	case len(f.stages) == sandbox.MaxOrigins:
		return fmt.Errorf("a Dockerfile may have %d stages", sandbox.MaxOrigins)
	}
	next := stage{BuildStage: sandbox.BuildStage{Name: cmp.Or(from.Name, "stage-"+strconv.Itoa(len(f.stages))), From: base}}
	if !slices.Contains([]string{"", platform, platform + "/v1", "linux", "linux/x86_64", "amd64", "x86_64"}, wanted) {
		next.fault = faultAt(line, fmt.Errorf("FROM --platform=%s is not supported: sandboxes are %s", wanted, platform))
	}
	f.stages = append(f.stages, next)
	return nil
}

func (f *file) recipe(target string) (sandbox.Recipe, error) {
	if len(f.stages) == 0 {
		return sandbox.Recipe{}, sandbox.Invalid("dockerfile", "has no FROM")
	}
	var whole sandbox.Recipe
	var names []string
	for _, each := range f.stages {
		whole.Stages, names = append(whole.Stages, each.BuildStage), append(names, each.Name)
	}
	last, found := whole.FindStage(cmp.Or(target, strconv.Itoa(len(names)-1)), len(names))
	if !found {
		return sandbox.Recipe{}, sandbox.Invalid("dockerfile", "has no stage %.64q; its stages are %.500s", target, strings.Join(names, ", "))
	}
	recipe := sandbox.Recipe{FromImage: f.stages[last].From, Steps: f.stages[last].Steps, Stages: whole.Stages[:last], Dockerfile: &f.DockerfileScope}
	if _, isStage := recipe.FindStage(recipe.FromImage, last); !isStage && !strings.Contains(recipe.FromImage, "/") {
		recipe.FromTemplate = recipe.FromImage
	}
	f.StageNames = names
	used, _ := recipe.Uses()
	for index := range used {
		err := f.check(index)
		if err != nil && used[index] {
			return sandbox.Recipe{}, err
		}
		if fault, ok := errors.AsType[*sandbox.Error](err); ok {
			recipe.Stages[index].Fault = fault.Message
		}
	}
	return recipe, nil
}

// check returns the first fault of a stage.
func (f *file) check(index int) error {
	stage := f.stages[index]
	if stage.fault != nil {
		return stage.fault
	}
	for i, step := range stage.Steps {
		if err := checkOrder(step, f.StageNames, index); err != nil {
			return faultAt(stage.lines[i], err)
		}
	}
	return nil
}

// checkOrder refuses a --from that would be taken for an image, but is meant for a stage.
// The step belongs to the stage at index.
func checkOrder(step sandbox.Step, stageNames []string, index int) error {
	for _, name := range step.Origins() {
		meant, notNumber := strconv.Atoi(name)
		if notNumber != nil {
			if meant = slices.Index(stageNames, strings.ToLower(name)); meant < 0 {
				continue
			}
		}
		if meant < 0 || meant >= index {
			return fmt.Errorf("from=%.200s must name a stage that comes before this one", name)
		}
	}
	return nil
}
