package fabric

import (
	"math/rand/v2"
	"slices"
)

// side is one direction of a port.
type side struct {
	*member
	attempts []attempt
}

// attempt is a trial, as one of its two sides sees it.
type attempt struct {
	*Trial
	partner *side
}

func (a attempt) passed() bool { return a.Outcome == Passed }

func (a attempt) failed() bool { return a.Outcome == NothingPasses || a.Outcome == OnlySmallPasses }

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

// unreached returns the partners with which s has only failed, although both have passed with others.
func (s *side) unreached() (partners []*side) {
	for _, a := range s.attempts {
		if a.failed() && s.passed() && a.partner.passed() && !slices.ContainsFunc(s.with(a.partner), attempt.passed) && !slices.Contains(partners, a.partner) {
			partners = append(partners, a.partner)
		}
	}
	return partners
}

// isProven reports whether a side can show that the fault of a trial lies at the other end.
func (r *rail) isProven(s *side) bool { return s.passed() && s.gbps() >= noteBelow*r.usualGbps }

// makeRing shuffles, so that each check tries other paths through the switches.
func (r *rail) makeRing(random *rand.Rand) {
	r.ring = filter(r.members, func(m *member) bool { return m.verdict == "" })
	random.Shuffle(len(r.ring), func(i, j int) { r.ring[i], r.ring[j] = r.ring[j], r.ring[i] })
}

// schedule is the trials of a rail in one round.
type schedule struct {
	trials []*Trial
	busy   map[*side]bool
}

// add takes a sending and a receiving side, in any order. It adds nothing if they cannot meet in this round.
func (s *schedule) add(from, to *side) bool {
	if from.member == to.member || s.busy[from] || s.busy[to] {
		return false
	}
	if from == from.receive {
		from, to = to, from
	}
	trial := &Trial{From: from.Port, To: to.Port}
	s.trials = append(s.trials, trial)
	s.busy[from] = true
	s.busy[to] = true
	from.attempts = append(from.attempts, attempt{trial, to})
	to.attempts = append(to.attempts, attempt{trial, from})
	return true
}

func (r *rail) plan(round int) []*Trial {
	s := &schedule{busy: map[*side]bool{}}
	if round < Rounds {
		r.planRing(s, round)
	} else {
		r.planDoubts(s)
	}
	return s.trials
}

// planRing has each port send to the next, and in the second round to the one after that. So each has four partners.
func (r *rail) planRing(s *schedule, round int) {
	stride := min(round, len(r.ring)-1)
	for i, m := range r.ring {
		to := r.ring[(i+stride)%len(r.ring)].receive
		// Two nodes meet again in the second round, which is of use only after a failure, or for a better rate.
		if r.usualGbps > 0 || !slices.ContainsFunc(m.send.with(to), attempt.passed) {
			s.add(m.send, to)
		}
	}
}

// planDoubts repeats what has failed between sides that work, and gives each side that is not proven a partner that is.
func (r *rail) planDoubts(s *schedule) {
	var senders, receivers []*side
	for _, m := range r.ring {
		senders = append(senders, m.send)
		receivers = append(receivers, m.receive)
		for _, partner := range m.send.unreached() {
			s.add(m.send, partner)
		}
	}
	r.findPartners(s, senders, receivers)
	r.findPartners(s, receivers, senders)
}

func (r *rail) findPartners(s *schedule, sides, opposite []*side) {
	doubtful := filter(sides, func(one *side) bool { return !r.isProven(one) })
	// Partners can be too few. Those that have had no proven one yet need them most.
	hadProven := func(one *side) int {
		return len(filter(one.attempts, func(a attempt) bool { return r.isProven(a.partner) }))
	}
	slices.SortStableFunc(doubtful, func(a, b *side) int { return hadProven(a) - hadProven(b) })
	// A port that is proven in its other direction is the next best partner, which matters on a rail of few nodes.
	partners := slices.Concat(
		filter(opposite, r.isProven),
		filter(opposite, func(one *side) bool { return !r.isProven(one) && (r.isProven(one.send) || r.isProven(one.receive)) }))
	for _, one := range doubtful {
		for _, partner := range partners {
			if s.add(one, partner) {
				break
			}
		}
	}
}
