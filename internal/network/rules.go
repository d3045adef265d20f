package network

import (
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

const (
	proxyPort = 15001
	dnsPort   = 53

	// newFlowsPerSecond bounds a guest's share of the host's connection tracking.
	newFlowsPerSecond = 1000

	tcpSYN, tcpRST, tcpACK = 0x02, 0x04, 0x10

	icmpUnreachable     = 3
	icmpPortUnreachable = 3
	icmpProhibited      = 13

	conntrackDestinationNAT = 1 << 5
)

// clause is part of a rule: a match or an action.
type clause = []expr.Any

// installRules loads the ruleset into the calling thread's namespace. It never
// changes afterwards: policy is applied by whoever holds the listeners.
func installRules() error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	table := conn.AddTable(&nftables.Table{Name: "sandbar", Family: nftables.TableFamilyIPv4})
	chain := func(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority *nftables.ChainPriority) func(...clause) {
		added := conn.AddChain(&nftables.Chain{Table: table, Name: name, Type: kind, Hooknum: hook, Priority: priority})
		return func(clauses ...clause) {
			conn.AddRule(&nftables.Rule{Table: table, Chain: added, Exprs: slices.Concat(clauses...)})
		}
	}
	var (
		tcp, udp, icmp = protocol(unix.IPPROTO_TCP), protocol(unix.IPPROTO_UDP), protocol(unix.IPPROTO_ICMP)
		toDNS          = transport(2, binaryutil.BigEndian.PutUint16(dnsPort)...)
		// "ct state new" would also match a restored guest's stale segments.
		opening = tcpFlags(tcpSYN|tcpACK, tcpSYN)
		accept  = clause{&expr.Verdict{Kind: expr.VerdictAccept}}
		drop    = clause{&expr.Verdict{Kind: expr.VerdictDrop}}
	)

	rule := chain("source", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nftables.ChainPriorityRaw)
	rule(field(expr.PayloadBaseNetworkHeader, 12, expr.CmpOpNeq, guestIP.AsSlice()), drop)

	rule = chain("divert", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, nftables.ChainPriorityNATDest)
	rule(udp, toDNS, redirect(dnsPort))
	rule(tcp, opening, toDNS, redirect(dnsPort))
	rule(tcp, opening, toGateway(expr.CmpOpNeq), redirect(proxyPort))

	// Filtered before routing, which would drop the rest without a word.
	rule = chain("admit", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nftables.ChainPriorityFilter)
	rule(conntrack(expr.CtKeySTATE, expr.CtStateBitESTABLISHED), accept)
	rule(clause{&expr.Limit{
		Type: expr.LimitTypePkts, Over: true, Unit: expr.LimitTimeSecond,
		Rate: newFlowsPerSecond, Burst: 2 * newFlowsPerSecond,
	}}, drop)
	rule(conntrack(expr.CtKeySTATUS, conntrackDestinationNAT), accept)
	rule(udp, toGateway(expr.CmpOpEq), toDNS, accept)
	rule(tcp, opening, toGateway(expr.CmpOpEq), toDNS, accept)
	rule(tcp, clause{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}})
	rule(clause{&expr.Reject{Type: unix.NFT_REJECT_ICMP_UNREACH, Code: icmpProhibited}})

	// With no listener the kernel answers a SYN with a reset numbered zero, and
	// a query with "port unreachable". Dropping those makes the guest try again,
	// and needs no clean-up from a hostd that was killed.
	rule = chain("wait", nftables.ChainTypeFilter, nftables.ChainHookOutput, nftables.ChainPriorityRaw)
	for _, port := range []uint16{proxyPort, dnsPort} {
		fromPort := transport(0, binaryutil.BigEndian.PutUint16(port)...)
		rule(tcp, fromPort, tcpFlags(tcpRST|tcpACK, tcpRST|tcpACK), transport(4, 0, 0, 0, 0), untracked(), drop)
	}
	rule(icmp, transport(0, icmpUnreachable, icmpPortUnreachable), drop)

	return conn.Flush()
}

func protocol(number byte) clause {
	return clause{
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{number}},
	}
}

func field(base expr.PayloadBase, offset uint32, op expr.CmpOp, value []byte) clause {
	return clause{
		&expr.Payload{DestRegister: 1, Base: base, Offset: offset, Len: uint32(len(value))}, //nolint:gosec // At most four bytes.
		&expr.Cmp{Op: op, Register: 1, Data: value},
	}
}

func transport(offset uint32, value ...byte) clause {
	return field(expr.PayloadBaseTransportHeader, offset, expr.CmpOpEq, value)
}

func toGateway(op expr.CmpOp) clause {
	return field(expr.PayloadBaseNetworkHeader, 16, op, gatewayIP.AsSlice())
}

func tcpFlags(mask, want byte) clause {
	return clause{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 13, Len: 1},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 1, Mask: []byte{mask}, Xor: []byte{0}},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{want}},
	}
}

// conntrack matches if any of bits is set in the flow's key.
func conntrack(key expr.CtKey, bits uint32) clause {
	zero := make([]byte, 4)
	return clause{
		&expr.Ct{Key: key, Register: 1},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: binaryutil.NativeEndian.PutUint32(bits), Xor: zero},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: zero},
	}
}

// untracked tells the kernel's own resets from those of the reject rule, which
// are born attached to the flow that they refuse.
func untracked() clause {
	return conntrack(expr.CtKeySTATE, expr.CtStateBitINVALID)
}

func redirect(port uint16) clause {
	return clause{
		&expr.Immediate{Register: 1, Data: binaryutil.BigEndian.PutUint16(port)},
		&expr.Redir{RegisterProtoMin: 1},
	}
}
