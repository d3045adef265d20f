package sandbox

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"
)

// Destination is an address range ("192.0.2.0/24"), a domain ("example.com"),
// every name below a domain ("*.example.com") or every name ("*"), in the
// canonical form that ParseDestination gives.
type Destination string

// Everywhere is every address that a guest can reach.
const Everywhere Destination = "0.0.0.0/0"

const maxDomainLength = 253

var (
	domainPattern = regexp.MustCompile(`^([A-Za-z0-9_-]{1,63}\.)*[A-Za-z0-9_-]{1,63}$`)
	// A numeric last label is a mistyped address, or one in a disguise.
	numericDomainPattern = regexp.MustCompile(`(^|\.)[0-9]+$`)
)

// CanonicalDomain lowers name and drops its final dot. It reports false for
// anything but an ASCII domain name.
func CanonicalDomain(name string) (string, bool) {
	name = strings.TrimSuffix(name, ".")
	if len(name) > maxDomainLength || !domainPattern.MatchString(name) || numericDomainPattern.MatchString(name) {
		return "", false
	}
	return strings.ToLower(name), true
}

// ParseDestination reads an address, a CIDR range, a domain or a wildcard.
// Its error names field.
func ParseDestination(field, text string) (Destination, error) {
	if addr, err := netip.ParseAddr(text); err == nil && addr.Zone() == "" {
		return rangeDestination(netip.PrefixFrom(addr, addr.BitLen())), nil
	}
	if prefix, err := netip.ParsePrefix(text); err == nil {
		return rangeDestination(prefix), nil
	}
	if text == "*" {
		return "*", nil
	}
	parent, wildcard := strings.CutPrefix(text, "*.")
	name, ok := CanonicalDomain(parent)
	if !ok {
		return "", Invalid(field, "%.80q is not an IP address, a CIDR range, an ASCII domain or *.domain", text)
	}
	if wildcard {
		name = "*." + name
	}
	return Destination(name), nil
}

// ParseDestinations is ParseDestination for each item of a list.
func ParseDestinations(field string, texts []string) ([]Destination, error) {
	if len(texts) > MaxNetworkRules {
		return nil, Invalid(field, "has %d entries; the limit is %d", len(texts), MaxNetworkRules)
	}
	var destinations []Destination
	for i, text := range texts {
		to, err := ParseDestination(fmt.Sprintf("%s[%d]", field, i), text)
		if err != nil {
			return nil, err
		}
		destinations = append(destinations, to)
	}
	return destinations, nil
}

func rangeDestination(prefix netip.Prefix) Destination {
	const mappedBits = 96
	if prefix = prefix.Masked(); prefix.Addr().Is4In6() {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-mappedBits)
	}
	return Destination(prefix.String())
}

// IsAddress reports whether d is an address range.
func (d Destination) IsAddress() bool { return strings.Contains(string(d), "/") }

// IsWildcard reports whether d stands for many names.
func (d Destination) IsWildcard() bool { return strings.HasPrefix(string(d), "*") }

// MatchesName reports whether d covers a canonical name. A wildcard covers
// names at any depth, but not its parent.
func (d Destination) MatchesName(name string) bool {
	if suffix, ok := strings.CutPrefix(string(d), "*"); ok {
		return name != "" && strings.HasSuffix(name, suffix)
	}
	return name != "" && name == string(d)
}

// MatchesAddr reports whether d is a range that holds addr.
func (d Destination) MatchesAddr(addr netip.Addr) bool {
	if !d.IsAddress() {
		return false
	}
	prefix, err := netip.ParsePrefix(string(d))
	return err == nil && prefix.Contains(addr.Unmap())
}
