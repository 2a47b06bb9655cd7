package fabric

import (
	"iter"
	"slices"
)

// A port that fails with most others need not be bad. It may lie behind a leaf without uplinks, in another fabric, or on
// another rail than was guessed. This file plans the trials that tell these apart.

// enoughWitnesses is how many working ports must have failed with a port before it is blamed. One alone can be chance.
const enoughWitnesses = 2

// planDoubts goes from what tells most to what tells least, since a port has only two trials in a round.
func (n *network) planDoubts(s *schedule) {
	for _, r := range n.rails {
		n.tryWithMainGroup(s, r)
	}
	for _, r := range n.rails {
		r.tryWeakSides(s)
	}
	// The first of these rounds shows most groups. From then on, one trial with a group tells more than one with a lone port.
	for _, r := range n.rails {
		n.tryStraysTogether(s, r, s.round == ringRounds+1)
		n.tryLoneNeighbours(s, r)
	}
	for _, r := range n.rails {
		n.tryOnOtherRails(s, r)
	}
	for _, r := range n.rails {
		n.tryStraysTogether(s, r, true)
	}
	for _, m := range n.members() {
		repeatLapses(s, m)
	}
}

// trialsToPart is how many must fail to show that two groups lie apart. The port of a larger group that is picked may
// itself lose some.
func trialsToPart(a, b *group) int {
	if a.isLone() && b.isLone() {
		return 1
	}
	return enoughWitnesses
}

// tries counts the trials between two groups that have failed, or that are planned.
func (n *network) tries(s *schedule, a, b *group) int {
	return n.failures[pairOf(a, b)] + s.between[pairOf(a, b)]
}

// tryWithMainGroup joins the parts into which dead ports have cut the ring, and gives each lone port its witnesses.
func (n *network) tryWithMainGroup(s *schedule, r *rail) {
	// More than a few failures between two groups are no chance.
	const enoughFailures = 4
	main := r.mainGroup()
	for _, g := range r.groups {
		if g == main {
			continue
		}
		isSettled := n.failures[pairOf(g, main)] >= enoughFailures
		if g.isLone() && !main.isLone() {
			isSettled = isSettled || len(witnessesOf(withGroup(g.members[0].attempts(), main))) >= enoughWitnesses
		}
		if !isSettled && s.addBetween(g, main) {
			s.addBetween(g, main)
		}
	}
}

func withGroup(attempts []attempt, g *group) []attempt {
	return filter(attempts, func(a attempt) bool { return a.partner.group == g })
}

// tryWeakSides is for the ports that work in one direction only, or slowly.
func (r *rail) tryWeakSides(s *schedule) {
	const enoughTrials = 4
	inGroups := filter(r.members, func(m *member) bool { return m.takesPart() && !m.group.isLone() })
	weak := r.weakPorts()
	for _, m := range inGroups {
		for _, one := range m.sides() {
			if one.isProven() {
				continue
			}
			inGroup := withGroup(one.attempts, m.group)
			wasRun := len(filter(inGroup, func(a attempt) bool { return a.Outcome != NotRun }))
			switch {
			case !one.passed() && len(witnessesOf(inGroup)) >= enoughWitnesses:
				for _, fellow := range one.untriedFellows(weak) {
					s.add(one, one.oppositeIn(fellow))
				}
			case !one.passed() && len(m.group.members) > 2, wasRun < enoughTrials:
				s.addWith(one, m.group.members)
			}
		}
	}
}

// untriedFellows returns those neighbours among some ports that fail in the same direction, and have not been tried
// with s. If such ports pass with each other, the fault is their switch's.
func (s *side) untriedFellows(weak []*member) []*member {
	alike := filter(weak, func(m *member) bool { return m == s.member || s.sameIn(m).isWeak() })
	return filter(neighboursOf(s.member, alike), func(m *member) bool {
		return !slices.ContainsFunc(s.with(s.oppositeIn(m)), attempt.failed)
	})
}

// neighboursOf returns the ports before and after one in a list, or all if it is not among them.
func neighboursOf(m *member, among []*member) []*member {
	at := slices.Index(among, m)
	if at < 0 {
		return among
	}
	return slices.Concat(among[max(at-1, 0):at], among[at+1:min(at+2, len(among))])
}

