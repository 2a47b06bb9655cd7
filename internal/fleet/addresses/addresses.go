// Package addresses tells which addresses the pods of a pool get on all nodes, and which routes the fabric needs for
// them. It also works out the entries of a pool's network.
package addresses

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/rdma-shared/rdma-shared-driver/internal/report"
	"github.com/rdma-shared/rdma-shared-driver/pkg/blocks"
)

// Reports are those of the nodes' drivers, by the node's name.
type Reports map[string]*report.Report

// Rail is one HCA of one node. Its JSON is a stable format.
type Rail struct {
	Node   string `json:"node"`
	HCA    string `json:"hca"`
	Parent string `json:"parent"`
	// Address is the node's, with the length of its subnet.
	Address netip.Prefix `json:"address"`
	// Subnet is that of the pods, and Block is the part of it in which those of this node are.
	Subnet netip.Prefix `json:"subnet"`
	Block  netip.Prefix `json:"block"`
}

// Route is one that the fabric must have. Its JSON is a stable format.
type Route struct {
	To netip.Prefix `json:"to"`
	// Link is the subnet of the nodes. The route belongs on the router's interface in that.
	Link netip.Prefix `json:"link"`
	// Via is a node's address. It is absent where the pods are the router's neighbours.
	Via netip.Addr `json:"via,omitzero"`
}

// RailsOf returns those of a pool, in the order of the nodes.
func RailsOf(pool string, reports Reports) (rails []Rail) {
	for _, node := range slices.Sorted(maps.Keys(reports)) {
		network := reports[node].Pool(pool).Network
		if network == nil {
			continue
		}
		for _, reported := range network.Rails {
			rail := Rail{Node: node, HCA: reported.HCA, Parent: reported.Parent}
			// The driver has written both.
			rail.Address, _ = netip.ParsePrefix(reported.Address)
			rail.Block, _ = netip.ParsePrefix(reported.Block)
			rail.Subnet = rail.Block
			i := slices.IndexFunc(network.Addresses, func(entry report.Range) bool { return blocks.Range(entry).Serves(rail.Address) })
			if i >= 0 && !blocks.IsPointToPoint(rail.Address) {
				rail.Subnet = blocks.Range(network.Addresses[i]).Subnet(rail.Address)
			}
			rails = append(rails, rail)
		}
	}
	return rails
}

// RoutesFor returns one route for all nodes of a subnet, and one for each point-to-point link. Pods that lie in their
// node's own subnet, as all on IPv6 do, need none.
func RoutesFor(rails []Rail) (routes []Route) {
	for _, rail := range rails {
		route := Route{To: rail.Subnet, Link: rail.Address.Masked()}
		if blocks.IsPointToPoint(rail.Address) {
			route.Via = rail.Address.Addr()
		}
		if route.To != route.Link {
			routes = append(routes, route)
		}
	}
	slices.SortFunc(routes, func(a, b Route) int { return cmp.Or(a.To.Compare(b.To), a.Link.Compare(b.Link)) })
	return slices.Compact(routes)
}

// Owners returns the rails that may have an address, of a pod or of the node. There are several for an HCA on a bond,
// and where the nodes share an IPv6 /64.
func Owners(rails []Rail, address netip.Addr) []Rail {
	ofNode := slices.DeleteFunc(slices.Clone(rails), func(rail Rail) bool { return rail.Address.Addr() != address })
	if len(ofNode) > 0 {
		return ofNode
	}
	return slices.DeleteFunc(slices.Clone(rails), func(rail Rail) bool { return !rail.Block.Contains(address) })
}
