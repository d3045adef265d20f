package mcp

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"sandbar/internal/sandbox"
)

// denyAll is sent even though it is the service's default: without a policy a
// sandbox takes its template's, and the agent chooses the template.
const denyAll = `{"version": "v1", "egress": {"default_action": "deny"}}`

// network is what this server's sandboxes may reach.
type network struct {
	policy   json.RawMessage
	profiles []string
	open     bool
	allowed  []string
	// fingerprint tells sandboxes that were made under other rules.
	fingerprint string
}

// newNetwork checks the policy now, while the person who wrote it is looking.
func newNetwork(policy json.RawMessage, profiles []string) (network, error) {
	if len(policy) == 0 {
		policy = json.RawMessage(denyAll)
	}
	// Only the service knows which credential references exist.
	compiled, err := sandbox.CompileNativeNetwork(policy, func(reference string) (string, error) { return reference, nil })
	if err != nil {
		return network{}, fmt.Errorf("check the network policy: %w", err)
	}
	n := network{policy: policy, profiles: slices.Sorted(slices.Values(profiles)), open: compiled.Default == sandbox.NetworkAllow}
	for _, rule := range compiled.Rules {
		if rule.Action == sandbox.NetworkAllow {
			n.allowed = append(n.allowed, string(rule.To))
		}
	}
	for _, profile := range n.profiles {
		n.allowed = append(n.allowed, "the hosts of "+profile)
	}
	compact, err := json.Marshal([]any{policy, n.profiles})
	n.fingerprint = fmt.Sprintf("%.8x", sha256.Sum256(compact))
	return n, err
}

func (n network) reachesOut() bool { return n.open || len(n.allowed) > 0 }

func (n network) describe() string {
	const fixed = " Only the user can change that, with the flags of 'sandbar mcp'."
	switch {
	case n.open:
		return "Sandboxes can reach the internet, but for what the user has denied."
	case n.reachesOut():
		return "Sandboxes can reach only " + strings.Join(n.allowed, ", ") + "." + fixed
	}
	return "Sandboxes have no network access, so packages cannot be downloaded." + fixed
}
