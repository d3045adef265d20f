package e2b

import (
	"encoding/json"
	"time"

	"sandbar/internal/api/e2b/envd"
	"sandbar/internal/api/netpolicy"
	"sandbar/internal/auth"
	"sandbar/internal/control"
	"sandbar/internal/sandbox"
)

// never is the endAt of a sandbox that no timer will end. The SDKs need one.
var never = time.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC)

type identity struct {
	SandboxID   string `json:"sandboxID"`
	TemplateID  string `json:"templateID"`
	Alias       string `json:"alias"`
	ClientID    string `json:"clientID"`
	EnvdVersion string `json:"envdVersion"`
	CPUCount    int    `json:"cpuCount"`
	MemoryMB    int    `json:"memoryMB"`
}

func identify(record *sandbox.Sandbox) identity {
	template := record.TemplateName()
	return identity{sandbox.ShortID(record.ID), template, template, "sandbar", envd.Version, record.Shape.VCPU, record.Shape.MemoryMiB}
}

// connection is what an SDK needs to use a sandbox.
type connection struct {
	identity
	Domain       string        `json:"domain"`
	AccessToken  sandbox.Token `json:"envdAccessToken,omitempty"`
	TrafficToken sandbox.Token `json:"trafficAccessToken,omitempty"`
}

// renderConnection gives tokens only to a key that may reach into guests.
func (a *API) renderConnection(who auth.Principal, record *sandbox.Sandbox) *connection {
	view := &connection{identity: identify(record), Domain: a.control.Settings.Domain}
	if who.Require(auth.ScopeExec) != nil {
		return view
	}
	if record.Secure() {
		view.AccessToken = record.AccessToken(who.KeyID)
	}
	if !record.PublicByDefault() {
		view.TrafficToken = record.TrafficToken(who.KeyID)
	}
	return view
}

type listed struct {
	identity
	StartedAt  time.Time         `json:"startedAt"`
	EndAt      time.Time         `json:"endAt"`
	State      string            `json:"state"`
	DiskSizeMB int               `json:"diskSizeMB"`
	Metadata   map[string]string `json:"metadata"`
	// The Python SDK needs these two, if only as null.
	PausedRetention *int       `json:"pausedRetentionSeconds"`
	ExpiresAt       *time.Time `json:"expiresAt"`
}

// stateOf shows "paused" only once the pause is done.
func stateOf(record *sandbox.Sandbox) string {
	if record.State == sandbox.Running || record.Heading() == sandbox.Running {
		return "running"
	}
	return "paused"
}

func renderListed(record *sandbox.Sandbox) listed {
	return listed{
		identity: identify(record), StartedAt: record.CreatedAt, EndAt: endOf(record), State: stateOf(record),
		DiskSizeMB: record.Shape.DiskMiB, Metadata: metadataOf(record),
	}
}

// metadataOf adds what became of a failed sandbox, and any notice. The SDKs know
// neither, and metadata is the one place where they show what they do not know.
func metadataOf(record *sandbox.Sandbox) map[string]string {
	metadata := record.Metadata.Strings()
	if record.Notice != nil {
		metadata["sandbar_notice"] = record.Notice.Message
	}
	if record.Heading() != sandbox.Failed || record.Failure == nil {
		return metadata
	}
	metadata["sandbar_state"], metadata["sandbar_failure"] = string(sandbox.Failed), record.Failure.Message
	if record.Saved != nil {
		metadata["sandbar_saved_at"] = record.RestorePoint().At.UTC().Format(time.RFC3339)
		metadata["sandbar_disk_saved_at"] = record.Saved.At.UTC().Format(time.RFC3339)
	}
	return metadata
}

func endOf(record *sandbox.Sandbox) time.Time {
	deadline := record.Deadline
	switch {
	case stateOf(record) == "paused" && (deadline == nil || !record.Evicted):
		return record.UpdatedAt
	case deadline != nil && deadline.At.IsZero():
		return record.UpdatedAt.Add(deadline.Length)
	case deadline != nil:
		return deadline.At
	}
	if at := control.ExpiresAt(record, sandbox.Activity{}); !at.IsZero() {
		return at
	}
	return never
}

type detail struct {
	listed
	Domain         string          `json:"domain"`
	AccessToken    sandbox.Token   `json:"envdAccessToken,omitempty"`
	InternetAccess *bool           `json:"allowInternetAccess,omitempty"`
	Network        networkSettings `json:"network"`
	Lifecycle      lifecycle       `json:"lifecycle"`
	PauseMode      string          `json:"pauseMode,omitempty"`
}

type lifecycle struct {
	OnTimeout  string `json:"onTimeout"`
	AutoResume bool   `json:"autoResume"`
}

func (a *API) renderDetail(who auth.Principal, record *sandbox.Sandbox) *detail {
	connection := a.renderConnection(who, record)
	view := &detail{
		listed: renderListed(record), Domain: connection.Domain, AccessToken: connection.AccessToken,
		Lifecycle: lifecycle{OnTimeout: "pause", AutoResume: record.Idle.Wakes(sandbox.SourceAccess)},
	}
	if record.Deadline != nil && record.Deadline.OnTimeout() == sandbox.Delete {
		view.Lifecycle.OnTimeout = "kill"
	}
	if view.State == "paused" {
		view.PauseMode = "full"
		if record.State == sandbox.Stopped || record.State == sandbox.Failed {
			view.PauseMode = "filesystem"
		}
	}
	if policy := record.Network; policy != nil && policy.Dialect == netpolicy.DialectE2B {
		var sent egressRequest
		_ = json.Unmarshal([]byte(policy.Document), &sent) // compile wrote it
		view.Network.Egress, view.InternetAccess = sent.Egress, sent.InternetAccess
	} else {
		view.InternetAccess = new(policy != nil && policy.Default == sandbox.NetworkAllow)
	}
	view.Network.AllowPublicTraffic = new(record.PublicByDefault())
	if record.Traffic != nil {
		view.Network.MaskRequestHost, view.Network.HTTPSPorts = record.Traffic.HostMask, record.Traffic.HTTPSPorts
	}
	return view
}
