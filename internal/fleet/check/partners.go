package check

import (
	"maps"
	"slices"

	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
)

// farPartners is enough for two of them to reach each other, where one is bad.
const farPartners = 3

// borrowPartners adds the neighbours of each node by name. Those are the likeliest to be of the same kind and to hang on
// the same switch, so they tell a bad port from a switch that is cut off. There are two, since with one a failure could
// be that of either end.
func (c *checker) borrowPartners(offering map[string]*node) {
	usable := slices.DeleteFunc(slices.Collect(maps.Values(offering)), func(n *node) bool { return n.obstacle != "" })
	slices.SortFunc(usable, func(a, b *node) int { return wording.CompareNames(a.name, b.name) })
	chosen := map[*node]bool{}
	for _, n := range c.nodes {
		chosen[n] = true
	}
	borrow := func(n *node) {
		if !chosen[n] && !n.borrowed {
			n.borrowed = true
			c.nodes = append(c.nodes, n)
		}
	}
	for i, n := range usable {
		if chosen[n] {
			borrow(usable[(i+1)%len(usable)])
			borrow(usable[(i+len(usable)-1)%len(usable)])
		}
	}
	if !c.WithPartners || !slices.ContainsFunc(usable, func(n *node) bool { return chosen[n] }) {
		return
	}
	// Without these, the nodes of a leaf that is cut off would pass among themselves.
	rest := slices.DeleteFunc(usable, func(n *node) bool { return chosen[n] || n.borrowed })
	count := min(len(rest), farPartners)
	if count == 0 {
		return
	}
	// They lie evenly apart, so that no two are likely to hang on one switch.
	first := c.random.IntN(len(rest))
	for i := range count {
		n := rest[(first+i*len(rest)/count)%len(rest)]
		n.standsFor = len(rest)/count - 1
		borrow(n)
	}
}
