package fabric

import (
	"fmt"
	"slices"
)

// These are parts of a rail's usual rate.
const (
	slowBelow = 0.7
	noteBelow = 0.9
)

// linkNoteBelow is the part of its link's rate below which a port gets a note, even if all others are as slow.
const linkNoteBelow = 0.5

// setUsualRates gives each rail its median. Where that is itself slow beside the rails of the same link rate, theirs
// counts: with few nodes, one slow port holds down every trial of its rail.
func setUsualRates(rails []*rail) {
	for _, alike := range groupBy(rails, (*rail).linkGbps) {
		var ofRails []float64
		for _, r := range alike {
			var rates []float64
			for _, m := range r.ring {
				rates = append(rates, m.send.gbps(), m.receive.gbps())
			}
			// Two nodes have only two rates on a rail, and one lucky trial must not make all others slow.
			r.usualGbps, _ = medians(rates)
			ofRails = append(ofRails, r.usualGbps)
		}
		_, ofAll := medians(ofRails)
		for _, r := range alike {
			if r.usualGbps < slowBelow*ofAll {
				r.usualGbps = ofAll
			}
		}
	}
}

func (r *rail) linkGbps() float64 {
	rate, _ := commonest(r.members, func(m *member) float64 { return m.LinkGbps })
	return rate
}

// medians returns the two in the middle. It leaves out the zeros of what was not measured.
func medians(rates []float64) (lower, upper float64) {
	rates = filter(rates, func(rate float64) bool { return rate > 0 })
	if len(rates) == 0 {
		return 0, 0
	}
	slices.Sort(rates)
	return rates[(len(rates)-1)/2], rates[len(rates)/2]
}

// judgeRate is for a side that has passed.
func (s *side) judgeRate() finding {
	usual := s.rail.usualGbps
	switch {
	case s.isProven() && s.gbps() > 0 && s.gbps() < linkNoteBelow*s.LinkGbps:
		const note = "it %s at %.3g Gb/s, as others do, which is %.0f%% of its link's %g: check PCIe, the processor's speed, and PFC or ECN"
		return finding{OK, fmt.Sprintf(note, s.verb(), s.gbps(), 100*s.gbps()/s.LinkGbps, s.LinkGbps), ""}
	case s.isProven():
		return finding{verdict: OK}
	}
	rate := fmt.Sprintf("it %s at %.3g Gb/s, %.0f%% of the usual %.3g", s.verb(), s.gbps(), 100*s.gbps()/usual, usual)
	const remedy = "check the link rate, the PCIe link and the cable"
	switch {
	case s.gbps() >= slowBelow*usual:
		return finding{OK, rate, ""}
	case slices.ContainsFunc(s.attempts, func(a attempt) bool { return a.passed() && a.partner.isProven() }):
		return finding{Slow, rate + ": " + remedy, tooSlow}
	default:
		return finding{Suspect, rate + ", and no faster partner can tell which end is slow: " + remedy + " of both", tooSlow}
	}
}
