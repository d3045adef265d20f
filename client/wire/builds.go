package wire

import "time"

// CreateBuildRequest starts a build.
type CreateBuildRequest struct {
	_      struct{}    `additionalProperties:"false"`
	Recipe BuildRecipe `json:"recipe"`
	Tags   []string    `json:"publish_tags,omitempty" doc:"By default, latest."`
}

// BuildInfo describes one attempt to make a release.
type BuildInfo struct {
	ID          string     `json:"job_id"`
	Template    string     `json:"template_name"`
	Image       string     `json:"image,omitempty" doc:"Set if a create began the build, to convert this image."`
	State       string     `json:"state" enum:"waiting,queued,running,succeeded,failed"`
	Tags        []string   `json:"publish_tags"`
	ContentHash *string    `json:"content_hash"`
	Error       *string    `json:"error"`
	ErrorCode   string     `json:"error_code,omitempty"`
	FailedStep  string     `json:"failed_step,omitempty" doc:"base, a step's number from 1, or finalize. In an earlier stage, that stage's name and a slash come first."`
	Output      []string   `json:"failed_output,omitempty" doc:"The last lines that the step wrote."`
	CreatedAt   time.Time  `json:"created_at"`
	EndedAt     *time.Time `json:"ended_at"`
}

// BuildLogPage is part of a build's log.
type BuildLogPage struct {
	Entries    []LogEntry `json:"entries"`
	NextOffset int        `json:"next_offset"`
	Build      *BuildInfo `json:"build" doc:"The log is over once this has ended and there are no entries."`
}

// LogEntry is one line of a build's log.
type LogEntry struct {
	At      time.Time `json:"at"`
	Level   string    `json:"level"`
	Step    string    `json:"step"`
	Message string    `json:"message"`
}

// BuildContext says where to upload the files that a build copies.
type BuildContext struct {
	Present bool   `json:"present" doc:"If so, there is no need to upload."`
	URL     string `json:"url" doc:"Takes a tar, gzipped or not, by PUT with no credential, for an hour."`
}

// Ended reports whether the build has succeeded or failed.
func (b BuildInfo) Ended() bool { return b.State == "succeeded" || b.State == "failed" }

// RegistryPolicy says where builds may pull images from. Registries are named by
// host and port, and Docker Hub as "docker.io".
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
