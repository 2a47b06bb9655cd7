package fabric

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
)

// fleet is a simulation with a random shape and a random mix of faults.
type fleet struct {
	*simulation
	nodes, rails int
	// swapped has the ports whose cable does not fit their address, and vanishes the round in which a node's pod goes.
	swapped  map[*Port]bool
	vanishes map[string]int
	story    []string
}

func (f *fleet) oneIn(n int) bool { return f.random.IntN(n) == 0 }

func (f *fleet) anyPort() *Port { return f.ports[f.random.IntN(len(f.ports))] }

func (f *fleet) tell(part string) { f.story = append(f.story, part) }

// newFleet has from 2 to 1,000 nodes, and more often few than many.
func newFleet(t *testing.T, seed uint64) *fleet {
	shape := simulate(t, seed, 0, 0).random
	f := &fleet{swapped: map[*Port]bool{}, vanishes: map[string]int{}}
	f.nodes = int(2 * math.Pow(500.5, math.Pow(shape.Float64(), 1.5)))
	if seed%250 == 0 {
		f.nodes = 1000
	}
	f.rails = []int{1, 2, 4, 8}[shape.IntN(4)]
	f.simulation = simulate(t, seed, f.nodes, f.rails)
	f.tell(fmt.Sprintf("%d nodes of %d rails", f.nodes, f.rails))
	f.plugIn()
	f.addKindsOfNode()
	if f.oneIn(2) {
		f.address([]func(int, cable) string{subnetForEachRail, subnetForEachLeaf}[f.random.IntN(2)])
		f.tell("RoCE")
		f.swapCables()
	}
	f.breakPorts()
	f.cutUplinks()
	f.breakTheTool()
	return f
}

// plugIn gives a leaf neighbouring nodes or, in one fleet of four, nodes whose names tell nothing.
func (f *fleet) plugIn() {
	perLeaf := []int{4, 8, 16, 32}[f.random.IntN(4)]
	places := f.random.Perm(f.nodes)
	if !f.oneIn(4) {
		slices.Sort(places)
	}
	secondSite := f.nodes
	if f.oneIn(6) && f.nodes >= 8 {
		secondSite = f.nodes - 4 - f.random.IntN(f.nodes/2-3)
		f.tell(fmt.Sprintf("a second fabric from node %d", secondSite))
	}
	f.hasSpines = f.oneIn(3)
	for _, port := range f.ports {
		place := places[numberOf(port.Node)]
		f.cables[port].leaf = place / perLeaf
		if place >= secondSite {
			f.cables[port].site = 1
		}
	}
}

// addKindsOfNode gives a few nodes their rails in reverse, or only every other one.
func (f *fleet) addKindsOfNode() {
	if !f.oneIn(4) || f.rails < 2 {
		return
	}
	odd := f.random.Perm(f.nodes)[:1+f.random.IntN(1+f.nodes/16)]
	isReversed := f.oneIn(2)
	f.tell(fmt.Sprintf("%d nodes of another kind", len(odd)))
	f.ports = slices.DeleteFunc(f.ports, func(port *Port) bool {
		c := f.cables[port]
		switch {
		case !slices.Contains(odd, numberOf(port.Node)):
		case isReversed:
			c.rail = f.rails - 1 - c.rail
		default:
			c.rail *= 2
		}
		return c.rail >= f.rails
	})
}

// swapCables does so on planes. Across spines, the cable of an address that is routed does not matter.
func (f *fleet) swapCables() {
	a := f.anyPort()
	others := filter(f.ports, func(b *Port) bool { return b.Node == a.Node && b != a })
	if !f.oneIn(4) || f.hasSpines || len(others) == 0 {
		return
	}
	b := others[f.random.IntN(len(others))]
	f.cables[a], f.cables[b] = f.cables[b], f.cables[a]
	f.swapped[a] = true
	f.swapped[b] = true
	f.tell(fmt.Sprintf("two cables of node %d are swapped", numberOf(a.Node)))
}

func (f *fleet) breakPorts() {
	kinds := []defect{{dead, dead}, {dead, dead}, {send: dead}, {receive: dead}, {dropsBig, dropsBig}, {lossy, lossy}}
	if f.oneIn(4) {
		return
	}
	for range 1 + f.random.IntN(1+len(f.ports)/50) {
		f.defects[f.anyPort()] = kinds[f.random.IntN(len(kinds))]
	}
	f.tell(fmt.Sprintf("%d bad ports", len(f.defects)))
}

// cutUplinks takes those of one rail's leaf, or of a leaf that has all rails of its nodes.
func (f *fleet) cutUplinks() {
	for f.oneIn(3) {
		leaf := *f.cables[f.anyPort()]
		f.cut[leaf] = true
		if f.oneIn(3) {
			for leaf.rail = 0; leaf.rail < f.rails; leaf.rail++ {
				f.cut[leaf] = true
			}
		}
		f.tell(fmt.Sprintf("leaf %d is cut off", leaf.leaf))
	}
}

