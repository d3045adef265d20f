// Package recipe turns an E2B template's definition into a recipe for the builder.
package recipe

import (
	"cmp"
	_ "embed" // the scripts
	"fmt"
	"slices"
	"strconv"
	"strings"

	"sandbar/internal/sandbox"
)

var (
	//go:embed provision.sh
	provisionScript string
	//go:embed add_user.sh
	addUserScript string
	//go:embed keep_path.sh
	keepPathScript string
)

// The account that E2B's users expect.
const (
	usualUser = "user"
	usualHome = "/home/user"
)

// Definition is the body of the request that starts a build.
type Definition struct {
	FromImage    string    `json:"fromImage,omitempty"`
	FromTemplate string    `json:"fromTemplate,omitempty"`
	Registry     *registry `json:"fromImageRegistry,omitempty"`
	Steps        []step    `json:"steps,omitempty"`
	StartCmd     string    `json:"startCmd,omitempty"`
	ReadyCmd     string    `json:"readyCmd,omitempty"`
	Force        bool      `json:"force,omitempty"`
}

type registry struct {
	Type               string `json:"type" enum:"registry,aws,gcp"`
	Username           string `json:"username,omitempty"`
	Password           string `json:"password,omitempty"`
	AWSAccessKeyID     string `json:"awsAccessKeyId,omitempty"`
	AWSSecretAccessKey string `json:"awsSecretAccessKey,omitempty"`
	AWSRegion          string `json:"awsRegion,omitempty"`
	ServiceAccountJSON string `json:"serviceAccountJson,omitempty"`
}

func (r *registry) login() *sandbox.RegistryLogin {
	switch {
	case r == nil:
		return nil
	case r.Type == "gcp":
		return &sandbox.RegistryLogin{Username: "_json_key", Password: r.ServiceAccountJSON}
	case r.Type == "aws":
		return &sandbox.RegistryLogin{AWSAccessKeyID: r.AWSAccessKeyID, AWSSecretAccessKey: r.AWSSecretAccessKey, AWSRegion: r.AWSRegion}
	}
	return &sandbox.RegistryLogin{Username: r.Username, Password: r.Password}
}

type step struct {
	Type      string   `json:"type"`
	Args      []string `json:"args,omitempty"`
	Force     bool     `json:"force,omitempty"`
	FilesHash string   `json:"filesHash,omitempty"`
}

func (s step) arg(i int) string {
	if i >= len(s.Args) {
		return ""
	}
	return s.Args[i]
}

// Parent is the template that the build starts from, or "" for an image.
func (d *Definition) Parent() string {
	if d.FromTemplate == "" && slices.Contains([]string{"", "e2bdev/base", "e2bdev/base:latest"}, d.FromImage) {
		return sandbox.BaseTemplate
	}
	return d.FromTemplate
}

// Compile returns the recipe. parent is Parent in the core's terms, and
// parentUser its default user; both are empty for an image.
func (d *Definition) Compile(parent, parentUser string) (sandbox.Recipe, error) {
	b := builder{user: parentUser}
	recipe := sandbox.Recipe{FromTemplate: parent, Start: loginShell(d.StartCmd), Ready: loginShell(d.ReadyCmd), Force: d.Force}
	if parent == "" {
		recipe.FromImage, recipe.Login = d.FromImage, d.Registry.login()
		b.name = sandbox.PhaseBase
		b.script("install bash, sudo and the tools of ready checks", provisionScript)
		b.keepPath()
		b.become(usualUser)
		b.add(sandbox.Step{Kind: sandbox.StepWorkdir, Path: usualHome})
	}
	for i, each := range d.Steps {
		b.name, b.force = strconv.Itoa(i+1), each.Force
		if err := b.translate(each); err != nil {
			return recipe, err
		}
	}
	recipe.Steps = b.steps
	return recipe, nil
}

// loginShell runs command as the SDKs' own commands are run.
func loginShell(command string) []string {
	if command == "" {
		return nil
	}
	return []string{"/bin/bash", "-l", "-c", command}
}

// builder gathers steps. Those that it adds take the name of the user's step that needs them.
type builder struct {
	steps     []sandbox.Step
	name      string
	force     bool
	user      string
	keepsPath bool
}

func (b *builder) add(step sandbox.Step) {
	step.Name, step.Force = b.name, b.force
	b.steps = append(b.steps, step)
}

func (b *builder) script(purpose, source string, args ...string) {
	b.add(sandbox.Step{Kind: sandbox.StepRun, Text: purpose, User: "0", Argv: slices.Concat(sandbox.Shell(source), []string{"sh"}, args)})
}

func (b *builder) keepPath() {
	if !b.keepsPath {
		b.keepsPath = true
		b.script("keep PATH in login shells", keepPathScript)
	}
}

func (b *builder) become(user string) {
	if b.user = user; user != "root" {
		b.script(fmt.Sprintf("make the user %s if it is missing", user), addUserScript, user)
	}
	b.add(sandbox.Step{Kind: sandbox.StepUser, User: user})
}

func (b *builder) translate(s step) error {
	switch strings.ToUpper(s.Type) {
	case "RUN":
		b.add(sandbox.Step{Kind: sandbox.StepRun, Text: "RUN " + s.arg(0), Argv: loginShell(s.arg(0)), User: s.arg(1)})
	case "COPY":
		b.add(sandbox.Step{
			Kind: sandbox.StepCopy, Context: s.FilesHash, Sources: []string{s.arg(0)}, Path: s.arg(1),
			Owner: cmp.Or(s.arg(2), b.user), Mode: s.arg(3),
		})
	case "WORKDIR":
		b.add(sandbox.Step{Kind: sandbox.StepWorkdir, Path: s.arg(0)})
	case "USER":
		b.become(s.arg(0))
	case "ENV":
		return b.setVariables(s.Args)
	default:
		return sandbox.Invalid("step "+b.name, "%.32q is not RUN, COPY, ENV, WORKDIR or USER", s.Type)
	}
	return nil
}

func (b *builder) setVariables(args []string) error {
	if len(args)%2 != 0 {
		return sandbox.Invalid("step "+b.name, "ENV needs a value for each name")
	}
	env := sandbox.Step{Kind: sandbox.StepEnv, Expand: sandbox.ExpandVars}
	for pair := range slices.Chunk(args, 2) {
		if env.Vars = append(env.Vars, sandbox.Var{Name: pair[0], Value: pair[1]}); pair[0] == "PATH" {
			b.keepPath()
		}
	}
	b.add(env)
	return nil
}
