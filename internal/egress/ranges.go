package egress

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// neverOpen holds instance metadata, the guests' own link, and what is no
// server's address. Not even the operator can open these.
var neverOpen = prefixes("0.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4", "240.0.0.0/4")

// internal is closed unless the operator opens it.
var internal = prefixes(
	"10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "172.16.0.0/12", "192.0.0.0/24",
	"192.88.99.0/24", "192.168.0.0/16", "198.18.0.0/15",
)

const ownAddrsLifetime = 10 * time.Second

func prefixes(texts ...string) []netip.Prefix {
	parsed := make([]netip.Prefix, len(texts))
	for i, text := range texts {
		parsed[i] = netip.MustParsePrefix(text)
	}
	return parsed
}

// ranges are the addresses that are closed whatever a tenant says.
type ranges struct {
	open, deny []netip.Prefix
	listOwn    func() ([]netip.Addr, error)

	mu     sync.Mutex
	own    []netip.Addr
	listed time.Time
}

func newRanges(open, deny []netip.Prefix, listOwn func() ([]netip.Addr, error)) *ranges {
	return &ranges{open: open, deny: deny, listOwn: listOwn}
}

// closed says why addr is closed, or returns "".
func (r *ranges) closed(addr netip.Addr) string {
	addr = addr.Unmap()
	holds := func(prefix netip.Prefix) bool { return prefix.Contains(addr) }
	switch {
	// Refusing all of IPv6 covers each way of wrapping an IPv4 address in it.
	case !addr.Is4():
		return "only IPv4 is routed"
	case slices.ContainsFunc(neverOpen, holds):
		return "the address is link-local or reserved"
	case slices.ContainsFunc(r.deny, holds):
		return "the operator has closed the address"
	// Opening the network that a host sits in must not open the host.
	case slices.Contains(r.open, netip.PrefixFrom(addr, addr.BitLen())):
		return ""
	case slices.ContainsFunc(internal, holds) && !slices.ContainsFunc(r.open, holds):
		return "the address is internal"
	case r.mayBeOwn(addr):
		return "the address is the host's own"
	}
	return ""
}

// mayBeOwn is true of every address until the host's have once been listed.
func (r *ranges) mayBeOwn(addr netip.Addr) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.listed) > ownAddrsLifetime {
		if own, err := r.listOwn(); err == nil {
			r.own, r.listed = own, time.Now()
		}
	}
	return r.listed.IsZero() || slices.Contains(r.own, addr)
}

func interfaceAddrs() ([]netip.Addr, error) {
	assigned, err := net.InterfaceAddrs()
	var addrs []netip.Addr
	for _, address := range assigned {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil {
			addrs = append(addrs, prefix.Addr())
		}
	}
	return addrs, err
}
