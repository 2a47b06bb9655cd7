package plan

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
	"github.com/rdma-shared/rdma-shared-driver/pkg/blocks"
)

// ranges returns the entries of all pools' networks in the new config.
func (p *planner) ranges() (all []blocks.Range) {
	for _, pool := range p.pools {
		if pool.Network == nil {
			continue
		}
		for _, entry := range pool.Network.Addresses {
			all = append(all, blocks.Range(entry))
		}
	}
	return all
}

func hasNetwork(pool api.Pool) bool { return pool.Network != nil }

// networkFlags tell a node's driver of the cluster's networks that lie in the new ranges. The others cannot matter.
func (p *planner) networkFlags(node string) (flags []string) {
	ranges := p.ranges()
	add := func(flag string, networks []string) {
		for _, text := range networks {
			network, _ := netip.ParsePrefix(text) // The API server has checked it.
			if slices.ContainsFunc(ranges, func(r blocks.Range) bool { return r.Pods.Overlaps(network) || r.Hosts.Overlaps(network) }) {
				flags = append(flags, flag+"="+text)
			}
		}
	}
	add("--services", p.services)
	add("--pod-network", p.view.Nodes[node].Spec.PodCIDRs)
	return flags
}

// remappings has a change for each new entry that would give a block of a pool in use to another node or rail.
func (p *planner) remappings(inUse report.Pool) (changes []Change) {
	if inUse.Network == nil {
		return nil
	}
	for _, entry := range p.ranges() {
		if slices.ContainsFunc(inUse.Network.Rails, func(rail report.Rail) bool { return movesBlock(entry, rail) }) {
			detail := fmt.Sprintf("{hosts: %s, pods: %s} gives other nodes addresses that running pods may have; "+
				"take a pods that does not overlap the present one, or delete the pool's pods first", entry.Hosts, entry.Pods)
			changes = append(changes, Change{inUse.Name, remapped, detail})
		}
	}
	return changes
}

func movesBlock(entry blocks.Range, rail report.Rail) bool {
	// The driver has written both.
	block, _ := netip.ParsePrefix(rail.Block)
	node, _ := netip.ParsePrefix(rail.Address)
	return entry.Moves(block, node.Addr())
}
