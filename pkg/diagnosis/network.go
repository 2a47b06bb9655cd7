package diagnosis

import (
	"fmt"

	"github.com/rdma-shared/rdma-shared-driver/internal/report"
	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

const chooseFreeRange = "give pods a range that nothing else uses, such as 198.18.0.0/15"

const narrowHosts = "narrow hosts to the rails' own ranges, with several entries if need be"

const useIPvlan = "set type: ipvlan in its network, and give the switches the routes that \"kubectl rdma addresses\" prints; " +
	"or take network out, so that jobs send from the node's address"

const giveParent = "give the HCA's netdev, or a bond or VLAN on it, an address within hosts; or correct network.addresses"

func withoutParent(hca *host.HCA) string { return hca.Name + " has no address within network's hosts" }

// parentProblems has a problem for each HCA that new pods do not get, since its parent is missing or down.
func parentProblems(p *pool.Pool) (problems []problem.Problem) {
	for _, rejection := range p.Rejected {
		if rejection.Selector != report.NetworkCheck {
			continue
		}
		message := fmt.Sprintf("leaves out %s, on which pods can get no interface: network wants %s, and the HCA has %s",
			rejection.HCA, wording.List(rejection.Wanted), wording.List(rejection.Actual))
		problems = append(problems, poolProblem(p, problem.NoParent, message, giveParent)...)
	}
	for _, hca := range p.HCAs {
		if parent := p.DownParent(hca); parent != "" {
			message := fmt.Sprintf("gives new pods no %s, since its parent %s is down", hca.Name, parent)
			problems = append(problems, poolProblem(p, problem.ParentDown, message, "set it up, and check its cable")...)
		}
	}
	return problems
}

// blockProblems has a problem for each block that has fewer addresses for pods than the pool has shares.
func (n *node) blockProblems(p *pool.Pool) (problems []problem.Problem) {
	for _, rail := range p.Rails() {
		if rail.Range.IsIPv6() {
			continue
		}
		reserved := rail.Range.Reserved(rail.Parent.Prefix, n.Host.Routes[rail.Parent])
		room := rail.Range.Size() - len(reserved)
		if room >= p.RdmaHcaMax {
			continue
		}
		message := fmt.Sprintf("has %d shares, but the block %s of %s holds only %d pods: a gateway or an end of the subnet takes %s",
			p.RdmaHcaMax, rail.Block(), rail.HCA, room, wording.ListFunc(len(reserved), func(i int) string { return reserved[i].String() }))
		remedy := fmt.Sprintf("lower rdmaHcaMax to %d, or give the node another address on %s", room, rail.Parent.Netdev)
		problems = append(problems, poolProblem(p, problem.BlockShort, message, remedy)...)
	}
	return problems
}

func (n *node) overlapProblems(p *pool.Pool) (problems []problem.Problem) {
	for _, entry := range p.Ranges() {
		var names []string
		for _, other := range p.OtherNetworks {
			if entry.Pods.Overlaps(other.Prefix) {
				names = append(names, other.Name)
			}
		}
		if len(names) > 0 {
			message := fmt.Sprintf("has pods %s, which overlaps %s", entry.Pods, wording.List(names))
			problems = append(problems, poolProblem(p, problem.RangeOverlap, message, chooseFreeRange)...)
		}
	}
	if len(p.Rails()) > 0 && n.Node != nil && n.Node.ServicesUnknown != "" {
		problems = append(problems, poolProblem(p, problem.ServicesUnknown,
			"may overlap the cluster's Services, whose ranges cannot be read: "+n.Node.ServicesUnknown,
			`let the driver list servicecidrs, as the chart does`)...)
	}
	return problems
}

func gidProblems(p *pool.Pool) []problem.Problem {
	var tightest host.Port
	for _, hca := range p.HCAs {
		for _, port := range hca.Ports {
			// iWARP has one GID, and needs no more.
			if port.GIDs > 1 && (tightest.GIDs == 0 || podsInGIDs(p, port) < podsInGIDs(p, tightest)) {
				tightest = port
			}
		}
	}
	room := podsInGIDs(p, tightest)
	if tightest.GIDs == 0 || p.RdmaHcaMax <= room {
		return nil
	}
	return poolProblem(p, problem.GIDTableSmall,
		fmt.Sprintf("has %d shares, but a RoCE port's %d GIDs hold the addresses of at most %d pods", p.RdmaHcaMax, tightest.GIDs, room),
		fmt.Sprintf("lower rdmaHcaMax to %d if pods get addresses of their own on the HCA; hostNetwork pods need none", room))
}

// podsInGIDs returns how many macvlan pods a port's GID table holds. The port reserves one GID for each RoCE version,
// and every address takes as many. A pod has its own and, unless the pool's network has made the interface for IPv4, the
// link-local one that IPv6 adds.
func podsInGIDs(p *pool.Pool, port host.Port) int {
	versions := 2
	if port.OnlyRoCEv2 {
		versions = 1
	}
	addresses := (port.GIDs - versions) / versions
	// With a network, the parent is known to have one address.
	switch {
	case p.Network.IsIPv6():
		return max(addresses-1, 0) / 2
	case p.Network != nil:
		return max(addresses-1, 0)
	default:
		return addresses / 2
	}
}
