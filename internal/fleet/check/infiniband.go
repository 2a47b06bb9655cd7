package check

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/fabric"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/podcheck"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
)

// choosePartitions gives each limited member the one of its full keys that most other nodes have too.
func (c *checker) choosePartitions() {
	var limited []*port
	nodesWith := map[string][]string{}
	for _, n := range c.nodes {
		for _, p := range n.ports {
			if !p.isLimited {
				continue
			}
			limited = append(limited, p)
			for _, key := range p.fullKeys() {
				nodesWith[key.Key] = slices.Compact(append(nodesWith[key.Key], n.name))
			}
		}
	}
	// A limited member that is alone has only full members for partners.
	if !slices.ContainsFunc(limited, func(p *port) bool { return p.Node != limited[0].Node }) {
		return
	}
	for _, p := range limited {
		for _, key := range p.fullKeys() {
			if len(nodesWith[key.Key]) > max(1, len(nodesWith[p.partition.Key])) {
				p.partition = key
			}
		}
		if p.partition.Key == "" {
			p.settle(fabric.Untested, "it is a limited member of the default partition, and shares no full key with another node: ask the fabric's owner for one")
		}
	}
}

func (p *port) fullKeys() []report.PKey {
	return slices.DeleteFunc(slices.Clone(p.reported.FullPKeys), func(key report.PKey) bool { return key.Port != p.Number })
}

// useInfiniBand has perftest send a global route header, which every port accepts and some need, such as VFs.
func (p *port) useInfiniBand(seen *podcheck.Port) {
	p.RDMAMTU = seen.MTU
	p.options += " -x 0"
	if p.partition.Key != "" {
		p.options += fmt.Sprintf(" --pkey_index=%d", p.partition.Index)
		p.Fabric += " " + p.partition.Key
	}
}

// completeFabrics is for the InfiniBand ports that no pod has seen, and whose subnet is so not known. They go with most
// others, and do not look like a rail of their own that is down as a whole.
func (c *checker) completeFabrics() {
	counts := map[string]int{}
	var unseen []*port
	usual := podcheck.InfiniBand
	for _, n := range c.nodes {
		for _, p := range n.ports {
			switch {
			case p.Fabric == podcheck.InfiniBand:
				unseen = append(unseen, p)
			case strings.HasPrefix(p.Fabric, podcheck.InfiniBand):
				counts[p.Fabric]++
				if counts[p.Fabric] > counts[usual] {
					usual = p.Fabric
				}
			}
		}
	}
	for _, p := range unseen {
		p.Fabric = usual
	}
}
