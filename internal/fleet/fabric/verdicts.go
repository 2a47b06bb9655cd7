package fabric

import (
	"fmt"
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

// finding is a verdict with its cause. ofRail is the cause if most of the rail has the same finding.
type finding struct {
	verdict       Verdict
	cause, ofRail string
}

// byWeight has the verdicts in the order in which one direction's outweighs the other's.
var byWeight = []Verdict{Failed, Slow, Suspect, Untested, OK}

func (f finding) outweighs(other finding) bool {
	if f.verdict == other.verdict {
		return other.cause == ""
	}
	return slices.Index(byWeight, f.verdict) < slices.Index(byWeight, other.verdict)
}

// compareMTUs judges the ports whose MTU is unlike that of most. No trial would: perftest agrees on the lower of two.
func (r *rail) compareMTUs() {
	known := filter(r.members, func(m *member) bool { return m.verdict == "" && m.MTU > 0 })
	usual, count := commonest(known, func(m *member) int { return m.MTU })
	if 2*count > len(known) {
		for _, m := range filter(known, func(m *member) bool { return m.MTU != usual }) {
			cause := fmt.Sprintf("its MTU is %d, and that of %d other nodes is %d: set the same MTU", m.MTU, count, usual)
			m.finding = finding{Failed, cause, cause}
		}
		return
	}
	for _, m := range known {
		other := known[slices.IndexFunc(known, func(other *member) bool { return other.MTU != m.MTU })]
		m.verdict = Suspect
		m.cause = fmt.Sprintf("its MTU is %d, that of %s is %d, and no majority tells which is right: set the same MTU", m.MTU, other.Node, other.MTU)
		m.ofRail = "the nodes differ in their MTU, and no majority tells which is right: set the same MTU; -o wide lists them"
	}
}

// judge returns a finding for each member.
func (r *rail) judge() (findings []finding) {
	isSplit := r.isSplit()
	for _, m := range r.members {
		if m.verdict != "" {
			findings = append(findings, m.finding)
			continue
		}
		found := r.judgeSide(m.send, isSplit)
		if other := r.judgeSide(m.receive, isSplit); other.outweighs(found) {
			found = other
		}
		findings = append(findings, found)
	}
	return findings
}

// isSplit reports whether many ports that work cannot reach each other. A failure with a proven partner then proves nothing.
func (r *rail) isSplit() bool {
	var broken, unreached int
	for _, m := range r.ring {
		broken += len(m.send.brokenPaths())
		unreached += len(m.send.unreached())
	}
	// A few bad paths on a large rail are those of single ports, so it takes one for each 20 ports to blame the rail.
	const portsPerBadPath = 20
	// Many unreached partners show only in the last round, when there is none left to repeat them.
	return portsPerBadPath*unreached > len(r.ring) && (broken > 1 || unreached > 4)
}

// brokenPaths returns those of the unreached partners with which a second trial has failed too.
func (s *side) brokenPaths() []*side {
	return filter(s.unreached(), func(partner *side) bool { return len(filter(s.with(partner), attempt.failed)) > 1 })
}

func (r *rail) judgeSide(s *side, isSplit bool) finding {
	failures := filter(s.attempts, attempt.failed)
	broken := s.brokenPaths()
	switch {
	case len(s.attempts) == 0:
		return finding{Untested, "it has no partner: no other node has a port on its rail that can be tried", ""}
	case len(broken) > 0:
		cause := fmt.Sprintf("it passes with others, and fails with %s, which does too: check the switches between them", broken[0].name())
		return finding{Suspect, cause, split}
	case isSplit && len(failures) > 0:
		return finding{Suspect, split, split}
	case s.passed():
		found := r.judgeRate(s)
		if found.cause == "" && slices.ContainsFunc(failures, func(a attempt) bool { return a.partner.passed() }) {
			found.cause = "one trial failed, and others passed: run the check again"
		}
		return found
	case len(failures) == 0:
		return finding{Untested, s.attempts[0].Detail, ""}
	default:
		return s.blame(failures)
	}
}

// blame is for a side that has never passed. One failure alone can be chance.
func (s *side) blame(failures []attempt) finding {
	var partners []string
	for _, a := range failures {
		if !slices.Contains(partners, a.partner.name()) {
			partners = append(partners, a.partner.name())
		}
	}
	symptom := "no message passes"
	remedy := "check its cable and its switch port, and any VLAN, route or filter on the way of RDMA packets"
	ofRail := nothingPasses
	if slices.ContainsFunc(failures, func(a attempt) bool { return a.Outcome == OnlySmallPasses }) {
		symptom = "small messages pass and large ones do not"
		remedy = "check the MTU of its switch port"
		ofRail = onlySmall
	}
	if s.send.passed() || s.receive.passed() {
		symptom += " when it " + s.verb()
	}
	if len(failures) > 1 && slices.ContainsFunc(failures, func(a attempt) bool { return a.partner.passed() }) {
		return finding{Failed, fmt.Sprintf("%s, with %s: %s", symptom, wording.List(partners), remedy), ofRail}
	}
	return finding{Suspect, fmt.Sprintf("%s, with %s, and no third node tells which end is at fault: at each end, %s", symptom, wording.List(partners), remedy), ofRail}
}

func (s *side) name() string { return s.HCA + " of " + s.Node }

func (s *side) verb() string {
	if s == s.send {
		return "sends"
	}
	return "receives"
}

// results has one for each member.
func (r *rail) results(findings []finding) (results []Result) {
	for i, m := range r.members {
		results = append(results, Result{
			Node: m.Node, HCA: m.HCA, Port: m.Number,
			Verdict: findings[i].verdict, Cause: findings[i].cause,
			SendGbps: m.send.gbps(), ReceiveGbps: m.receive.gbps(),
		})
	}
	return results
}

// sumUp returns the rail's fault if it is split, or if most of its ports are bad alike, and marks their results.
// Two bad ports are only a pair.
func (r *rail) sumUp(findings []finding, results []Result) (RailFault, bool) {
	cause, _ := commonest(filter(findings, func(f finding) bool { return f.verdict.IsBad() }), func(f finding) string { return f.ofRail })
	var alike []int
	for i, m := range r.members {
		// A port that shows another cause itself, such as a wrong MTU, needs its own mending.
		if findings[i].verdict.IsBad() && (m.verdict == "" || m.ofRail == cause) {
			alike = append(alike, i)
		}
	}
	tested := filter(findings, func(f finding) bool { return f.verdict != Untested })
	if (len(alike) <= 2 || 2*len(alike) <= len(tested)) && !r.isSplit() {
		return RailFault{}, false
	}
	for _, i := range alike {
		results[i].WithRail = true
		// So many ports do not break at once, and they must not be cordoned for the fault of a switch.
		if r.members[i].verdict == "" {
			results[i].Verdict = Suspect
		}
	}
	fault := RailFault{Ports: len(findings), Bad: len(alike), Cause: cause}
	fault.HCA, _ = commonest(r.members, func(m *member) string { return m.HCA })
	fault.Verdict, _ = commonest(alike, func(i int) Verdict { return results[i].Verdict })
	return fault, true
}
