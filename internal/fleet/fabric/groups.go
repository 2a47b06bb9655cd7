package fabric

import (
	"cmp"
	"slices"
)

// group is ports that trials have shown to lie in one network, directly or through others. A port that has passed with
// nobody is a group of its own.
type group struct {
	id      int
	members []*member
	nodes   map[string]bool
	// weight counts the nodes that it has, and those that they stand for.
	weight int
	// rail is the one that most of its members were expected on.
	rail *rail
}

// groupPair has the group with the lower id first.
type groupPair struct{ first, second *group }

func pairOf(a, b *group) groupPair {
	if a.id > b.id {
		return groupPair{b, a}
	}
	return groupPair{a, b}
}

func (g *group) isLone() bool { return len(g.members) == 1 }

// isPlane is false for a group with two ports of one node, which spines have joined from several rails.
func (g *group) isPlane() bool { return len(g.nodes) == len(g.members) }

func (g *group) sharesNodeWith(other *group) bool {
	if len(g.members) > len(other.members) {
		g, other = other, g
	}
	return slices.ContainsFunc(g.members, func(m *member) bool { return other.nodes[m.Node] })
}

// circle is ports that should all pass with each other.
type circle struct {
	*group
	// onRail is nil in a plane.
	onRail *rail
}

// circle keeps the rails of a group apart that has several, since not all traffic between rails need pass.
func (m *member) circle() circle {
	if m.group == nil || m.group.isPlane() {
		return circle{group: m.group}
	}
	return circle{m.group, m.rail}
}

// mainGroup returns nil for a rail none of whose ports takes part.
func (r *rail) mainGroup() *group {
	if len(r.groups) == 0 {
		return nil
	}
	return r.groups[0]
}

// strays returns the members that have been tried, and are not known to reach the rail's main group.
func (r *rail) strays() []*member {
	return filter(r.members, func(m *member) bool { return m.takesPart() && m.group != r.mainGroup() && m.hasEvidence() })
}

// weakPorts returns those that have passed, and have a weak side.
func (r *rail) weakPorts() []*member {
	return filter(r.members, func(m *member) bool {
		return m.takesPart() && !m.group.isLone() && (m.send.isWeak() || m.receive.isWeak())
	})
}

func (n *network) members() (members []*member) {
	for _, r := range n.rails {
		members = append(members, filter(r.members, (*member).takesPart)...)
	}
	return members
}

// regroup takes in the outcomes of a round.
func (n *network) regroup() {
	for _, r := range n.rails {
		for _, m := range r.members {
			m.group = nil
		}
	}
	members := n.members()
	for id, m := range members {
		if m.group == nil {
			gather(m, id)
		}
	}
	n.failures = map[groupPair]int{}
	for _, m := range members {
		for _, a := range m.send.pathFailures() {
			n.failures[pairOf(m.group, a.partner.group)]++
		}
	}
	for _, r := range n.rails {
		r.rankGroups()
	}
}

// gather makes the group of a member. A port that has dropped out still joins those that it has passed with.
func gather(first *member, id int) {
	g := &group{id: id}
	first.group = g
	for queue := []*member{first}; len(queue) > 0; queue = queue[1:] {
		m := queue[0]
		if m.takesPart() {
			g.members = append(g.members, m)
			g.weight += 1 + m.StandsFor
		}
		for _, one := range m.sides() {
			for _, a := range one.attempts {
				if a.passed() && a.partner.group == nil {
					a.partner.group = g
					queue = append(queue, a.partner.member)
				}
			}
		}
	}
	g.nodes = make(map[string]bool, len(g.members))
	for _, m := range g.members {
		g.nodes[m.Node] = true
	}
	g.rail, _ = commonest(g.members, func(m *member) *rail { return m.rail })
}

// rankGroups puts a lone port after all that have a partner, whatever it stands for.
func (r *rail) rankGroups() {
	r.groups = nil
	rank := map[*group]int{}
	for _, inGroup := range groupBy(filter(r.members, (*member).takesPart), func(m *member) *group { return m.group }) {
		g := inGroup[0].group
		r.groups = append(r.groups, g)
		for _, m := range inGroup {
			switch {
			case !g.isLone():
				rank[g] += 1 + m.StandsFor
			case !m.hasEvidence():
				rank[g] = -1
			}
		}
	}
	slices.SortStableFunc(r.groups, func(a, b *group) int { return cmp.Compare(rank[b], rank[a]) })
}
