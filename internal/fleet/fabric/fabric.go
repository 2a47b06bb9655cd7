// Package fabric decides which ports to try against each other, and which are to blame for what fails.
//
// It is pure: whoever calls Test carries out the trials.
package fabric

import (
	"math/rand/v2"
	"net/netip"
)

// Rounds is the most that a fabric of any size takes.
const Rounds = 3

// Verdict is the judgment of one port. docs/check.md explains the values, which are stable names.
type Verdict string

// The verdicts.
const (
	OK       Verdict = "ok"
	Failed   Verdict = "failed"
	Suspect  Verdict = "suspect"
	Slow     Verdict = "slow"
	Untested Verdict = "untested"
)

// IsBad reports whether the verdict says that something is wrong with the fabric.
func (v Verdict) IsBad() bool { return v == Failed || v == Suspect || v == Slow }

// Port is a port of an HCA on a node.
type Port struct {
	Node, HCA  string
	Number     int
	PCIAddress string
	// Fabric keeps apart ports that can never reach each other, such as those of InfiniBand and of Ethernet.
	Fabric string
	// Subnet, MTU and LinkRate are zero if they are not known.
	Subnet   netip.Prefix
	MTU      int
	LinkRate string
	// Verdict and Cause are set for a port that is judged without a trial, such as one that is down.
	Verdict Verdict
	Cause   string
}

// Trial is one port writing to another.
type Trial struct {
	From, To *Port
	Outcome  Outcome
	// Gbps is the rate of a trial that passed, if rates are measured.
	Gbps float64
	// Detail is why a trial was not run.
	Detail string
}

// Outcome is how a trial ended.
type Outcome int

// The outcomes. NotRun is an error of the tool, and says nothing about either port.
const (
	NotRun Outcome = iota
	Passed
	NothingPasses
	OnlySmallPasses
)

// Result is the verdict on one port. Its JSON is a stable format.
type Result struct {
	Node string `json:"node"`
	// HCA is empty, and Port is 0, for a node whose HCAs are not known.
	HCA     string  `json:"hca"`
	Port    int     `json:"port,omitempty"`
	Verdict Verdict `json:"verdict"`
	// Cause is a note for a port that is ok, and mostly empty then.
	Cause       string  `json:"cause"`
	SendGbps    float64 `json:"sendGbps,omitempty"`
	ReceiveGbps float64 `json:"receiveGbps,omitempty"`
	// WithRail is set if a RailFault speaks for this port.
	WithRail bool `json:"withRail,omitempty"`
}

// RailFault is a rail that is split, or on which most ports are bad. Its JSON is a stable format.
type RailFault struct {
	// HCA is the name that most of the rail's HCAs have.
	HCA     string  `json:"hca"`
	Ports   int     `json:"ports"`
	Bad     int     `json:"bad"`
	Verdict Verdict `json:"verdict"`
	Cause   string  `json:"cause"`
}

// Test returns a result for each port, in their order. It calls run once for each round that has trials, to fill in
// their outcomes. In one round, a port sends in at most one trial, and receives in at most one.
func Test(ports []*Port, random *rand.Rand, run func(round int, trials []*Trial)) ([]Result, []RailFault) {
	rails := matchRails(ports)
	for _, r := range rails {
		r.compareMTUs()
		r.makeRing(random)
	}
	for round := 1; round <= Rounds; round++ {
		var trials []*Trial
		for _, r := range rails {
			trials = append(trials, r.plan(round)...)
		}
		if len(trials) > 0 {
			run(round, trials)
		}
		setUsualRates(rails)
	}

	byPort := map[*Port]Result{}
	var faults []RailFault
	for _, r := range rails {
		findings := r.judge()
		results := r.results(findings)
		if fault, found := r.sumUp(findings, results); found {
			faults = append(faults, fault)
		}
		for i, m := range r.members {
			byPort[m.Port] = results[i]
		}
	}
	results := make([]Result, len(ports))
	for i, port := range ports {
		results[i] = byPort[port]
	}
	return results, faults
}

// commonest returns the value that most items have, and how many have it. Of several, it is the first to reach that count.
func commonest[Item any, Value comparable](items []Item, valueOf func(Item) Value) (best Value, count int) {
	counts := map[Value]int{}
	for _, item := range items {
		value := valueOf(item)
		counts[value]++
		if counts[value] > count {
			best = value
			count = counts[value]
		}
	}
	return best, count
}

// filter returns the items for which keep holds.
func filter[Item any](items []Item, keep func(Item) bool) (kept []Item) {
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}
