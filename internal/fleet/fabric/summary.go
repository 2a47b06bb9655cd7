package fabric

import (
	"fmt"
	"slices"
)

// sumUp returns the lines that speak for many ports of the rail, and marks those ports.
func (r *rail) sumUp() (faults []RailFault) {
	for _, g := range r.groups {
		if fault, found := r.judgeGroup(g); found {
			faults = append(faults, fault)
		}
	}
	if fault, found := r.judgeWhole(); found {
		faults = append(faults, fault)
	}
	return faults
}

func (r *rail) faultOf(members []*member, verdict Verdict, cause string) RailFault {
	fault := RailFault{HCA: r.name(), Ports: len(r.members), Verdict: verdict, Cause: cause}
	for _, m := range members {
		fault.Nodes = append(fault.Nodes, m.Node)
	}
	if verdict.IsBad() {
		fault.Bad = len(members)
	}
	return fault
}

// judgeGroup is for ports that reach each other, and not the rest of the rail.
func (r *rail) judgeGroup(g *group) (RailFault, bool) {
	if g.isLone() {
		return RailFault{}, false
	}
	members := filter(g.members, func(m *member) bool { return m.rail == r })
	unreached, unrouted := unreachedFrom(members)
	weight := 0
	for _, other := range unreached {
		weight += other.weight
	}
	switch {
	case weight >= g.weight:
		const cause = "they reach each other, and not the rest: check their switch's uplinks. If they are a fabric of their own, give them a pool of their own"
		for _, m := range members {
			if !m.verdict.IsBad() {
				m.finding = finding{verdict: Suspect, cause: fmt.Sprintf("it is one of %d ports of its rail; %s", len(members), cause)}
				m.withRail = true
			}
		}
		return r.faultOf(members, Suspect, cause), true
	case slices.Contains(unrouted, r.mainGroup()):
		return r.faultOf(members, OK, "they are a fabric of their own, with no route to the rest"), true
	default:
		return RailFault{}, false
	}
}

// unreachedFrom returns the other groups on their rail with which some ports of one group have failed. They are unrouted
// if that was always for lack of a route.
func unreachedFrom(members []*member) (unreached, unrouted []*group) {
	for _, m := range members {
		for _, a := range slices.Concat(m.send.pathFailures(), m.receive.pathFailures()) {
			other := a.partner.group
			if a.partner.rail != m.rail || other == m.group || other.isLone() || slices.Contains(unreached, other) {
				continue
			}
			switch {
			case m.group.isPlane() && other.isPlane() && m.group.sharesNodeWith(other):
				// These are two planes, and the guess at some node's rails was wrong.
			case m.mayReach(a.partner.Port):
				unreached = append(unreached, other)
			default:
				unrouted = append(unrouted, other)
			}
		}
	}
	return unreached, filter(unrouted, func(g *group) bool { return !slices.Contains(unreached, g) })
}

// judgeWhole is for a rail most of whose ports are bad alike. Two bad ports are only a pair.
func (r *rail) judgeWhole() (RailFault, bool) {
	bad := filter(r.members, func(m *member) bool { return m.verdict.IsBad() && !m.withRail })
	cause, _ := commonest(bad, func(m *member) string { return m.ofRail })
	// A port that shows another cause itself, such as being down, needs its own mending.
	alike := filter(bad, func(m *member) bool { return m.takesPart() || m.ofRail == cause })
	// A port that is down shows that also where no pod runs, so there the untested ones count as sound.
	judged := r.members
	if slices.ContainsFunc(alike, (*member).takesPart) {
		judged = filter(judged, func(m *member) bool { return m.verdict != Untested })
	}
	if len(alike) <= 2 || 2*len(alike) <= len(judged) {
		return RailFault{}, false
	}
	// Among so many bad partners, a port can have met too few others for a verdict of its own.
	alike = append(alike, filter(r.members, func(m *member) bool {
		return m.takesPart() && m.verdict == Untested && slices.ContainsFunc(m.attempts(), attempt.failed)
	})...)
	for _, m := range alike {
		m.withRail = true
		// So many ports do not break at once, and they must not be cordoned for the fault of a switch.
		if m.takesPart() {
			m.verdict = Suspect
		}
	}
	verdict, _ := commonest(alike, func(m *member) Verdict { return m.verdict })
	return r.faultOf(alike, verdict, cause), true
}
