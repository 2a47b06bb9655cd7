package diagnosis

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// This file finds the settings of a node that send a pool's RoCE packets another way than its admin means.

// arpProblems names the rails that answer ARP for each other. A packet then comes to an HCA that lacks its GID, and is
// dropped. With a network, jobs use the pods' interfaces, which the hook has set right.
func (n *node) arpProblems(p *pool.Pool) (problems []problem.Problem) {
	if p.Network != nil {
		return nil
	}
	netdevsIn := map[netip.Prefix][]string{}
	for _, hca := range p.HCAs {
		for _, address := range hca.Addresses {
			subnet := address.Prefix.Masked()
			if subnet.Addr().Is4() && !slices.Contains(netdevsIn[subnet], address.Netdev) {
				netdevsIn[subnet] = append(netdevsIn[subnet], address.Netdev)
			}
		}
	}
	answersAny := func(netdev string) bool { return slices.Contains(n.Host.AnswersAnyARP, netdev) }
	for _, subnet := range slices.SortedFunc(maps.Keys(netdevsIn), netip.Prefix.Compare) {
		netdevs := netdevsIn[subnet]
		if len(netdevs) < 2 || !slices.ContainsFunc(netdevs, answersAny) {
			continue
		}
		problems = append(problems, poolProblem(p, problem.SharedSubnet,
			fmt.Sprintf("has the rails %s in one subnet, %s, and they answer ARP for each other, so packets can come to the wrong HCA", wording.List(netdevs), subnet),
			"set the sysctls net.ipv4.conf.all.arp_ignore=1 and arp_announce=2 on the node, or give the pool a network")...)
	}
	return problems
}

// classProblems names the ports on which the pool's dscp has no effect.
func classProblems(p *pool.Pool) (problems []problem.Problem) {
	for _, hca := range p.HCAs {
		for _, port := range hca.Ports {
			if p.DSCP == nil || port.TrafficClass == nil || *port.TrafficClass/4 == *p.DSCP {
				continue
			}
			forced := *port.TrafficClass / 4
			problems = append(problems, poolProblem(p, problem.ClassOverridden,
				fmt.Sprintf("has dscp %d, but port %d of %s sends all RoCE in the traffic class %d, which is DSCP %d", *p.DSCP, port.Number, hca.Name, *port.TrafficClass, forced),
				fmt.Sprintf("set dscp: %d, or write -1 to /sys/class/infiniband/%s/tc/%d/traffic_class", forced, hca.Name, port.Number))...)
		}
	}
	return problems
}
