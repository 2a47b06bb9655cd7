package pool

import (
	"fmt"
	"slices"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/problem"
	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
)

// poolProblems returns what is wrong with a pool that is not empty.
func (r *resolver) poolProblems(p *Pool) []problem.Problem {
	problems := slices.Concat(healthProblems(p), madProblems(p), gidProblems(p), r.blockProblems(p), mixedProblems(p), r.nicProblems(p))
	for _, key := range []api.Selector{api.IfNames, api.RdmaDevices, excludePrefix + api.IfNames, excludePrefix + api.RdmaDevices} {
		if hints := r.hints(p, key); len(hints) > 0 {
			problems = append(problems, p.problem(problem.LikelyTypo, fmt.Sprintf("has names in %s that match nothing", key), wording.List(hints))...)
		}
	}
	return problems
}

// problem returns a list of one problem, whose message goes on from the pool's name.
func (p *Pool) problem(reason, message, remedy string) []problem.Problem {
	return []problem.Problem{{Reason: reason, Pool: p.Name(), Message: "pool " + p.Name() + " " + message, Remedy: remedy}}
}

func healthProblems(p *Pool) (problems []problem.Problem) {
	if why := p.shortfall(); why != "" {
		return p.problem(problem.PoolUnhealthy, "is unhealthy: "+why, "bring the HCAs back, or lower minActiveHCAs")
	}
	fixPorts := "bring the ports up, or lower requireActive"
	if p.MinRate > 0 || p.MaxFlaps != nil {
		fixPorts = "repair the ports, or ask less with requireActive, minRate or maxFlaps"
	}
	if !p.PerHCA {
		if why := p.Unhealthy(); why != "" {
			return p.problem(problem.PoolUnhealthy, "is unhealthy: "+why, fixPorts)
		}
		return nil
	}
	if len(p.HCAs) == 0 {
		return p.problem(problem.PoolUnhealthy, "is unhealthy: all its HCAs are cordoned", uncordon)
	}
	for _, hca := range p.HCAs {
		if why := p.Only(hca).Unhealthy(); why != "" {
			problems = append(problems, p.problem(problem.PoolUnhealthy, "has an unhealthy HCA: "+why, fixPorts)...)
		}
	}
	return problems
}

func madProblems(p *Pool) []problem.Problem {
	isMAD := func(node host.Node) bool { return node.Access == api.AccessMAD }
	var without []string
	for _, hca := range p.HCAs {
		if hasInfiniBand(hca) && !slices.ContainsFunc(hca.Nodes, isMAD) {
			without = append(without, hca.Name)
		}
	}
	if len(without) == 0 || p.Access == api.AccessVerbs {
		return nil
	}
	return p.problem(problem.ModuleMissing,
		fmt.Sprintf("has access %s, but there is no umad node for %s, so pods cannot query the fabric", p.Access, wording.List(without)),
		`run "modprobe ib_umad", or set access to verbs`)
}

func hasInfiniBand(hca *host.HCA) bool {
	return slices.ContainsFunc(hca.Ports, func(port host.Port) bool { return port.LinkLayer == "InfiniBand" })
}

func gidProblems(p *Pool) []problem.Problem {
	var tightest host.Port
	for _, hca := range p.HCAs {
		for _, port := range hca.Ports {
			// iWARP has one GID, and needs no more.
			if port.GIDs > 1 && (tightest.GIDs == 0 || p.podsInGIDs(port) < p.podsInGIDs(tightest)) {
				tightest = port
			}
		}
	}
	room := p.podsInGIDs(tightest)
	if tightest.GIDs == 0 || p.RdmaHcaMax <= room {
		return nil
	}
	return p.problem(problem.GIDTableSmall,
		fmt.Sprintf("has %d shares, but a RoCE port's %d GIDs hold the addresses of at most %d pods", p.RdmaHcaMax, tightest.GIDs, room),
		fmt.Sprintf("lower rdmaHcaMax to %d if pods get addresses of their own on the HCA; hostNetwork pods need none", room))
}

// podsInGIDs returns how many macvlan pods a port's GID table holds. The port reserves one GID for each RoCE version,
// and every address takes as many. A pod has its own and, unless the pool's network has made the interface, the
// link-local one that IPv6 adds.
func (p *Pool) podsInGIDs(port host.Port) int {
	versions := 2
	if port.OnlyRoCEv2 {
		versions = 1
	}
	addresses := (port.GIDs - versions) / versions
	if p.Network != nil {
		// The parent is known to have one address.
		return max(addresses-1, 0)
	}
	return addresses / 2
}
