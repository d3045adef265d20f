package sandbox

import (
	"cmp"
	"regexp"
	"strings"
	"time"
)

// Limits on a recipe.
const (
	// MaxSteps bounds each stage's, and MaxStepsInAll those of the stages that are used.
	MaxSteps      = 256
	MaxStepsInAll = 1024
	// MaxOrigins bounds the stages, and also the images and templates that they use.
	MaxOrigins = 64
	// MaxBuildSecretBytes bounds a build's secrets together.
	MaxBuildSecretBytes = 64 << 10
	// MaxInlineBytes bounds the files that a recipe holds itself, together.
	MaxInlineBytes      = 256 << 10
	DefaultReadyTimeout = 10 * time.Minute
	DefaultBuildTimeout = time.Hour
	MaxBuildTimeout     = 6 * time.Hour
)

// Recipe says how to build a release, whichever dialect asked.
type Recipe struct {
	// Give one of FromImage, an OCI reference, and FromTemplate. With both, the
	// template is taken if it resolves and is not the one being built.
	FromImage    string `json:"from_image,omitempty"`
	FromTemplate string `json:"from_template,omitempty"`
	// FromArchive is the hash of an upload that `docker save` made, or of a tar
	// of an OCI layout. FromImage then picks one of its images, if it has several.
	FromArchive string `json:"from_archive,omitempty"`
	Steps       []Step `json:"steps,omitempty"`
	// Stages are those before the last, which the fields above describe. FromImage may name one.
	Stages []BuildStage `json:"stages,omitempty"`
	// Dockerfile is set if the recipe was made from one.
	Dockerfile *DockerfileScope `json:"dockerfile,omitempty"`

	// Login, and the Secrets that steps may mount, leave the record when a host takes the build.
	Login   *RegistryLogin    `json:"login,omitempty"`
	Secrets map[string][]byte `json:"secrets,omitempty"`

	// Start and Ready become the image's, in place of those that the steps set.
	// If nothing sets either, a parent template's are kept.
	Start []string `json:"start,omitempty"`
	Ready []string `json:"ready,omitempty"`
	Startup
	// Zero takes DefaultReadyTimeout, and DefaultBuildTimeout.
	ReadyTimeout time.Duration `json:"ready_timeout,omitempty"`
	Timeout      time.Duration `json:"timeout,omitempty"`

	// Network is the egress policy of the build's VMs; nil allows the public internet.
	Network *NetworkPolicy `json:"network,omitempty"`
	// Force runs every step, cached or not.
	Force bool `json:"force,omitempty"`
}

// RegistryLogin is a user name and password, or AWS keys for ECR. For Google's
// registries the user is "_json_key" and the password a service account's JSON.
type RegistryLogin struct {
	// Registry is the only one that is sent the login. It may be empty if the build names just one.
	Registry string `json:"registry,omitempty"`
	Username string `json:"username,omitempty"`
	Password string `json:"password,omitempty"`

	AWSAccessKeyID     string `json:"aws_access_key_id,omitempty"`
	AWSSecretAccessKey string `json:"aws_secret_access_key,omitempty"`
	AWSSessionToken    string `json:"aws_session_token,omitempty"`
	// AWSRegion is read from the registry's name if empty.
	AWSRegion string `json:"aws_region,omitempty"`
}

// StepKind says what a step does, and so which of its fields count.
type StepKind string

// The kinds of step.
const (
	StepRun     StepKind = "run"     // Argv, and User if not the current one; Mounts, Offline
	StepCopy    StepKind = "copy"    // Sources in Context or From, or else Content, to Path; Owner, Mode
	StepEnv     StepKind = "env"     // Vars, for later steps and for sandboxes
	StepArg     StepKind = "arg"     // Vars, for later steps only
	StepWorkdir StepKind = "workdir" // Path, which is made for the current user if missing
	StepExpose  StepKind = "expose"  // Ports
	StepUser    StepKind = "user"    // User, who must exist by the time something runs

	// These take Argv, and mean what the Dockerfile's instructions do.
	StepShell       StepKind = "shell"
	StepEntrypoint  StepKind = "entrypoint"
	StepCmd         StepKind = "cmd"
	StepHealthcheck StepKind = "healthcheck"
	StepOnBuild     StepKind = "onbuild" // Argv is one word, the instruction
)

// Expansion says how variables are replaced in a step's values, paths and users.
// Argv is never expanded.
type Expansion string

