package fabric

import "slices"

// side is one direction of a port.
type side struct {
	*member
	attempts []attempt
}

// attempt is a trial, as one of its two sides sees it.
type attempt struct {
	*Trial
	partner *side
	round   int
}

func (a attempt) passed() bool { return a.Outcome == Passed }

// failed is false once either port has dropped out, since its pod may have been ending during the trial.
func (a attempt) failed() bool {
	return (a.Outcome == NothingPasses || a.Outcome == OnlySmallPasses) && a.From.Verdict == "" && a.To.Verdict == ""
}

func (s *side) passed() bool { return slices.ContainsFunc(s.attempts, attempt.passed) }

// gbps returns the best rate, since a slow partner or a busy moment can only lower one.
func (s *side) gbps() (best float64) {
	for _, a := range s.attempts {
		best = max(best, a.Gbps)
	}
	return best
}

func (s *side) with(partner *side) []attempt {
	return filter(s.attempts, func(a attempt) bool { return a.partner == partner })
}

// oppositeIn returns the side of another port that s can have a trial with.
func (s *side) oppositeIn(other *member) *side {
	if s == s.send {
		return other.receive
	}
	return other.send
}

// sameIn returns the side of another port that has the direction of s.
func (s *side) sameIn(other *member) *side {
	if s == s.send {
		return other.send
	}
	return other.receive
}

func (s *side) verb() string {
	if s == s.send {
		return "sends"
	}
	return "receives"
}

// isProven reports whether a side has passed, and at the usual rate.
func (s *side) isProven() bool { return s.passed() && s.gbps() >= noteBelow*s.rail.usualGbps }

// pathFailures returns the failures that show that two groups lie apart. One with a side that is dead anyway shows nothing.
func (s *side) pathFailures() []attempt {
	works := func(end *side) bool { return end.group.isLone() || end.passed() }
	return filter(s.attempts, func(a attempt) bool { return a.failed() && works(s) && works(a.partner) })
}

// isWeak reports whether a side has failed with several ports that work.
func (s *side) isWeak() bool {
	return len(partnersOf(filter(s.attempts, func(a attempt) bool { return a.failed() && a.partner.passed() }))) >= enoughWitnesses
}

// isWitness reports whether a failure with this side shows a fault at the other end.
func (s *side) isWitness() bool { return s.passed() && len(s.lapses()) == 0 }

// lapses returns the failures that nothing explains: both sides have passed with others, and lie in one network.
func (m *member) lapses() (lapses []attempt) {
	for _, s := range m.sides() {
		for _, a := range s.attempts {
			if a.failed() && s.passed() && a.partner.passed() && m.circle() == a.partner.circle() {
				lapses = append(lapses, a)
			}
		}
	}
	return lapses
}

// hasEvidence is false for a port none of whose trials could be run.
func (m *member) hasEvidence() bool {
	wasRun := func(a attempt) bool { return a.passed() || a.failed() }
	return slices.ContainsFunc(m.send.attempts, wasRun) || slices.ContainsFunc(m.receive.attempts, wasRun)
}

// partnersOf returns each partner of some attempts once.
func partnersOf(attempts []attempt) (partners []*member) {
	for _, a := range attempts {
		if !slices.Contains(partners, a.partner.member) {
			partners = append(partners, a.partner.member)
		}
	}
	return partners
}

// witnessesOf returns the partners with which some attempts have failed, and that show this to be the other end's fault.
func witnessesOf(attempts []attempt) []*member {
	return partnersOf(filter(attempts, func(a attempt) bool { return a.failed() && a.partner.isWitness() && a.From.mayReach(a.To) }))
}
