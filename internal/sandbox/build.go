package sandbox

import (
	"crypto/x509"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
)

// BuildPrefix begins a build's id.
const BuildPrefix = "bld_"

// BaseTemplate is the built-in template whose kernel and agent every build takes.
const BaseTemplate = "base"

// BuildState is how far a build has come.
type BuildState string

// The states of a build, in order.
const (
	BuildWaiting   BuildState = "waiting" // for its recipe
	BuildQueued    BuildState = "queued"  // for its turn, and then for a host to take it
	BuildRunning   BuildState = "running"
	BuildSucceeded BuildState = "succeeded"
	BuildFailed    BuildState = "failed"
)

// Build is the record of one attempt to make a release. Only the transaction
// that marks it succeeded publishes anything.
type Build struct {
	ID  string `json:"id"`
	Org string `json:"org"`
	// Template is made by the first build that succeeds, if it does not exist.
	Template    string   `json:"template"`
	Description string   `json:"description,omitempty"`
	Tags        []string `json:"tags"`
	// Shape is that of the build's VMs, and the default of the release's sandboxes.
	Shape Shape      `json:"shape"`
	State BuildState `json:"state"`

	// Recipe and Base are set from the start until the end. Base has the kernel,
	// and the parent's layers and defaults if the recipe is from a template.
	Recipe *Recipe  `json:"recipe,omitempty"`
	Base   *Release `json:"base,omitempty"`
	// Parents are the other templates that a Dockerfile names, by those names, and
	// Tools is the image in which its git repositories are fetched. They last as Base does.
	Parents map[string]*Release `json:"parents,omitempty"`
	Tools   *Image              `json:"tools,omitempty"`

	// HasTurn says that its organization's quotas and other builds have let it look for a host.
	HasTurn bool   `json:"has_turn,omitempty"`
	Host    string `json:"host,omitempty"`
	// RefusedBy is the host that last handed the build back.
	RefusedBy string `json:"refused_by,omitempty"`
	// ReviewAt is when the reconciler next looks at an unfinished build.
	ReviewAt time.Time `json:"review_at,omitzero"`
	// Deadline ends the present state.
	Deadline time.Time `json:"deadline"`

	// Digest names the release that it made.
	Digest    string        `json:"digest,omitempty"`
	Failure   *BuildFailure `json:"failure,omitempty"`
	RequestID string        `json:"request_id,omitempty"`
	CreatedAt time.Time     `json:"created_at"`
	EndedAt   time.Time     `json:"ended_at,omitzero"`
}

// BuildFailure says why a build published nothing.
type BuildFailure struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
	// Step is a step's name or a phase; it is empty if the cause lay outside the build.
	Step string `json:"step,omitempty"`
	// Output is the last lines that the step wrote.
	Output []string `json:"output,omitempty"`
}

// Ended says whether the build is over. Its log is then complete, unless it was
// ended from outside its host.
func (b *Build) Ended() bool { return b.State == BuildSucceeded || b.State == BuildFailed }

// Succeed ends the build with a release.
func (b *Build) Succeed(digest string, now time.Time) {
	b.Digest = digest
	b.end(BuildSucceeded, now)
}

// Fail ends the build with none.
func (b *Build) Fail(failure BuildFailure, now time.Time) {
	b.Failure = &failure
	b.end(BuildFailed, now)
}

// Abort is Fail for a cause that is no step's.
func (b *Build) Abort(cause *Error, now time.Time) {
	b.Fail(BuildFailure{Code: cause.Code, Message: cause.Message}, now)
}

func (b *Build) end(state BuildState, now time.Time) {
	b.State, b.EndedAt, b.ReviewAt, b.Recipe, b.Base = state, now, time.Time{}, nil, nil
	b.Parents, b.Tools = nil, nil
}

// Pins are the objects in S3 that the build starts from. What it makes on the
// way is pinned by the build cache.
func (b *Build) Pins() []string {
	if b.Base == nil {
		return nil
	}
	pins := b.Base.Image.Blobs()
	for _, parent := range b.Parents {
		pins = append(pins, parent.Image.Layers...)
	}
	return pins
}

// FeatureStagedBuilds is a build that reads all of a Dockerfile, and keeps how
// its template starts. A host without it would publish a release that lacks those parts.
const FeatureStagedBuilds Feature = "staged-builds"

