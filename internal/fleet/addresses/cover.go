package addresses

import (
	"net/netip"
	"slices"

	"github.com/rdma-shared/rdma-shared-driver/pkg/blocks"
)

// group is some addresses of nodes in order, each with the length of its subnet, and a prefix that holds them.
type group struct {
	nodes []netip.Prefix
	hosts netip.Prefix
}

// groupOf takes the smallest prefix that holds the nodes. On IPv6 that has their whole /64s.
func groupOf(nodes []netip.Prefix) group {
	hosts := blocks.Single(nodes[0].Addr())
	if hosts.Addr().Is6() {
		hosts = netip.PrefixFrom(hosts.Addr(), blocks.IPv6Bits).Masked()
	}
	for !hosts.Contains(nodes[len(nodes)-1].Addr()) {
		hosts = doubled(hosts)
	}
	return group{nodes, hosts}
}

func doubled(prefix netip.Prefix) netip.Prefix {
	return netip.PrefixFrom(prefix.Addr(), prefix.Bits()-1).Masked()
}

// size returns the number of addresses in an IPv4 prefix.
func size(prefix netip.Prefix) int64 { return 1 << (32 - prefix.Bits()) }

func (g group) canSplit() bool { return groupOf(g.nodes[:1]).hosts != g.hosts }

// cover is groups that lie apart, in order. Each becomes an entry.
type cover []group

// split replaces a group by those of its two halves, which leave out the addresses that no node has around them.
func (c cover) split(i int) cover {
	g := c[i]
	firstHalf := netip.PrefixFrom(g.hosts.Addr(), g.hosts.Bits()+1)
	middle := slices.IndexFunc(g.nodes, func(node netip.Prefix) bool { return !firstHalf.Contains(node.Addr()) })
	return slices.Replace(c, i, i+1, groupOf(g.nodes[:middle]), groupOf(g.nodes[middle:]))
}

// widen doubles a group's prefix, which takes in the groups that then lie within it.
func (c cover) widen(i int) cover {
	wider := group{hosts: doubled(c[i].hosts)}
	first := slices.IndexFunc(c, func(g group) bool { return wider.hosts.Overlaps(g.hosts) })
	end := first
	for end < len(c) && wider.hosts.Overlaps(c[end].hosts) {
		wider.nodes = append(wider.nodes, c[end].nodes...)
		end++
	}
	return slices.Concat(c[:first], cover{wider}, c[end:])
}

func (c cover) size() (addresses int64) {
	for _, g := range c {
		addresses += size(g.hosts)
	}
	return addresses
}

// largest returns the index of the group with the shortest prefix.
func (c cover) largest() (index int) {
	for i, g := range c {
		if g.hosts.Bits() < c[index].hosts.Bits() {
			index = i
		}
	}
	return index
}
