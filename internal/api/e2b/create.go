package e2b

import (
	"cmp"
	"encoding/json"
	"net/url"
	"strings"
	"time"

	"sandbar/internal/api/e2b/envd"
	"sandbar/internal/api/jsonbody"
	"sandbar/internal/api/netpolicy"
	"sandbar/internal/api/rest"
	"sandbar/internal/control"
	"sandbar/internal/control/orgs"
	"sandbar/internal/sandbox"
)

// E2B's defaults. The routes from before /v2 have the short one.
const (
	defaultTimeout = 300 * time.Second
	shortTimeout   = 15 * time.Second
)

type createRequest struct {
	TemplateID      string            `json:"templateID"`
	Timeout         *int64            `json:"timeout,omitempty"`
	CPUCount        int               `json:"cpuCount,omitempty"`
	MemoryMB        int               `json:"memoryMB,omitempty"`
	Metadata        map[string]string `json:"metadata,omitempty"`
	EnvVars         map[string]string `json:"envVars,omitempty"`
	Secure          *bool             `json:"secure,omitempty"`
	InternetAccess  *bool             `json:"allow_internet_access,omitempty"`
	Network         networkSettings   `json:"network,omitzero"`
	AutoPause       bool              `json:"autoPause,omitempty"`
	AutoPauseMemory *bool             `json:"autoPauseMemory,omitempty"`
	AutoResume      autoResume        `json:"autoResume,omitzero"`

	VolumeMounts    []any          `json:"volumeMounts,omitempty"`
	IAM             iamSettings    `json:"iam,omitzero"`
	MCP             map[string]any `json:"mcp,omitempty"`
	PausedRetention *int64         `json:"pausedRetentionSeconds,omitempty"`
}

type autoResume struct {
	Enabled bool `json:"enabled,omitempty"`
}

type iamSettings struct {
	Tokens map[string]any `json:"tokens,omitempty"`
}

// Egress is exported only so that schemas see its fields where it is embedded.
type Egress struct {
	netpolicy.E2BNetwork
	DNSServers  []string       `json:"dnsServers,omitempty"`
	EgressProxy map[string]any `json:"egressProxy,omitempty"`
}

type networkSettings struct {
	Egress
	AllowPublicTraffic   *bool  `json:"allowPublicTraffic,omitempty"`
	MaskRequestHost      string `json:"maskRequestHost,omitempty"`
	HTTPSPorts           []int  `json:"httpsPorts,omitempty"`
	ExposeLocalhostPorts *bool  `json:"exposeLocalhostPorts,omitempty"`
}

// egressRequest is what a create or an update says of egress. A policy keeps it for echoing.
type egressRequest struct {
	Egress
	InternetAccess *bool `json:"allow_internet_access,omitempty"`
}

func (in egressRequest) compile() (*sandbox.NetworkPolicy, error) {
	switch {
	case in.EgressProxy != nil:
		return nil, notOffered("network.egressProxy")
	case len(in.DNSServers) > 0:
		return nil, sandbox.Invalid("network.dnsServers", "Sandbar does not support this: the host answers every DNS query, for the names that the rules allow")
	}
	// The core checks this too, but to encode the document can take many times its size.
	if err := sandbox.CheckNetworkDocumentSize("network", jsonbody.Size(in)); err != nil {
		return nil, err
	}
	document, _ := json.Marshal(in) // it came from JSON
	in.NoInternet = isFalse(in.InternetAccess)
	return netpolicy.E2B(in.E2BNetwork, document)
}

func (in *createRequest) refuseUnsupported() error {
	switch {
	case len(in.VolumeMounts) > 0:
		return notOffered("volumeMounts")
	case len(in.IAM.Tokens) > 0:
		return notOffered("iam")
	case in.MCP != nil:
		return notOffered("mcp")
	case in.PausedRetention != nil:
		return notOffered("pausedRetentionSeconds")
	case isFalse(in.Network.ExposeLocalhostPorts):
		return notOffered("network.exposeLocalhostPorts: false")
	}
	return nil
}

func (in *createRequest) lifecycle(fallback time.Duration) (*sandbox.Deadline, *sandbox.IdlePolicy, error) {
	timeout, err := seconds(in.Timeout, fallback)
	deadline, idle := &sandbox.Deadline{Length: timeout, Action: sandbox.Delete}, &sandbox.IdlePolicy{}
	if in.AutoPause {
		deadline.Action = sandbox.Suspend
		if isFalse(in.AutoPauseMemory) {
			deadline.Action = sandbox.Stop
		}
	}
	if in.AutoResume.Enabled {
		idle.WakeOn = []sandbox.Source{sandbox.SourceAccess}
		if isFalse(in.AutoPauseMemory) {
			err = sandbox.Invalid("autoResume", "needs the memory, which autoPauseMemory: false discards")
		}
	}
	return deadline, idle, err
}

