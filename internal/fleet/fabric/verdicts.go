package fabric

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
)

// The causes that are printed once for a whole rail, in place of a line for each of its ports.
const (
	nothingPasses = "no message passes: check the rail's switches, and their VLANs, routes and filters"
	onlySmall     = "small messages pass and large ones do not: check the MTU of the rail's switches"
	split         = "ports reach some partners and not others: check the links and routes between the rail's switches"
	tooSlow       = "it is slow: check the rail's switches for congestion, and for PFC or ECN"
)

// roundsToClear is how many rounds a port must have passed after its only failure, for that to count as chance.
const roundsToClear = 4

// finding is a verdict with its cause. ofRail is the cause if most of the rail has the same finding.
type finding struct {
	verdict       Verdict
	cause, ofRail string
}

// byWeight has the verdicts in the order in which one finding outweighs another.
var byWeight = []Verdict{Failed, Slow, Suspect, Untested, OK, ""}

// note keeps the weightier finding, and of two alike the first that has a cause.
func (f *finding) note(other finding) {
	if f.verdict == other.verdict && f.cause == "" || slices.Index(byWeight, other.verdict) < slices.Index(byWeight, f.verdict) {
		*f = other
	}
}

// judge gives each member its finding.
func (n *network) judge() {
	for _, r := range n.rails {
		for _, m := range r.members {
			m.finding = finding{m.Verdict, m.Cause, m.Cause}
		}
	}
	// A wrong MTU or cable is the likeliest cause of whatever else a port shows, so those come first.
	n.compareMTUs()
	n.findMiscabled()
	for _, r := range n.rails {
		strays := r.strays()
		weak := r.weakPorts()
		for _, m := range filter(r.members, (*member).takesPart) {
			if m.group.isLone() {
				m.note(n.judgeLone(m, strays))
				continue
			}
			m.note(m.judgeLapses())
			m.note(m.send.judge(weak))
			m.note(m.receive.judge(weak))
		}
	}
}

func untested(attempts []attempt) finding {
	for _, a := range attempts {
		if a.Outcome == NotRun {
			return finding{Untested, a.Detail, ""}
		}
	}
	if len(attempts) > 0 {
		return finding{Untested, "too few of its trials could be run, or had a partner that works: run the check again", ""}
	}
	return finding{Untested, "it has no partner: no other node has a port on its rail that can be tried", ""}
}

// judgeLone is for a port that has passed with no other that still takes part.
func (n *network) judgeLone(m *member, strays []*member) finding {
	failures := filter(m.attempts(), attempt.failed)
	if len(failures) == 0 {
		return untested(m.attempts())
	}
	if !slices.ContainsFunc(failures, func(a attempt) bool { return a.From.mayReach(a.To) }) {
		return finding{Suspect, fmt.Sprintf("its node has %s on it, and no route to any partner: check its address and its routes", m.NodeAddress), nothingPasses}
	}
	// What it has met on other rails only shows that it is not there.
	if onRail := filter(failures, func(a attempt) bool { return a.partner.rail == m.rail }); len(onRail) > 0 {
		failures = onRail
	}
	hasPassed := m.send.passed() || m.receive.passed()
	found := blame(failures, "", !hasPassed && n.hasRuledOutCompany(m, strays))
	if found.verdict == Failed && m.isAloneBehindRouter() {
		found.verdict = Suspect
		found.cause += fmt.Sprintf(". No port in %s works, so also check that subnet's uplinks and routes", m.Subnet)
	}
	return found
}

// isAloneBehindRouter reports whether all the ports that work lie in other subnets than a port, on a rail that has a subnet
// for each switch. Lost uplinks or a missing route then look the same as a dead port. Where each port has a subnet of its
// own, as with a /31, the subnets tell nothing about the switches.
func (m *member) isAloneBehindRouter() bool {
	worksInSubnet := func(other *member) bool {
		return other.Subnet == m.Subnet && other.takesPart() && !other.group.isLone()
	}
	if !m.Subnet.IsValid() || slices.ContainsFunc(m.rail.members, worksInSubnet) {
		return false
	}
	withSubnet := filter(m.rail.members, func(other *member) bool { return other.Subnet.IsValid() })
	_, mostInOneSubnet := commonest(withSubnet, func(other *member) netip.Prefix { return other.Subnet })
	return mostInOneSubnet > 1
}

