package sandbox

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// The values of NetworkPolicy.Dialect.
const (
	NetworkDialectNative = "native"
	NetworkDialectE2B    = "e2b"
)

const httpsPort = 443

var credentialMethods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}

type nativeNetwork struct {
	Version string `json:"version"`
	Egress  struct {
		DefaultAction NetworkAction       `json:"default_action"`
		Allow         []nativeDestination `json:"allow"`
		Deny          []nativeDestination `json:"deny"`
	} `json:"egress"`
	Interception    string                 `json:"tls_interception"`
	Exemptions      []nativeDestination    `json:"tls_interception_exemptions"`
	CredentialRules []nativeCredentialRule `json:"network_credential_rules"`
}

type nativeDestination struct {
	IP       string `json:"ip"`
	CIDR     string `json:"cidr"`
	Domain   string `json:"domain"`
	Wildcard string `json:"wildcard_domain"`
}

type nativeCredentialRule struct {
	ID          string `json:"rule_id"`
	Destination struct {
		Host       string `json:"exact_host"`
		Port       *int   `json:"port"`
		PathPrefix string `json:"path_prefix"`
	} `json:"destination"`
	Bindings []struct {
		Header    string `json:"header_name"`
		Reference string `json:"credential_reference_id"`
	} `json:"credential_header_bindings"`
	Methods []string `json:"supported_http_methods"`
}

// SecretLocator gives the ARN behind one of the caller's credential references.
type SecretLocator func(referenceID string) (arn string, err error)

// CompileNativeNetwork compiles the native API's policy document. Addresses
// come before domains, and within each, denies before allows. An error from
// locate is wrapped; with a nil locate no reference exists.
func CompileNativeNetwork(document []byte, locate SecretLocator) (*NetworkPolicy, error) {
	native, err := decodeNativeNetwork(document)
	if err != nil {
		return nil, err
	}
	policy := &NetworkPolicy{
		Default: native.Egress.DefaultAction, Intercept: native.Interception == "on",
		Dialect: NetworkDialectNative, Document: string(document),
	}
	denied, err := nativeDestinations("egress.deny", native.Egress.Deny)
	if err != nil {
		return nil, err
	}
	allowed, err := nativeDestinations("egress.allow", native.Egress.Allow)
	if err != nil {
		return nil, err
	}
	rules := slices.Concat(networkRules(NetworkDeny, denied), networkRules(NetworkAllow, allowed))
	for _, addresses := range []bool{true, false} {
		for _, rule := range rules {
			if rule.To.IsAddress() == addresses {
				policy.Rules = append(policy.Rules, rule)
			}
		}
	}
	if policy.Exemptions, err = nativeDestinations("tls_interception_exemptions", native.Exemptions); err != nil {
		return nil, err
	}
	for i, credential := range native.CredentialRules {
		field := fmt.Sprintf("network_credential_rules[%d]", i)
		if credential.ID == "" || slices.ContainsFunc(policy.HeaderRules, func(r HeaderRule) bool { return r.ID == credential.ID }) {
			return nil, Invalid(field+".rule_id", "is required, and must be unique")
		}
		rule, err := credential.compile(field)
		if err != nil {
			return nil, err
		}
		if err := rule.locateSecrets(field, locate); err != nil {
			return nil, err
		}
		policy.HeaderRules = append(policy.HeaderRules, rule)
	}
	return policy.validated()
}