// Needs lists what a host must offer to run a queued build.
func (b *Build) Needs() (needed []Feature) {
	if b.Recipe == nil || b.Base == nil {
		return nil
	}
	recipe, parent := b.Recipe, b.Base.Image
	if recipe.Dockerfile != nil || recipe.FromArchive != "" || recipe.Startup != (Startup{}) ||
		slices.ContainsFunc(recipe.Steps, func(step Step) bool { return step.Home }) ||
		parent.Startup != (Startup{}) || parent.HomeOf != "" || len(parent.Ports) > 0 || parent.ForChildren != nil {
		needed = append(needed, FeatureStagedBuilds)
	}
	if b.Converts() {
		needed = append(needed, FeatureConversions)
	}
	if b.Shape.MemoryMiB > smallMemoryMiB {
		needed = append(needed, FeatureLargeMemory)
	}
	return needed
}

// LogLevel says who wrote a line of a build's log.
type LogLevel string

// The levels.
const (
	LogInfo   LogLevel = "info"   // the builder
	LogOutput LogLevel = "output" // a command
	LogWarn   LogLevel = "warn"
	LogError  LogLevel = "error"
)

// LogEntry is one line of a build's log.
type LogEntry struct {
	At      time.Time `json:"at"`
	Level   LogLevel  `json:"level"`
	Step    string    `json:"step"`
	Message string    `json:"message"`
}

// RegistryPolicy is the operator's say in where images come from. Registries
// are named by host and port, and Docker Hub as "docker.io".
type RegistryPolicy struct {
	// Allowed are registries, or "registry/path" prefixes. If empty, all are.
	Allowed []string `json:"allowed,omitempty"`
	// Mirrors maps a registry to the "registry" or "registry/path" that is asked in its place.
	Mirrors map[string]string `json:"mirrors,omitempty"`
	// HostRole are ECR registries, or prefixes, that every organization may pull
	// from with the hosts' own AWS role.
	HostRole []string `json:"host_role,omitempty"`
	// PlainHTTP are registries that are asked without TLS if they do not offer it.
	PlainHTTP []string `json:"plain_http,omitempty"`
	// Authorities maps a registry to certificates in PEM, which its pulls trust besides the system's.
	Authorities map[string]string `json:"certificate_authorities,omitempty"`
}

var registryPattern = regexp.MustCompile(`^[a-z0-9.-]{1,253}(:[0-9]{1,5})?(/[a-z0-9._-]+)*$`)

// Check refuses an entry that could match no image.
func (p RegistryPolicy) Check() error {
	for field, entries := range map[string][]string{
		"allowed": p.Allowed, "host_role": p.HostRole,
		"mirrors": slices.AppendSeq(slices.Collect(maps.Keys(p.Mirrors)), maps.Values(p.Mirrors)),
	} {
		for _, entry := range entries {
			if !registryPattern.MatchString(entry) {
				return Invalid(field, "%.128q is not HOST[:PORT][/PATH] in lower case", entry)
			}
		}
	}
	for field, hosts := range map[string][]string{"plain_http": p.PlainHTTP, "certificate_authorities": slices.Collect(maps.Keys(p.Authorities))} {
		for _, host := range hosts {
			if !registryPattern.MatchString(host) || strings.Contains(host, "/") {
				return Invalid(field, "%.128q is not HOST[:PORT] in lower case", host)
			}
		}
	}
	for host, certificates := range p.Authorities {
		// A key that was pasted along with them would be shown to whoever reads the policy.
		if strings.Contains(certificates, "PRIVATE KEY") || !x509.NewCertPool().AppendCertsFromPEM([]byte(certificates)) {
			return Invalid("certificate_authorities", "the value for %s must be certificates in PEM, with no private key", host)
		}
	}
	return nil
}

// MaxTags bounds one template's tags.
const MaxTags = 1000

// Tag points tags at a release.
func (t *Template) Tag(digest string, tags []string) error {
	if t.Tags == nil {
		t.Tags = map[string]string{}
	}
	for _, tag := range tags {
		t.Tags[tag] = digest
	}
	if len(t.Tags) > MaxTags {
		return Errorf(CodeQuotaExceeded, "template %s would have %d tags; the limit is %d", t.Name, len(t.Tags), MaxTags)
	}
	return nil
}