// breakTheTool lets pods vanish and calls fail. In the round in which a pod goes, its partners see their packets lost.
func (f *fleet) breakTheTool() {
	if f.oneIn(4) {
		for range 1 + f.nodes/10 {
			f.vanishes[f.anyPort().Node] = 1 + f.random.IntN(Rounds)
		}
		f.tell(fmt.Sprintf("%d pods vanish", len(f.vanishes)))
	}
	failingCalls := []float64{0, 0, 0, 0.05}[f.random.IntN(4)]
	portsOf := map[string][]*Port{}
	for _, port := range f.ports {
		portsOf[port.Node] = append(portsOf[port.Node], port)
	}
	f.meddle = func(round int, trial *Trial) {
		for _, node := range []string{trial.From.Node, trial.To.Node} {
			if gone := f.vanishes[node]; gone > 0 && gone <= round {
				trial.Outcome = NothingPasses
				for _, port := range portsOf[node] {
					port.Verdict = Untested
				}
			}
		}
		if f.random.Float64() < failingCalls {
			trial.Outcome = NotRun
		}
	}
}

func (f *fleet) isSound(port *Port) bool { return f.defects[port] == defect{} && !f.swapped[port] }

// looksDead reports whether lost uplinks leave a port no other of its rail to reach, though some are in its subnet. Each
// trial on the rail then ends as it would if the port's own cable dropped all packets.
func (f *fleet) looksDead(port *Port) bool {
	others := filter(f.ports, func(other *Port) bool { return other.Node != port.Node && f.cables[other].rail == f.cables[port].rail })
	isInReach := func(other *Port) bool { return f.isJoined(port, other) }
	isInItsSubnet := func(other *Port) bool { return other.Subnet == port.Subnet }
	return !slices.ContainsFunc(others, isInReach) && slices.ContainsFunc(others, isInItsSubnet)
}

// isCutOff reports whether a lost uplink parts a port from another of its rail.
func (f *fleet) isCutOff(port *Port) bool {
	own := *f.cables[port]
	return f.cut[own] && slices.ContainsFunc(f.ports, func(other *Port) bool {
		c := f.cables[other]
		return other.Node != port.Node && c.site == own.site && c.rail == own.rail && c.leaf != own.leaf
	})
}

func TestAThousandFabricsWithMixedFaults(t *testing.T) {
	t.Parallel()
	ofDeadPorts := map[Verdict]int{}
	for seed := range uint64(1000) {
		f := newFleet(t, seed)
		results, _ := f.test()
		complain := func(what string, r Result) {
			t.Errorf("seed %d (%s): %s: %+v", seed, strings.Join(f.story, ", "), what, r)
		}
		cordoned, _ := ToCordon(results, noneIsCordoned)
		hasFault := false
		for i, r := range results {
			port := f.ports[i]
			defect := f.defects[port]
			isDead := defect.send.lost != NotRun || defect.receive.lost != NotRun
			hasFault = hasFault || isDead || f.swapped[port] || f.isCutOff(port)
			isBlamed := r.Verdict == Failed || slices.Contains(cordoned, r)
			switch {
			case isBlamed && f.isSound(port) && f.looksDead(port):
				t.Logf("seed %d: %s of %s is blamed, since lost uplinks have left it alone", seed, r.HCA, r.Node)
			case isBlamed && f.isSound(port):
				complain("a sound port is blamed", r)
			}
			// Where the tool fails, a port can be left with no trial to judge it by.
			if isDead && (r.Verdict == OK || r.Verdict == Untested && len(f.vanishes) == 0 && f.nodes > 4) {
				complain("a dead port is not named", r)
			}
			if isDead {
				ofDeadPorts[r.Verdict]++
			}
		}
		if hasFault && !slices.ContainsFunc(results, func(r Result) bool { return r.Verdict != OK }) {
			complain("all ports pass", results[0])
		}
		if f.rounds > Rounds {
			t.Errorf("seed %d: %d rounds", seed, f.rounds)
		}
	}
	t.Log("the verdicts on dead and one-way ports:", ofDeadPorts)
}

// docs/reference/check.md has the figures that this logs.
func TestHowOftenALossyPortEscapes(t *testing.T) {
	t.Parallel()
	const runs = 1000
	for _, test := range []struct {
		nodes      int
		loss       float64
		mostEscape int
	}{{16, 0.5, 10}, {16, 0.3, 70}, {16, 0.1, 500}, {2, 0.3, 300}} {
		escaped := 0
		for seed := range uint64(runs) {
			s := simulate(t, seed, test.nodes, 1)
			s.defects[s.ports[0]] = defect{direction{lossy: test.loss}, direction{lossy: test.loss}}
			results, _ := s.test()
			if results[0].Verdict == OK {
				escaped++
			}
			if slices.ContainsFunc(results[1:], func(r Result) bool { return r.Verdict == Failed }) {
				t.Fatalf("%+v, seed %d: a sound port has failed: %+v", test, seed, results)
			}
		}
		t.Logf("%d nodes, %.0f%% of runs lost: the port escapes %d of %d checks", test.nodes, 100*test.loss, escaped, runs)
		if escaped > test.mostEscape {
			t.Errorf("%+v: it escapes %d times", test, escaped)
		}
	}
}
