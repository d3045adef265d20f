package egress

import (
	"crypto/sha256"
	"net/netip"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"sandbar/internal/sandbox"
)

// aliasRange is reserved, so no real server has an address in it.
var aliasRange = netip.MustParsePrefix("240.0.0.0/5")

const maxAliases = 1024

// aliasOf derives the address that stands for name in a guest. Guests keep
// these across snapshots and upgrades, so the derivation must never change.
func aliasOf(name string) netip.Addr {
	sum := sha256.Sum256([]byte(name))
	return netip.AddrFrom4([4]byte{240 | sum[0]&7, sum[1], sum[2], sum[3]})
}

// aliases maps the addresses that one guest was given back to their names.
type aliases struct {
	mu    sync.Mutex
	names *simplelru.LRU[netip.Addr, string]
}

func newAliases() *aliases { return &aliases{names: newLRU[netip.Addr, string](maxAliases)} }

// assign returns name's alias: aliasOf(name), unless another name holds that.
func (a *aliases) assign(name string) netip.Addr {
	a.mu.Lock()
	defer a.mu.Unlock()
	for seed := name; ; seed += "." {
		alias := aliasOf(seed)
		if holder, taken := a.names.Peek(alias); !taken || holder == name {
			a.names.Add(alias, name)
			return alias
		}
	}
}

// name returns "" for an alias that was given out elsewhere, unless it stands
// for one of the exact domains that the rules mention.
func (a *aliases) name(alias netip.Addr, domains []sandbox.Destination) string {
	a.mu.Lock()
	name, ok := a.names.Get(alias)
	a.mu.Unlock()
	if ok {
		return name
	}
	for _, domain := range domains {
		if !domain.IsWildcard() && aliasOf(string(domain)) == alias {
			return string(domain)
		}
	}
	return ""
}
