// Package fabric decides which ports to try against each other, and which are to blame for what fails.
//
// It is pure: whoever calls Test carries out the trials.
package fabric

import (
	"math/rand/v2"
	"net/netip"
	"slices"
)

// Rounds is the most that a fabric of any size takes.
const Rounds = 6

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
	// The rest of what describes the port is zero where it is not known.

	Subnet netip.Prefix
	// NodeAddress is the node's own on the port, and Routes has the destinations that the node reaches from it.
	NodeAddress netip.Addr
	Routes      []netip.Prefix
	// MTU is the one that an admin sets, and RDMAMTU is what RDMA makes of it.
	MTU, RDMAMTU int
	LinkGbps     float64
	// StandsFor is how many more nodes a borrowed partner represents, which take no part in the check.
	StandsFor int
	// Verdict and Cause are set for a port that is judged without a trial, such as one that is down. Whoever runs the
	// trials sets them after a round too, for a port that can take no further part.
	Verdict Verdict
	Cause   string
}

// mayReach is false only if neither node has a route to the other.
func (p *Port) mayReach(other *Port) bool { return p.mayHaveRouteTo(other) || other.mayHaveRouteTo(p) }

func (p *Port) mayHaveRouteTo(other *Port) bool {
	leadsThere := func(to netip.Prefix) bool { return to.Contains(other.NodeAddress) }
	return p.Routes == nil || !other.NodeAddress.IsValid() || slices.ContainsFunc(p.Routes, leadsThere)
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

// RailFault speaks for many ports of a rail at once: a group that reaches only itself, or most of the rail. Its verdict
// is OK for a group that is a fabric of its own. Its JSON is a stable format.
type RailFault struct {
	// HCA is the name that most of the rail's HCAs have.
	HCA     string  `json:"hca"`
	Ports   int     `json:"ports"`
	Bad     int     `json:"bad"`
	Verdict Verdict `json:"verdict"`
	Cause   string  `json:"cause"`
	// Nodes are those of the ports that it speaks for.
	Nodes []string `json:"nodes"`
}

// Test returns a result for each port, in their order. It calls run once for each round that has trials, to fill in
// their outcomes. In one round, a port sends in at most one trial, and receives in at most one.
func Test(ports []*Port, random *rand.Rand, run func(round int, trials []*Trial)) ([]Result, []RailFault) {
	networks := matchRails(ports)
	for round := 1; round <= Rounds; round++ {
		s := newSchedule(round, random)
		for _, n := range networks {
			n.plan(s)
		}
		if len(s.trials) > 0 {
			run(round, s.trials)
		}
		for _, n := range networks {
			n.regroup()
			setUsualRates(n.rails)
		}
	}

	byPort := map[*Port]Result{}
	var faults []RailFault
	for _, n := range networks {
		n.judge()
		for _, r := range n.rails {
			faults = append(faults, r.sumUp()...)
			for _, m := range r.members {
				byPort[m.Port] = m.result()
			}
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
