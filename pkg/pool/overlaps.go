package pool

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/rdma-shared/rdma-shared-driver/pkg/blocks"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
)

// OtherNetwork is one that pods reach over their ordinary interface, and that no route over a rail may cover.
type OtherNetwork struct {
	Prefix netip.Prefix
	// Name has the prefix in it, as in "the cluster's Services 10.96.0.0/12".
	Name string
}

// CoveredNetwork is another network, and the route of a pod that would lead it over a rail.
type CoveredNetwork struct {
	OtherNetwork
	Route netip.Prefix
	Rail  Rail
}

// checkOverlaps finds the other networks that lie in a pool's ranges, and whether a pod's route would cover one.
func (r *resolver) checkOverlaps(p *Pool) {
	if len(p.Rails()) == 0 {
		return
	}
	p.OtherNetworks = slices.Concat(r.clusterNetworks(p), r.nodeNetworks(p))
	if len(p.OtherNetworks) > 0 {
		p.Covered = r.firstCovered(p)
	}
}

func (r *resolver) firstCovered(p *Pool) *CoveredNetwork {
	for _, rail := range p.Rails() {
		for _, route := range rail.Range.FabricRoutes(rail.Parent.Prefix, r.Host.Routes[rail.Parent], p.Ranges()) {
			for _, other := range p.OtherNetworks {
				if route.To.Overlaps(other.Prefix) {
					return &CoveredNetwork{other, route.To, rail}
				}
			}
		}
	}
	return nil
}

// clusterNetworks returns those that overlap a hosts or a pods, since a pod can have routes into both.
func (r *resolver) clusterNetworks(p *Pool) (found []OtherNetwork) {
	add := func(what string, prefixes []netip.Prefix) {
		for _, prefix := range prefixes {
			if p.overlapsPods(prefix) || p.overlapsHosts(prefix) {
				found = append(found, OtherNetwork{prefix, what + " " + prefix.String()})
			}
		}
	}
	if r.Node != nil {
		add("the cluster's Services", r.Node.Services)
		add("the node's pod network", r.Node.PodNetworks)
	}
	// This address can also be a node's, and so lie within an IPv4 hosts.
	server := blocks.Single(r.Host.APIServer)
	isNamed := slices.ContainsFunc(found, func(other OtherNetwork) bool { return other.Prefix.Overlaps(server) })
	if p.overlapsPods(server) && !isNamed {
		found = append(found, OtherNetwork{server, "the API server's address " + r.Host.APIServer.String()})
	}
	return found
}

// nodeNetworks returns those that overlap a pods, but for the fabric itself, whose subnet may hold the pods.
func (r *resolver) nodeNetworks(p *Pool) (found []OtherNetwork) {
	rails := p.Rails()
	for _, address := range r.Host.Addresses {
		// A node may have an address among the pods on their own rail, to reach them. That must only lie in another's block.
		isAmongPods := func(rail Rail) bool {
			return rail.Parent.Netdev == address.Netdev && !rail.Block().Contains(address.Prefix.Addr())
		}
		if slices.ContainsFunc(rails, isAmongPods) || address.Prefix.Addr().Is6() && r.isOfIPv6Fabric(address) {
			continue
		}
		network := address.Prefix.Masked()
		alone := blocks.Single(address.Prefix.Addr())
		inRailSubnet := slices.ContainsFunc(rails, func(rail Rail) bool { return rail.Parent.Prefix.Masked() == network })
		if alone.Addr().Is4() && (inRailSubnet || p.overlapsHosts(alone)) {
			network = alone
		}
		if p.overlapsPods(network) {
			found = append(found, OtherNetwork{network, fmt.Sprintf("the node's %s on %s", address.Prefix, address.Netdev)})
		}
	}
	// Some CNI plugins show their pod network only as routes. A route to all of a pods, or to more, is no such network.
	for _, to := range r.Host.OtherRoutes {
		within := slices.ContainsFunc(p.Ranges(), func(entry blocks.Range) bool {
			return entry.AllPods().Overlaps(to) && to.Bits() > entry.AllPods().Bits()
		})
		if within && !slices.ContainsFunc(r.Host.Addresses, func(a host.Address) bool { return a.Prefix.Masked() == to }) {
			found = append(found, OtherNetwork{to, "the node's route to " + to.String()})
		}
	}
	return found
}

// isOfIPv6Fabric reports whether an address of the node is no sign of another network, though it lies among the pods.
// That holds in the subnet of any RoCE HCA, and for a single address, such as the one that a BGP speaker has on loopback.
func (r *resolver) isOfIPv6Fabric(address host.Address) bool {
	inSameSubnet := func(ofHCA host.Address) bool { return ofHCA.Prefix.Contains(address.Prefix.Addr()) }
	return address.Prefix.IsSingleIP() || slices.ContainsFunc(r.Host.HCAs, func(hca host.HCA) bool {
		return slices.ContainsFunc(hca.Addresses, inSameSubnet)
	})
}

func (p *Pool) overlapsPods(prefix netip.Prefix) bool {
	return slices.ContainsFunc(p.Ranges(), func(entry blocks.Range) bool { return entry.AllPods().Overlaps(prefix) })
}

func (p *Pool) overlapsHosts(prefix netip.Prefix) bool {
	return slices.ContainsFunc(p.Ranges(), func(entry blocks.Range) bool { return entry.Hosts.Overlaps(prefix) })
}