func decodeNativeNetwork(document []byte) (*nativeNetwork, error) {
	const field = "network_policy"
	if len(document) > MaxNetworkDocumentBytes {
		return nil, Invalid(field, "is %d bytes; the limit is %d", len(document), MaxNetworkDocumentBytes)
	}
	var native nativeNetwork
	decoder := json.NewDecoder(bytes.NewReader(document))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&native); err != nil {
		return nil, Invalid(field, "%v", err)
	}
	switch {
	case !json.Valid(document):
		return nil, Invalid(field, "has text after its end")
	case native.Version != "" && native.Version != "v1":
		return nil, Invalid("version", "must be v1, not %.40q", native.Version)
	case !native.Egress.DefaultAction.known():
		return nil, Invalid("egress.default_action", "must be allow or deny, not %.40q", native.Egress.DefaultAction)
	case !slices.Contains([]string{"", "off", "on"}, native.Interception):
		return nil, Invalid("tls_interception", "must be on or off, not %.40q", native.Interception)
	case len(native.CredentialRules) > 0 && native.Interception != "on":
		return nil, Invalid("network_credential_rules", `need tls_interception to be "on"`)
	case len(native.CredentialRules) > MaxHeaderRules:
		return nil, Invalid("network_credential_rules", "has %d rules; the limit is %d", len(native.CredentialRules), MaxHeaderRules)
	}
	return &native, nil
}

func nativeDestinations(field string, list []nativeDestination) ([]Destination, error) {
	var destinations []Destination
	for i, native := range list {
		to, err := native.compile(fmt.Sprintf("%s[%d]", field, i))
		if err != nil {
			return nil, err
		}
		destinations = append(destinations, to)
	}
	return destinations, nil
}

func (d nativeDestination) compile(field string) (Destination, error) {
	given := slices.DeleteFunc([]string{d.IP, d.CIDR, d.Domain, d.Wildcard}, func(text string) bool { return text == "" })
	if len(given) != 1 {
		return "", Invalid(field, "needs exactly one of ip, cidr, domain and wildcard_domain")
	}
	text := given[0]
	to, err := ParseDestination(field, text)
	if err != nil {
		return "", err
	}
	key, value := "domain", d.Domain
	switch {
	case to.IsWildcard():
		key, value = "wildcard_domain", d.Wildcard
	case strings.Contains(text, "/"):
		key, value = "cidr", d.CIDR
	case to.IsAddress():
		key, value = "ip", d.IP
	}
	if value == "" {
		return "", Invalid(field, "%q belongs under the key %s", text, key)
	}
	return to, nil
}

func (c nativeCredentialRule) compile(field string) (HeaderRule, error) {
	host, ok := CanonicalDomain(c.Destination.Host)
	rule := HeaderRule{ID: c.ID, Host: Destination(host), Port: httpsPort, PathPrefix: c.Destination.PathPrefix, Methods: c.Methods}
	if c.Destination.Port != nil {
		rule.Port = *c.Destination.Port
	}
	unknown := func(method string) bool { return !slices.Contains(credentialMethods, method) }
	switch {
	case !ok:
		return rule, Invalid(field+".destination.exact_host", "%.80q is not a domain", c.Destination.Host)
	case rule.Port == 0:
		return rule, Invalid(field+".destination.port", "0 is not between 1 and 65535")
	case len(c.Methods) == 0 || slices.ContainsFunc(c.Methods, unknown):
		return rule, Invalid(field+".supported_http_methods", "needs one or more of %s", strings.Join(credentialMethods, ", "))
	case len(c.Bindings) == 0:
		return rule, Invalid(field+".credential_header_bindings", "needs at least one header")
	}
	for _, binding := range c.Bindings {
		rule.Headers = append(rule.Headers, RuleHeader{Name: binding.Header, Value: []HeaderPart{{Reference: binding.Reference}}})
	}
	return rule, rule.validate(field)
}

func (r HeaderRule) locateSecrets(field string, locate SecretLocator) error {
	for i, header := range r.Headers {
		field := fmt.Sprintf("%s.credential_header_bindings[%d].credential_reference_id", field, i)
		part := &header.Value[0]
		if part.Reference == "" || locate == nil {
			return Invalid(field, "%.80q is not a credential reference", part.Reference)
		}
		var err error
		if part.Secret, err = locate(part.Reference); err != nil {
			return fmt.Errorf("%s: %w", field, err)
		}
	}
	return nil
}
