package pool

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/rdma-shared/rdma-shared-driver/internal/blocks"
	"github.com/rdma-shared/rdma-shared-driver/internal/problem"
	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
)

const (
	chooseFreeRange = "give pods a range that nothing else uses, such as 198.18.0.0/15"
	// mostAvoided bounds the hook's arguments. A range can hold a CNI's route to each of thousands of nodes.
	mostAvoided = 32
)

// otherNetwork is one that pods reach over their ordinary interface, and that no route over a rail may cover.
type otherNetwork struct {
	prefix netip.Prefix
	// name has the prefix in it.
	name string
}

// checkOverlaps finds the other networks that lie in a pool's ranges, and whether a pod's route would cover one.
func (r *resolver) checkOverlaps(p *Pool) {
	if len(p.Rails()) == 0 {
		return
	}
	others := slices.Concat(r.clusterNetworks(p), r.nodeNetworks(p))
	for _, other := range others[:min(len(others), mostAvoided)] {
		p.avoid = append(p.avoid, other.prefix)
	}
	p.harm = r.firstCovered(p, others)
	for _, entry := range p.ranges() {
		var names []string
		for _, other := range others {
			if entry.Pods.Overlaps(other.prefix) {
				names = append(names, other.name)
			}
		}
		if len(names) > 0 {
			p.overlaps = append(p.overlaps, fmt.Sprintf("has pods %s, which overlaps %s", entry.Pods, wording.List(names)))
		}
	}
}

func (r *resolver) firstCovered(p *Pool, others []otherNetwork) string {
	if len(others) == 0 {
		return ""
	}
	for _, rail := range p.Rails() {
		for _, route := range rail.Range.FabricRoutes(rail.Parent.Prefix, r.Host.Routes[rail.Parent], p.ranges()) {
			if i := slices.IndexFunc(others, func(other otherNetwork) bool { return route.To.Overlaps(other.prefix) }); i >= 0 {
				return fmt.Sprintf("a pod's route to %s over %s would cut it off from %s", route.To, rail.Parent.Netdev, others[i].name)
			}
		}
	}
	return ""
}

// clusterNetworks returns those that overlap a hosts or a pods, since a pod can have routes into both.
func (r *resolver) clusterNetworks(p *Pool) (found []otherNetwork) {
	add := func(what string, prefixes []netip.Prefix) {
		for _, prefix := range prefixes {
			if p.overlapsPods(prefix) || p.overlapsHosts(prefix) {
				found = append(found, otherNetwork{prefix, what + " " + prefix.String()})
			}
		}
	}
	if r.node != nil {
		add("the cluster's Services", r.node.Services)
		add("the node's pod network", r.node.PodNetworks)
	}
	// This address can also be a node's, and so lie within hosts.
	server := netip.PrefixFrom(r.Host.APIServer, r.Host.APIServer.BitLen())
	isNamed := slices.ContainsFunc(found, func(other otherNetwork) bool { return other.prefix.Overlaps(server) })
	if p.overlapsPods(server) && !isNamed {
		found = append(found, otherNetwork{server, "the API server's address " + r.Host.APIServer.String()})
	}
	return found
}

// nodeNetworks returns those that overlap a pods, but for the fabric itself, whose subnet may hold the pods.
func (r *resolver) nodeNetworks(p *Pool) (found []otherNetwork) {
	rails := p.Rails()
	for _, address := range r.Host.Addresses {
		// A node may have an address among the pods on their own rail, to reach them. That must only lie in another's block.
		isAmongPods := func(rail Rail) bool {
			return rail.Parent.Netdev == address.Netdev && !rail.block().Contains(address.Prefix.Addr())
		}
		if slices.ContainsFunc(rails, isAmongPods) {
			continue
		}
		network := address.Prefix.Masked()
		alone := netip.PrefixFrom(address.Prefix.Addr(), address.Prefix.Addr().BitLen())
		inRailSubnet := slices.ContainsFunc(rails, func(rail Rail) bool { return rail.Parent.Prefix.Masked() == network })
		if inRailSubnet || p.overlapsHosts(alone) {
			network = alone
		}
		if p.overlapsPods(network) {
			found = append(found, otherNetwork{network, fmt.Sprintf("the node's %s on %s", address.Prefix, address.Netdev)})
		}
	}
	// Some CNI plugins show their pod network only as routes. A route to all of a pods, or to more, is no such network.
	for _, to := range r.Host.OtherRoutes {
		within := slices.ContainsFunc(p.ranges(), func(entry blocks.Range) bool { return entry.Pods.Overlaps(to) && to.Bits() > entry.Pods.Bits() })
		if within && !slices.ContainsFunc(r.Host.Addresses, func(a host.Address) bool { return a.Prefix.Masked() == to }) {
			found = append(found, otherNetwork{to, "the node's route to " + to.String()})
		}
	}
	return found
}

func (p *Pool) overlapsPods(prefix netip.Prefix) bool {
	return slices.ContainsFunc(p.ranges(), func(entry blocks.Range) bool { return entry.Pods.Overlaps(prefix) })
}

func (p *Pool) overlapsHosts(prefix netip.Prefix) bool {
	return slices.ContainsFunc(p.ranges(), func(entry blocks.Range) bool { return entry.Hosts.Overlaps(prefix) })
}

func (r *resolver) overlapProblems(p *Pool) (problems []problem.Problem) {
	for _, message := range p.overlaps {
		problems = append(problems, p.problem(problem.RangeOverlap, message, chooseFreeRange)...)
	}
	if len(p.Rails()) > 0 && r.node != nil && r.node.ServicesUnknown != "" {
		problems = append(problems, p.problem(problem.ServicesUnknown,
			"may overlap the cluster's Services, whose ranges cannot be read: "+r.node.ServicesUnknown,
			`let the driver list servicecidrs, as the chart does`)...)
	}
	return problems
}
