// Package routing asks the kernel which routes a node uses on one rail.
//
// The hook makes a pod's routes from these. The driver reads them too, to foresee what those routes would cover.
package routing

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rdma-shared/rdma-shared-driver/internal/netlist"
	"github.com/rdma-shared/rdma-shared-driver/pkg/blocks"
)

// These are the lowest addresses that the kernel looks up in its tables. It takes 0.0.0.0 and :: for loopback.
var (
	firstIPv4 = netip.MustParseAddr("1.0.0.0")
	firstIPv6 = netip.MustParseAddr("100::")
)

// Rail is a netdev of the node, and the address that the node sends from on it.
type Rail struct {
	Node   *netlink.Handle
	Link   int
	Source netip.Addr
}

// Routes returns the routes that RDMA from the node takes on the rail. A node can have a million, so it keeps only those
// to a destination that is wanted, and of the others all or none: all if there are at most mostOthers.
//
// Which table counts depends on rules, metrics and VRFs. So the tables only suggest destinations, and the kernel is
// asked how it would reach each.
func (r Rail) Routes(wanted func(netip.Prefix) bool, mostOthers int) ([]blocks.Route, error) {
	destinations, err := netlist.RetryInterrupted(func() ([]netip.Prefix, error) { return r.destinations(wanted, mostOthers) })
	if err != nil {
		return nil, fmt.Errorf("list the node's routes: %w", err)
	}
	rules, err := netlist.RetryInterrupted(func() ([]netlink.Rule, error) { return r.Node.RuleList(Family(r.Source)) })
	if err != nil {
		return nil, fmt.Errorf("list the node's routing rules: %w", err)
	}
	// A rule can send part of a destination to another table, so that part counts as a destination of its own.
	ruled := map[netip.Prefix]bool{}
	for _, rule := range rules {
		if rule.Dst != nil {
			ruled[Prefix(rule.Dst)] = true
			destinations = append(destinations, Prefix(rule.Dst))
		}
	}
	slices.SortFunc(destinations, netip.Prefix.Compare)
	var routes []blocks.Route
	for _, to := range slices.Compact(destinations) {
		used, err := r.routeTo(to)
		if err != nil {
			return nil, fmt.Errorf("look up the node's route to %s: %w", to, err)
		}
		if used.To == to || used.To.IsValid() && ruled[to] {
			routes = append(routes, blocks.Route{To: to, Gateway: used.Gateway})
		}
	}
	return routes, nil
}

// destinations lists all tables, since a node with several rails often keeps their routes in tables of their own.
func (r Rail) destinations(wanted func(netip.Prefix) bool, mostOthers int) ([]netip.Prefix, error) {
	// Only with strict checks does the kernel leave out the routes of other netdevs. The library's other lists fail them.
	if err := r.Node.SetStrictCheck(true); err != nil {
		return nil, err
	}
	defer func() { _ = r.Node.SetStrictCheck(false) }()
	var kept, others []netip.Prefix
	// The library's own filter on the netdev would drop the routes with several next hops.
	filter := &netlink.Route{LinkIndex: r.Link, Table: unix.RT_TABLE_UNSPEC, Type: unix.RTN_UNICAST}
	err := r.Node.RouteListFilteredIter(Family(r.Source), filter, netlink.RT_FILTER_TABLE, func(route netlink.Route) bool {
		to := Prefix(route.Dst)
		switch {
		case to.Addr().Is6() && (to.Addr().IsLinkLocalUnicast() || to.Addr().IsMulticast()):
			// Every interface gets these by itself.
		case wanted(to):
			kept = append(kept, to)
		case len(others) <= mostOthers:
			others = append(others, to)
		}
		return true
	})
	if len(others) > mostOthers {
		return kept, err
	}
	return append(kept, others...), err
}

// routeTo returns the route to those addresses of a destination that have no narrower one, or the zero Route.
func (r Rail) routeTo(to netip.Prefix) (blocks.Route, error) {
	first := to.Addr()
	switch {
	case first.Is4() && first.Less(firstIPv4):
		first = firstIPv4
	case first.Is6() && first.Less(firstIPv6):
		first = firstIPv6
	}
	route, err := r.routeFrom(first, to)
	if err != nil || route.To.IsValid() || to.IsSingleIP() {
		return route, err
	}
	// The kernel gives no extent for a blackhole, so one at the first address would hide the whole destination.
	secondHalf := blocks.Last(netip.PrefixFrom(to.Addr(), to.Bits()+1)).Next()
	return r.routeFrom(secondHalf, to)
}

// routeFrom looks at the addresses of a destination from one on, and steps over those that have a narrower route.
func (r Rail) routeFrom(address netip.Addr, to netip.Prefix) (blocks.Route, error) {
	for to.Contains(address) {
		route, isUnicast, err := r.lookUp(address)
		if err != nil || !route.To.IsValid() {
			return blocks.Route{}, err
		}
		if route.To.Bits() <= to.Bits() && isUnicast {
			return route, nil
		}
		address = blocks.Last(route.To).Next()
	}
	return blocks.Route{}, nil
}

// Prefix converts from the netlink library's type.
func Prefix(network *net.IPNet) netip.Prefix {
	address, _ := netip.AddrFromSlice(network.IP)
	bits, _ := network.Mask.Size()
	return netip.PrefixFrom(address.Unmap(), bits)
}

// IPNet converts to the netlink library's type.
func IPNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}

// Family returns that of an address, as the netlink library calls it.
func Family(address netip.Addr) int {
	if address.Is6() {
		return netlink.FAMILY_V6
	}
	return netlink.FAMILY_V4
}