// tryStraysTogether tries each stray with those nearest to it that it has not met, since a switch mostly has nodes of
// one subnet, or with neighbouring names.
func (n *network) tryStraysTogether(s *schedule, r *rail, withLone bool) {
	strays := r.strays()
	hasMetAll := map[*group]bool{}
	// Each port first takes one partner, so that the first in the list do not use up their neighbours.
	for _, direction := range []func(*member) *side{func(m *member) *side { return m.send }, func(m *member) *side { return m.receive }} {
		for i, m := range strays {
			one := direction(m)
			if s.isBusy(one) || hasMetAll[m.group] || !m.group.isLone() && !one.passed() {
				continue
			}
			hasMetAll[m.group] = true
			for other := range nearest(strays, i) {
				if other.group == m.group || n.tries(s, m.group, other.group) >= trialsToPart(m.group, other.group) || other.group.isLone() && !withLone {
					continue
				}
				hasMetAll[m.group] = false
				partner := one.oppositeIn(other)
				if (other.group.isLone() || partner.passed()) && s.add(one, partner) {
					break
				}
			}
		}
	}
}

// tryLoneNeighbours adds the trials that a lone port needs in any case, before it can be blamed.
func (n *network) tryLoneNeighbours(s *schedule, r *rail) {
	strays := r.strays()
	for i := 1; i < len(strays); i++ {
		a, b := strays[i-1], strays[i]
		if a.group.isLone() && b.group.isLone() && n.tries(s, a.group, b.group) == 0 && !s.add(a.send, b.receive) {
			s.add(b.send, a.receive)
		}
	}
}

// nearest yields all members but one, by their distance from it.
func nearest(members []*member, from int) iter.Seq[*member] {
	return func(yield func(*member) bool) {
		for distance := 1; distance < len(members); distance++ {
			for _, i := range []int{from + distance, from - distance} {
				if i >= 0 && i < len(members) && !yield(members[i]) {
					return
				}
			}
		}
	}
}

func (n *network) tryOnOtherRails(s *schedule, r *rail) {
	for _, g := range r.groups {
		// After the ring alone, a group is mostly a part of it that dead ports have cut off.
		if g == r.mainGroup() && !g.isLone() || !g.isLone() && s.round == ringRounds+1 || !g.members[0].hasEvidence() {
			continue
		}
		// Each place gets one trial before any gets a second.
		places := n.otherPlacesFor(g, r)
		for tried := range enoughWitnesses {
			for _, other := range places {
				if n.tries(s, g, other) == tried && tried < trialsToPart(g, other) {
					s.addBetween(g, other)
				}
			}
		}
	}
}

// otherPlacesFor returns the groups of other rails in which a group may belong: those that have no port of its nodes.
func (n *network) otherPlacesFor(g *group, own *rail) (places []*group) {
	// Nodes of another kind mostly have their rails in reverse, or shifted. The search starts at the mirror image.
	mirror := len(n.rails) - 1 - slices.Index(n.rails, own)
	for _, r := range slices.Concat(n.rails[mirror:], n.rails[:mirror]) {
		if r == own || g.isLone() && n.hasWorkingPortOn(g.members[0].Node, r) {
			continue
		}
		for i, other := range r.groups {
			// On a rail of two nodes that both fail, either can be the odd one.
			if (!other.isLone() || i < 2 && r.mainGroup().isLone()) && !g.sharesNodeWith(other) {
				places = append(places, other)
			}
		}
	}
	return places
}

func (n *network) hasWorkingPortOn(node string, r *rail) bool {
	return slices.ContainsFunc(n.portsOf[node], func(m *member) bool { return m.takesPart() && !m.group.isLone() && m.group.rail == r })
}

// repeatLapses tries each pair once more that has failed although both work, which tells a bad path from chance.
func repeatLapses(s *schedule, m *member) {
	for _, a := range m.lapses() {
		if a.From == m.Port && len(filter(m.send.with(a.partner), func(a attempt) bool { return a.Outcome != NotRun })) == 1 {
			s.add(m.send, a.partner)
		}
	}
}