func (in *createRequest) spec(timeout time.Duration) (control.Spec, error) {
	settings := &sandbox.TrafficPolicy{
		Insecure: isFalse(in.Secure), PublicByDefault: !isFalse(in.Network.AllowPublicTraffic),
		HostMask: in.Network.MaskRequestHost, HTTPSPorts: in.Network.HTTPSPorts,
	}
	if settings.Insecure && !settings.PublicByDefault {
		return control.Spec{}, sandbox.Invalid("secure", "must be true if network.allowPublicTraffic is false")
	}
	policy, networkErr := egressRequest{in.Network.Egress, in.InternetAccess}.compile()
	deadline, idle, lifecycleErr := in.lifecycle(timeout)
	saves, savesErr := in.diskSaves()
	return control.Spec{
		Env: in.EnvVars, Metadata: sandbox.TextMetadata(in.Metadata), Shape: sandbox.Shape{VCPU: in.CPUCount, MemoryMiB: in.MemoryMB},
		Network: orgs.NetworkSpec{Policy: policy}, Idle: idle, Deadline: deadline,
		Traffic: settings, DiskSaves: saves,
	}, cmp.Or(in.refuseUnsupported(), checkTraffic(settings), networkErr, lifecycleErr, savesErr)
}

// diskSaves reads the metadata, since the SDKs have no option for these choices.
func (in *createRequest) diskSaves() (sandbox.DiskSaves, error) {
	const intervalKey, lossKey = "sandbar_disk_save_interval", "sandbar_on_host_loss"
	interval, intervalErr := rest.DiskSaveInterval("metadata."+intervalKey, in.Metadata[intervalKey])
	restart, lossErr := rest.RestartsOnHostLoss("metadata."+lossKey, in.Metadata[lossKey])
	return sandbox.DiskSaves{Interval: interval, Restart: restart}, cmp.Or(intervalErr, lossErr)
}

// checkTraffic refuses settings that are malformed.
func checkTraffic(traffic *sandbox.TrafficPolicy) error {
	if len(traffic.HTTPSPorts) > sandbox.MaxExposures {
		return sandbox.Invalid("network.httpsPorts", "has %d ports; the limit is %d", len(traffic.HTTPSPorts), sandbox.MaxExposures)
	}
	for _, port := range traffic.HTTPSPorts {
		if port == envd.Port {
			return sandbox.Invalid("network.httpsPorts", "cannot hold %d, which is envd's port", envd.Port)
		}
		if err := sandbox.CheckPort("network.httpsPorts", port); err != nil {
			return err
		}
	}
	host := traffic.MaskedHost(1)
	if parsed, err := url.Parse("//" + host); err != nil || parsed.Host != host || len(host) > sandbox.MaxNameBytes {
		return sandbox.Invalid("network.maskRequestHost", "must be a host name with an optional port, in which ${PORT} stands for the sandbox's port")
	}
	return nil
}

func (a *API) create(timeout time.Duration) func(*rest.Call, *createRequest) (*connection, error) {
	return func(c *rest.Call, in *createRequest) (*connection, error) {
		w := a.waiter(c)
		spec, err := in.spec(timeout)
		if err != nil {
			return nil, err
		}
		if err := a.findSource(c, parseName(in.TemplateID), &spec); err != nil {
			return nil, err
		}
		req := keyedRequest(c, in)
		record, err := w.launch(req, spec)
		if err != nil {
			return nil, stopUnsafeRetry(c, req, err)
		}
		return a.renderConnection(c.Principal, record), nil
	}
}

// defaultTag is E2B's word for sandbox.DefaultTag.
const defaultTag = "default"

// name is a reference to a template or a snapshot. Its tag may be empty.
type name struct{ name, tag string }

func parseName(text string) (parsed name) {
	parsed.name, parsed.tag, _ = strings.Cut(text, ":")
	return parsed
}

func (n name) isSnapshotID() bool { return sandbox.CheckID("", sandbox.SnapshotPrefix, n.name) == nil }

// template is the reference in the core's terms.
func (n name) template() string {
	if n.tag == "" || n.tag == defaultTag {
		return n.name
	}
	return n.name + ":" + n.tag
}

// findSource gives spec either a template or a snapshot.
func (a *API) findSource(c *rest.Call, source name, spec *control.Spec) (err error) {
	if source.isSnapshotID() {
		spec.Snapshot = source.name
		return nil
	}
	spec.Resolved, err = a.control.ResolveForCreate(c.Context(), c.Principal.Org, source.template())
	switch sandbox.CodeOf(err) {
	case sandbox.CodeFailedPrecondition:
		return doesNotExist(source, err)
	case sandbox.CodeNotFound:
		named, listErr := a.control.SnapshotsNamed(c.Context(), c.Principal.Org, source.name, cmp.Or(source.tag, defaultTag), 1)
		if len(named) == 0 {
			return cmp.Or(listErr, doesNotExist(source, err))
		}
		spec.Snapshot = named[0].ID
		return nil
	}
	spec.Template = source.template()
	return err
}

// doesNotExist has the words by which clients know a build that they should wait for.
// While a template's first build runs, it is the template that is missing.
func doesNotExist(source name, cause error) error {
	if source.tag == "" && sandbox.CodeOf(cause) == sandbox.CodeNotFound {
		return cause
	}
	return sandbox.Errorf(sandbox.CodeNotFound, "tag '%s' does not exist for template '%s': %s",
		cmp.Or(source.tag, defaultTag), source.name, rest.Describe(cause).Message)
}
