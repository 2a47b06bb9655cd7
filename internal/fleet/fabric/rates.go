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

// setUsualRates gives each rail its median. Where that is itself slow beside the rails of the same link rate, theirs
// counts: with few nodes, one slow port holds down every trial of its rail.
func setUsualRates(rails []*rail) {
	for _, alike := range groupBy(rails, (*rail).linkRate) {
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

func (r *rail) linkRate() string {
	rate, _ := commonest(r.members, func(m *member) string { return m.LinkRate })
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
func (r *rail) judgeRate(s *side) finding {
	if r.isProven(s) {
		return finding{verdict: OK}
	}
	rate := fmt.Sprintf("it %s at %.3g Gb/s, %.0f%% of the usual %.3g", s.verb(), s.gbps(), 100*s.gbps()/r.usualGbps, r.usualGbps)
	const remedy = "check the link rate, the PCIe link and the cable"
	switch {
	case s.gbps() >= slowBelow*r.usualGbps:
		return finding{OK, rate, ""}
	case slices.ContainsFunc(s.attempts, func(a attempt) bool { return a.passed() && r.isProven(a.partner) }):
		return finding{Slow, rate + ": " + remedy, tooSlow}
	default:
		return finding{Suspect, rate + ", and no faster partner can tell which end is slow: " + remedy + " of both", tooSlow}
	}
}
