package dockerfile

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"sandbar/internal/sandbox"
)

// converter turns the instructions of a stage into steps.
type converter struct {
	sandbox.DockerfileScope
	expand sandbox.Expansion
	// argBytes counts the values of the ARGs in stages.
	argBytes int
}

// Triggers returns the steps of a base's ONBUILD instructions, which run in the stage at index.
func Triggers(triggers []string, scope sandbox.DockerfileScope, index int) (steps []sandbox.Step, _ error) {
	c := converter{DockerfileScope: scope, expand: sandbox.ExpandDockerfile}
	for _, trigger := range triggers {
		more, err := c.trigger(trigger)
		for _, step := range more {
			err = cmp.Or(err, checkOrder(step, scope.StageNames, index))
		}
		if err != nil {
			return nil, sandbox.Invalid("dockerfile", "the base's ONBUILD %.200s: %.500v", trigger, err)
		}
		steps = append(steps, more...)
	}
	if len(steps) > sandbox.MaxSteps {
		return nil, sandbox.Invalid("dockerfile", "the base has %d ONBUILD steps; the limit is %d", len(steps), sandbox.MaxSteps)
	}
	return steps, nil
}

func (c *converter) trigger(text string) ([]sandbox.Step, error) {
	parsed, err := parser.Parse(strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	if len(parsed.AST.Children) != 1 {
		return nil, errors.New("it is not one instruction")
	}
	node := parsed.AST.Children[0]
	command, err := instructions.ParseCommand(node)
	if _, nested := command.(*instructions.OnbuildCommand); nested {
		err = errors.New("one ONBUILD cannot hold another")
	}
	if err != nil {
		return nil, err
	}
	return c.convert(node, command)
}

func (c *converter) convert(node *parser.Node, instruction any) ([]sandbox.Step, error) {
	steps, err := c.steps(node, instruction)
	keyword, text := strings.ToUpper(node.Value), strings.TrimSpace(node.Original)
	for i := range steps {
		steps[i].Text, steps[i].Expand = keyword+text[min(len(text), len(keyword)):], c.expand
	}
	return steps, err
}

func (c *converter) steps(node *parser.Node, instruction any) (_ []sandbox.Step, err error) {
	var step sandbox.Step
	switch it := instruction.(type) {
	case *instructions.RunCommand:
		step, err = c.run(node, it)
	case *instructions.EnvCommand:
		step.Kind = sandbox.StepEnv
		for _, pair := range it.Env {
			step.Vars = append(step.Vars, sandbox.Var{Name: pair.Key, Value: pair.Value})
		}
	case *instructions.ArgCommand:
		step, err = c.arguments(it)
	case *instructions.WorkdirCommand:
		step = sandbox.Step{Kind: sandbox.StepWorkdir, Path: it.Path}
	case *instructions.UserCommand:
		step = sandbox.Step{Kind: sandbox.StepUser, User: it.User}
	case *instructions.CopyCommand:
		return c.copy(it.SourcesAndDest, sandbox.Step{Owner: it.Chown, Mode: it.Chmod, Excludes: it.ExcludePatterns, From: it.From, Parents: it.Parents})
	case *instructions.AddCommand:
		return c.copy(it.SourcesAndDest, sandbox.Step{
			Owner: it.Chown, Mode: it.Chmod, Excludes: it.ExcludePatterns,
			Add: true, Unpack: it.Unpack, Checksum: it.Checksum, KeepGitDir: it.KeepGitDir != nil && *it.KeepGitDir,
		})
	case *instructions.ShellCommand:
		step = command(sandbox.StepShell, it.Shell, false)
	case *instructions.CmdCommand:
		step = command(sandbox.StepCmd, it.CmdLine, it.PrependShell)
	case *instructions.EntrypointCommand:
		step = command(sandbox.StepEntrypoint, it.CmdLine, it.PrependShell)
	case *instructions.HealthCheckCommand:
		step = command(sandbox.StepHealthcheck, it.Health.Test[1:], it.Health.Test[0] == "CMD-SHELL")
	case *instructions.ExposeCommand:
		step = sandbox.Step{Kind: sandbox.StepExpose, Ports: it.Ports}
	case *instructions.OnbuildCommand:
		// Its author hears of a fault now, and not whoever builds on the template.
		_, err = c.trigger(it.Expression)
		step = sandbox.Step{Kind: sandbox.StepOnBuild, Argv: []string{it.Expression}}
	case *instructions.LabelCommand, *instructions.MaintainerCommand, *instructions.VolumeCommand, *instructions.StopSignalCommand:
		// These describe a container to its runtime, and change nothing in it.
		return nil, nil
	default:
		err = fmt.Errorf("%s is not supported", strings.ToUpper(node.Value))
	}
	if err != nil {
		return nil, err
	}
	return []sandbox.Step{step}, nil
}

func command(kind sandbox.StepKind, words []string, inShell bool) sandbox.Step {
	if inShell {
		words = sandbox.Shell(strings.Join(words, " "))
	}
	return sandbox.Step{Kind: kind, Argv: words, ImageShell: inShell && len(words) > 0}
}

// runScript runs its argument as a program file, which the step's layer does not keep.
const runScript = `f=$(mktemp /dev/shm/script.XXXXXX) && printf %s "$1" >"$f" && chmod +x "$f" && "$f"; code=$?; rm -f "$f"; exit $code`

// run ignores --security, since a step is root in a VM of its own whatever that says.
func (c *converter) run(node *parser.Node, it *instructions.RunCommand) (sandbox.Step, error) {
	step := commandLine(it.ShellDependantCmdLine)
	step.Offline = instructions.GetNetwork(it) == instructions.NetworkNone
	for _, flag := range node.Flags {
		switch name, spec, _ := strings.Cut(flag, "="); name {
		case "--device":
			return step, errors.New("RUN --device is not supported: a build has none of its host's devices")
		case "--mount":
			mount, readsContext, err := previewMount(spec)
			if err != nil {
				return step, err
			}
			if step.Mounts = append(step.Mounts, mount); readsContext {
				step.Context = c.Context
			}
		}
	}
	if len(step.Mounts) > maxMounts {
		return step, fmt.Errorf("a RUN may have %d mounts", maxMounts)
	}
	return step, nil
}

func commandLine(line instructions.ShellDependantCmdLine) sandbox.Step {
	words := line.CmdLine
	if len(line.Files) > 0 {
		script, first := strings.Join(words, " "), line.Files[0]
		if alone, _ := parser.ParseHeredoc(script); alone == nil {
			script += "\n"
			for _, file := range line.Files {
				script += file.Data + file.Name + "\n"
			}
		} else if script = first.Data; first.Chomp {
			script = parser.ChompHeredocContent(script)
		}
		if strings.HasPrefix(script, "#!") {
			return sandbox.Step{Kind: sandbox.StepRun, Argv: append(sandbox.Shell(runScript), "sh", script)}
		}
		words = []string{script}
	}
	return command(sandbox.StepRun, words, line.PrependShell)
}

// arguments leaves out those that have no value from anywhere.
func (c *converter) arguments(command *instructions.ArgCommand) (sandbox.Step, error) {
	step := sandbox.Step{Kind: sandbox.StepArg}
	for _, arg := range command.Args {
		each := sandbox.Var{Name: arg.Key, Literal: true}
		if given, ok := c.Args[arg.Key]; ok {
			each.Value = given
		} else if arg.Value != nil {
			each.Value, each.Literal = *arg.Value, false
		} else if each.Value, ok = c.Globals[arg.Key]; !ok {
			continue
		}
		// A short name can stand for a long value any number of times.
		if c.argBytes += len(each.Value); c.argBytes > MaxBytes {
			return step, fmt.Errorf("the values of ARG come to more than %d bytes", MaxBytes)
		}
		step.Vars = append(step.Vars, each)
	}
	return step, nil
}

// IsRemote says whether a source of ADD is a URL or a git repository.
func IsRemote(source string) bool {
	for _, prefix := range []string{"http://", "https://", "git://", "ssh://", "git@"} {
		if strings.HasPrefix(source, prefix) {
			return true
		}
	}
	return false
}

// copy ignores --link, which changes only how Docker caches.
func (c *converter) copy(what instructions.SourcesAndDest, step sandbox.Step) (steps []sandbox.Step, _ error) {
	step.Kind, step.Path = sandbox.StepCopy, what.DestPath
	if strings.Contains(step.From, "$") {
		return nil, errors.New("--from takes no variable; give the image a stage of its own, as in FROM $IMAGE AS name")
	}
	files := step
	for _, source := range what.SourcePaths {
		if IsRemote(source) && !step.Add {
			return nil, errors.New("COPY takes no URL; ADD does")
		} else if !IsRemote(source) && step.From == "" {
			files.Context = c.Context
		}
	}
	if files.Sources = what.SourcePaths; len(files.Sources) > 0 {
		steps = append(steps, files)
	}
	for _, document := range what.SourceContents {
		steps = append(steps, sandbox.Step{
			Kind: step.Kind, Path: step.Path, Owner: step.Owner, Mode: step.Mode,
			Content: []byte(document.Data), ContentName: document.Path, ExpandContent: document.Expand,
		})
	}
	return steps, nil
}