// The kinds of expansion.
const (
	ExpandNothing Expansion = ""
	ExpandVars    Expansion = "vars" // $NAME and ${NAME}; quotes and backslashes are text
	// As a Dockerfile does, with its usual escape character or the other.
	ExpandDockerfile Expansion = "dockerfile"
	ExpandBacktick   Expansion = "dockerfile-backtick"
)

// The names, in logs and failures, of the work before and after the steps.
const (
	PhaseBase     = "base"
	PhaseFinalize = "finalize"
)

// Step is one instruction of a recipe.
type Step struct {
	Kind StepKind `json:"kind"`
	// Name is what logs and failures call the step; empty is its position, from 1.
	// A dialect that adds steps of its own names them all, so that the user's keep their numbers.
	Name string `json:"name,omitempty"`
	// Text is the step as its author wrote it, for the log.
	Text   string    `json:"text,omitempty"`
	Expand Expansion `json:"expand,omitempty"`
	// Force runs this step and those after it, cached or not.
	Force bool `json:"force,omitempty"`

	Argv []string `json:"argv,omitempty"`
	// ImageShell has the current SHELL, if there is one, run the last of Argv.
	ImageShell bool    `json:"image_shell,omitempty"`
	Mounts     []Mount `json:"mounts,omitempty"`
	// Offline takes the network away while the step runs.
	Offline bool `json:"offline,omitempty"`

	User string `json:"user,omitempty"`
	Vars []Var  `json:"vars,omitempty"`
	// Ports are as EXPOSE takes them, such as "80", "53/udp" or "8000-8010".
	Ports []string `json:"ports,omitempty"`
	// Path is relative to the working directory. For a copy, a final "/" says that it is a directory.
	Path string `json:"path,omitempty"`
	// Home says that a StepWorkdir's Path is the current user's home, and not the author's choice; see Image.HomeOf.
	Home bool `json:"home,omitempty"`

	// Context is the hash under which a tar, gzipped or not, was uploaded.
	Context string `json:"context,omitempty"`
	// From names a stage, a template or an image, which takes Context's place.
	From string `json:"from,omitempty"`
	// Sources are paths or globs in the context. A directory's content is copied, as Docker does.
	Sources []string `json:"sources,omitempty"`
	Content []byte   `json:"content,omitempty"`
	// ContentName is Content's file name, should Path be a directory.
	ContentName string `json:"content_name,omitempty"`
	// ExpandContent replaces variables in Content, as in a here-document.
	ExpandContent bool `json:"expand_content,omitempty"`
	// Add is Docker's ADD, whose Sources may be URLs and repositories, and which unpacks
	// archives. Its stored name is from a release that refused them.
	Add bool `json:"refuse_archives,omitempty"`
	// These are the flags of COPY and ADD that have the same names.
	Excludes   []string `json:"excludes,omitempty"`
	Parents    bool     `json:"parents,omitempty"`
	Unpack     *bool    `json:"unpack,omitempty"`
	Checksum   string   `json:"checksum,omitempty"`
	KeepGitDir bool     `json:"keep_git_dir,omitempty"`
	// Owner is user[:group], and Mode is what chmod takes. If empty they are the
	// source's, except that a context's files belong to root.
	Owner string `json:"owner,omitempty"`
	Mode  string `json:"mode,omitempty"`
}

// Var is one variable of a step.
type Var struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	// Literal exempts Value from the step's expansion.
	Literal bool `json:"literal,omitempty"`
}

// Shell returns the Argv that has /bin/sh run command, or nil if that is empty.
func Shell(command string) []string {
	if command == "" {
		return nil
	}
	return []string{"/bin/sh", "-c", command}
}

// ForgetCredentials is for the record of a build that a host has taken.
func (r *Recipe) ForgetCredentials() { r.Login, r.Secrets = nil, nil }

// Contexts lists the hashes of the uploads that the build is known to read.
func (r *Recipe) Contexts() []string {
	hashes := []string{r.FromArchive}
	for _, stage := range r.UsedStages() {
		for _, step := range stage.Steps {
			hashes = append(hashes, step.Context)
		}
	}
	return distinct(hashes)
}

var contextHashPattern = regexp.MustCompile(`^[A-Za-z0-9_-]{8,128}$`)

