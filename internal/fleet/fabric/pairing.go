package fabric

import (
	"math/rand/v2"
	"slices"
)

// ringRounds is how many rounds go by the first guess at the rails, before any doubt is followed up.
const ringRounds = 2

// schedule is the trials of one round.
type schedule struct {
	round  int
	random *rand.Rand
	trials []*Trial
	// between counts the trials of this round between two groups.
	between map[groupPair]int
}

func newSchedule(round int, random *rand.Rand) *schedule {
	return &schedule{round: round, random: random, between: map[groupPair]int{}}
}

func (s *schedule) isBusy(one *side) bool {
	return len(one.attempts) > 0 && one.attempts[len(one.attempts)-1].round == s.round
}

// add takes a sending and a receiving side, in any order. It adds nothing if they cannot meet in this round.
func (s *schedule) add(from, to *side) bool {
	if from.Node == to.Node || s.isBusy(from) || s.isBusy(to) || !from.takesPart() || !to.takesPart() {
		return false
	}
	if from == from.receive {
		from, to = to, from
	}
	trial := &Trial{From: from.Port, To: to.Port}
	s.trials = append(s.trials, trial)
	from.attempts = append(from.attempts, attempt{trial, to, s.round})
	to.attempts = append(to.attempts, attempt{trial, from, s.round})
	if s.round > ringRounds {
		s.between[pairOf(from.group, to.group)]++
	}
	return true
}

// addWith gives a side a partner from among some ports. It prefers one that is proven, and one that it has not had.
func (s *schedule) addWith(one *side, ports []*member) bool {
	if s.isBusy(one) {
		return false
	}
	start := s.random.IntN(len(ports))
	for _, suits := range []func(*side) bool{
		func(partner *side) bool {
			return partner.isProven() && len(one.with(partner)) == 0 && partner.isWitness()
		},
		(*side).isProven,
		func(*side) bool { return true },
	} {
		for i := range ports {
			partner := one.oppositeIn(ports[(start+i)%len(ports)])
			if !s.isBusy(partner) && suits(partner) && s.add(one, partner) {
				return true
			}
		}
	}
	return false
}

// addBetween adds one trial between two groups, from a side that works if there is one.
func (s *schedule) addBetween(g, other *group) bool {
	for _, m := range g.members {
		for _, one := range m.sides() {
			if (g.isLone() || one.passed()) && s.addWith(one, other.members) {
				return true
			}
		}
	}
	return false
}

func (n *network) plan(s *schedule) {
	if s.round <= ringRounds {
		for _, r := range n.rails {
			r.planRing(s)
		}
		return
	}
	n.planDoubts(s)
	for _, members := range groupBy(n.members(), (*member).circle) {
		s.fillUp(members)
	}
}

// planRing has each port send to the next, and in the second round to the one after that. So each has four partners.
// The ring is shuffled, so that each check tries other paths through the switches.
func (r *rail) planRing(s *schedule) {
	if s.round == 1 {
		r.ring = filter(r.members, (*member).takesPart)
		s.shuffle(r.ring)
	}
	stride := min(s.round, len(r.ring)-1)
	for i, m := range r.ring {
		s.add(m.send, r.ring[(i+stride)%len(r.ring)].receive)
	}
}

func (s *schedule) shuffle(members []*member) {
	s.random.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
}

// fillUp gives the sides that work further partners, since only many trials show a port that loses some.
func (s *schedule) fillUp(members []*member) {
	// On a rail of few nodes the same ports meet again and again, which soon tells nothing new.
	const enoughPasses, mostStrides = 2, 3
	s.shuffle(members)
	for stride := 1; stride < min(len(members), mostStrides+1); stride++ {
		for i, m := range members {
			to := members[(i+stride)%len(members)].receive
			if s.isBusy(m.send) || !m.send.passed() || !to.passed() {
				continue
			}
			hasLapsed := slices.ContainsFunc([]*member{m, to.member}, func(end *member) bool { return len(end.lapses()) > 0 })
			if hasLapsed || len(filter(m.send.with(to), attempt.passed)) < enoughPasses {
				s.add(m.send, to)
			}
		}
	}
}
