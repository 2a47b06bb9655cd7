package fabric

import (
	"fmt"
	"slices"
)

// findMiscabled judges the ports that have passed on another rail. Such a port belongs there, unless its address says otherwise.
func (n *network) findMiscabled() {
	for _, members := range groupBy(n.members(), func(m *member) *group { return m.group }) {
		byRail := groupBy(members, func(m *member) *rail { return m.rail })
		if len(byRail) == 1 || !members[0].group.isPlane() {
			continue
		}
		slices.SortStableFunc(byRail, func(a, b []*member) int { return len(b) - len(a) })
		hasMajority := len(byRail[0]) > len(byRail[1])
		for i, ofRail := range byRail {
			switch {
			case i > 0:
				n.judgeVisitors(ofRail, byRail[0], hasMajority)
			case !hasMajority:
				n.judgeVisitors(ofRail, byRail[1], false)
			}
		}
	}
}

// judgeVisitors is for some ports of one rail that reach the hosts, which are of another.
func (n *network) judgeVisitors(visitors, hosts []*member, hostsAreMore bool) {
	for _, m := range visitors {
		isInSubnet := func(other *member) bool { return other.Subnet == m.Subnet }
		isMissed := func(other *member) bool { return other.takesPart() && other.group != m.group && isInSubnet(other) }
		if !m.Subnet.IsValid() || slices.ContainsFunc(hosts, isInSubnet) || !slices.ContainsFunc(m.rail.members, isMissed) {
			continue
		}
		seen := fmt.Sprintf("it is on the rail of %s (%s), and its address belongs on that of %s (%s)", hosts[0].rail.name(), hosts[0].Subnet, m.rail.name(), m.Subnet)
		// Spines can join two rails, so one port on the wrong rail is no proof. Two of a node that have changed places are.
		hasMovedToo := func(other *member) bool { return other != m && other.takesPart() && other.group.rail != other.rail }
		if hostsAreMore && slices.ContainsFunc(n.portsOf[m.Node], hasMovedToo) {
			m.note(finding{Failed, seen + ": swap its cable", "ports are cabled to another rail than their addresses say"})
		} else {
			m.note(finding{Suspect, fmt.Sprintf("%s: swap the cables here or on %s", seen, hosts[0].Node), "ports are cabled to another rail than their addresses say"})
		}
	}
}