// hasRuledOutCompany reports whether a lone port has failed with all that could share a fault outside the nodes with it.
func (n *network) hasRuledOutCompany(m *member, strays []*member) bool {
	isUntried := func(g *group) bool { return g != m.group && n.failures[pairOf(m.group, g)] < trialsToPart(m.group, g) }
	hasUntried := func(members []*member) bool {
		return slices.ContainsFunc(members, func(other *member) bool { return isUntried(other.group) })
	}
	if isUntried(m.rail.mainGroup()) || slices.ContainsFunc(n.otherPlacesFor(m.group, m.rail), isUntried) {
		return false
	}
	// Strays can be too many to try all pairs. If no two of them have passed with each other, the nearest must do.
	if !slices.ContainsFunc(strays, func(other *member) bool { return !other.group.isLone() }) {
		strays = neighboursOf(m, strays)
	}
	return !hasUntried(strays)
}

// judge is for a side of a port that has passed with others.
func (s *side) judge(weak []*member) finding {
	if s.passed() {
		return s.judgeRate()
	}
	failures := filter(withGroup(s.attempts, s.group), attempt.failed)
	if len(failures) == 0 {
		return untested(s.attempts)
	}
	return blame(failures, " when it "+s.verb(), len(s.untriedFellows(weak)) == 0)
}

// blame is for a port, or a side of one, that has only failed. isAlone says that it shares that with no other port.
func blame(failures []attempt, direction string, isAlone bool) finding {
	partners := partnersOf(failures)
	names := wording.ListFunc(len(partners), func(i int) string { return partners[i].name() })
	symptom := "no message passes"
	remedy := "check its cable and its switch port, and any VLAN, route or filter on the way of RDMA packets"
	ofRail := nothingPasses
	if slices.ContainsFunc(failures, func(a attempt) bool { return a.Outcome == OnlySmallPasses }) {
		symptom = "small messages pass and large ones do not"
		remedy = "check the MTU of its switch port"
		ofRail = onlySmall
	}
	seen := fmt.Sprintf("%s%s, with %s", symptom, direction, names)
	switch {
	case len(witnessesOf(failures)) < enoughWitnesses:
		return finding{Suspect, seen + ", and no third node tells which end is at fault: at each end, " + remedy, ofRail}
	case !isAlone:
		return finding{Suspect, seen + ", and other ports that fail may share the cause: check their switch, then " + remedy, ofRail}
	default:
		return finding{Failed, seen + ": " + remedy, ofRail}
	}
}

// judgeLapses is for a port that passes only sometimes. A failure counts against the end that has failed with more partners.
func (m *member) judgeLapses() finding {
	all := m.lapses()
	own := filter(all, func(a attempt) bool { return len(partnersOf(a.partner.lapses())) <= len(partnersOf(all)) })
	partners := partnersOf(own)
	later := func(a attempt) bool { return a.passed() && a.round > own[0].round }
	switch {
	case len(own) == 0:
		return finding{verdict: OK}
	case len(all) == 1 && max(len(filter(m.send.attempts, later)), len(filter(m.receive.attempts, later))) >= roundsToClear:
		return finding{OK, "one trial failed, and all later ones passed", ""}
	case len(partners) == 1:
		const cause = "%d of its trials with %s failed, and both pass otherwise: check both cables, and the switches between them"
		return finding{Suspect, fmt.Sprintf(cause, len(own), partners[0].name()), split}
	default:
		names := wording.ListFunc(len(partners), func(i int) string { return partners[i].name() })
		const cause = "it passes only sometimes, and has failed with %s: check its cable, its error counters, and its switch's uplinks"
		return finding{Suspect, fmt.Sprintf(cause, names), split}
	}
}

func (m *member) result() Result {
	return Result{
		Node: m.Node, HCA: m.HCA, Port: m.Number,
		Verdict: m.verdict, Cause: m.cause, WithRail: m.withRail,
		SendGbps: m.send.gbps(), ReceiveGbps: m.receive.gbps(),
	}
}