// CheckContextHash refuses what cannot name an upload. The name is the caller's
// choice: steps are cached by what they copy, not by it.
func CheckContextHash(field, hash string) error {
	if !contextHashPattern.MatchString(hash) {
		return Invalid(field, "must be 8 to 128 of A-Z, a-z, 0-9, '_' and '-'")
	}
	return nil
}

// loginHostPattern wants a dot or a port. In a reference any other name means a user of
// Docker Hub, which would then be sent the login.
var loginHostPattern = regexp.MustCompile(`^(localhost|[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)+|([A-Za-z0-9.-]+|\[[0-9A-Fa-f:]+\]):[0-9]+)$`)

// Check refuses a recipe that cannot be built, as far as that shows without running it.
func (r *Recipe) Check() error {
	switch {
	case r.FromImage == "" && r.FromTemplate == "" && r.FromArchive == "":
		return Invalid("recipe.origin", "name an image or a template to start from")
	case len(r.Stages) >= MaxOrigins || len(r.Origins()) > MaxOrigins:
		return Invalid("recipe.origin", "may have %d stages, which may use %[1]d images and templates", MaxOrigins)
	case r.Timeout < 0 || r.Timeout > MaxBuildTimeout:
		return Invalid("recipe.timeout", "must be at most %s", MaxBuildTimeout)
	case r.ReadyTimeout < 0 || r.ReadyTimeout > DefaultReadyTimeout:
		return Invalid("recipe.ready_timeout", "must be at most %s", DefaultReadyTimeout)
	case r.Login != nil && r.Login.Registry != "" && !loginHostPattern.MatchString(r.Login.Registry):
		return Invalid("recipe.login.registry", "must be a host name with no scheme or path, such as ghcr.io or registry:5000")
	}
	if err := cmp.Or(r.Startup.Check(), r.checkSecrets()); err != nil {
		return err
	}
	inline, steps := 0, 0
	for _, stage := range r.UsedStages() {
		if err := stage.Check(); err != nil {
			return err
		}
		if steps += len(stage.Steps); steps > MaxStepsInAll {
			return Invalid("recipe.origin", "its stages have more than %d steps in all", MaxStepsInAll)
		}
		for i, step := range stage.Steps {
			// What ADD names may turn out to be a URL.
			if step.Kind == StepCopy && len(step.Sources) > 0 && step.Context == "" && step.From == "" && !step.Add {
				return Invalid("step "+stage.StepName(i), "copies files, but the build has no context")
			}
			inline += len(step.Content)
		}
	}
	if inline > MaxInlineBytes {
		return Invalid("recipe.steps", "hold %d bytes of files; the limit is %d, so upload a context instead", inline, MaxInlineBytes)
	}
	return nil
}

func (r *Recipe) checkSecrets() error {
	size := 0
	for id, value := range r.Secrets {
		size += len(id) + len(value)
	}
	if size > MaxBuildSecretBytes || len(r.Secrets) > MaxSteps {
		return Invalid("recipe.secrets_base64", "has %d secrets of %d bytes; the limits are %d and %d", len(r.Secrets), size, MaxSteps, MaxBuildSecretBytes)
	}
	return nil
}

func (s Step) check(field string) error {
	if s.Context != "" {
		if err := CheckContextHash(field+" context", s.Context); err != nil {
			return err
		}
	}
	switch s.Kind {
	case StepRun:
		if len(s.Argv) == 0 || s.Argv[0] == "" {
			return Invalid(field, "has no command")
		}
	case StepEnv, StepArg:
		for _, each := range s.Vars {
			if each.Name == "" || strings.ContainsAny(each.Name, "=\x00") {
				return Invalid(field, "%.64q cannot name a variable", each.Name)
			}
		}
	case StepUser:
		if s.User == "" {
			return Invalid(field, "names no user")
		}
	case StepWorkdir:
		if s.Path == "" {
			return Invalid(field, "names no directory")
		}
	case StepExpose, StepShell, StepEntrypoint, StepCmd, StepHealthcheck, StepOnBuild:
	case StepCopy:
		return s.checkCopy(field)
	default:
		return Invalid(field, "%.32q is not a kind of step", s.Kind)
	}
	return nil
}

func (s Step) checkCopy(field string) error {
	switch {
	case s.Path == "":
		return Invalid(field, "names no destination")
	case len(s.Sources) > 0 && s.Content != nil:
		return Invalid(field, "has both sources and content of its own")
	}
	return nil
}
