package blocks

import (
	"net/netip"
	"slices"
)

// Route is a route over one rail.
type Route struct {
	To netip.Prefix
	// Gateway is the zero Addr for neighbours. That of an IPv4 route can be IPv6, as with BGP unnumbered.
	Gateway netip.Addr
}

// FabricRoutes returns the routes of a pod's main table on one rail. They lead to the pods of all ranges of its pool,
// as the node's routes lead to those pods' nodes. They lead to the nodes too if the pod lies in its own node's
// subnet, since only then can nodes answer it.
//
// node is the node's address on the rail, which lies in r.Hosts, and ofNode are its routes there.
func (r Range) FabricRoutes(node netip.Prefix, ofNode []Route, all []Range) (routes []Route) {
	// Several routes can cover all nodes of a range, and the node uses the narrowest.
	narrowestFirst := slices.SortedStableFunc(slices.Values(ofNode), func(a, b Route) int { return b.To.Bits() - a.To.Bits() })
	added := map[netip.Prefix]bool{}
	add := func(to netip.Prefix, gateway netip.Addr) {
		if !added[to] {
			added[to] = true
			routes = append(routes, Route{to, gateway})
		}
	}
	for _, route := range slices.Insert(narrowestFirst, 0, Route{To: node.Masked()}) {
		for _, entry := range all {
			if !route.To.Overlaps(entry.Hosts) {
				continue
			}
			add(entry.Scaled(route.To), route.Gateway)
			if r.SharesSubnet(node) {
				add(narrower(route.To, entry.Hosts), route.Gateway)
			}
		}
	}
	return routes
}

func narrower(a, b netip.Prefix) netip.Prefix {
	if a.Bits() > b.Bits() {
		return a
	}
	return b
}

// Reserved returns the addresses of a node's IPv4 block that no pod can have: the gateways of the node's routes, and the
// first and the last address of the pods' subnet, unless that has no others.
func (r Range) Reserved(node netip.Prefix, ofNode []Route) (reserved []netip.Addr) {
	if subnet := r.Subnet(node); subnet.Bits() < 31 && !IsPointToPoint(node) {
		reserved = append(reserved, subnet.Addr(), Last(subnet))
	}
	for _, route := range ofNode {
		reserved = append(reserved, route.Gateway)
	}
	block := r.Block(node.Addr())
	reserved = slices.DeleteFunc(reserved, func(address netip.Addr) bool { return !block.Contains(address) })
	slices.SortFunc(reserved, netip.Addr.Compare)
	return slices.Compact(reserved)
}
