package fabric

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// each calls do for the ports of some nodes, from first up to but not including end.
func (s *simulation) each(first, end int, do func(port *Port, c *cable)) {
	for _, port := range s.ports {
		if node := numberOf(port.Node); node >= first && node < end {
			do(port, s.cables[port])
		}
	}
}

// tally returns how many ports have each verdict, and the lines for whole groups.
func (s *simulation) tally() string {
	results, faults := s.test()
	counts := map[Verdict]int{}
	for _, r := range results {
		counts[r.Verdict]++
	}
	var lines []string
	for _, fault := range faults {
		cause, _, _ := strings.Cut(fault.Cause, ",")
		lines = append(lines, fmt.Sprint(fault.HCA, " ", fault.Verdict, " ", slices.Min(fault.Nodes), ": ", len(fault.Nodes), " ports", strings.TrimPrefix(cause, "they")))
	}
	return fmt.Sprint(counts, lines)
}

func TestGroupsThatDoNotReachTheRest(t *testing.T) {
	otherSite := func(_ *Port, c *cable) { c.site = 1 }
	for name, test := range map[string]struct {
		nodes, rails int
		arrange      func(*simulation)
		want         string
	}{
		"a leaf loses its uplinks": {512, 8, func(s *simulation) { s.cut[cable{rail: 3, leaf: 2}] = true },
			"map[ok:4064 suspect:32] [mlx5_3 suspect n64: 32 ports reach each other]"},
		"and a port on its rail is dead": {512, 1, func(s *simulation) {
			s.cut[cable{leaf: 2}] = true
			s.defects[s.ports[300]] = defect{dead, dead}
		}, "map[failed:1 ok:479 suspect:32] [mlx5_0 suspect n64: 32 ports reach each other]"},
		"a leaf with a subnet of its own and one node loses its uplinks": {33, 1, func(s *simulation) {
			s.address(subnetForEachLeaf)
			s.cut[cable{leaf: 1}] = true
		}, "map[ok:32 suspect:1] []"},
		"a port is dead, and others work in its leaf's subnet": {34, 1, func(s *simulation) {
			s.address(subnetForEachLeaf)
			s.defects[s.ports[33]] = defect{dead, dead}
		}, "map[failed:1 ok:33] []"},
		"a port is dead where each has a /31": {33, 1, func(s *simulation) {
			s.address(func(node int, _ cable) string { return fmt.Sprintf("10.0.0.%d/31", 2*node) })
			s.defects[s.ports[32]] = defect{dead, dead}
		}, "map[failed:1 ok:32] []"},
		"two fabrics, as far as anybody can tell": {100, 1, func(s *simulation) { s.each(96, 100, otherSite) },
			"map[ok:96 suspect:4] [mlx5_0 suspect n96: 4 ports reach each other]"},
		"two fabrics with no route, and other MTUs": {100, 2, func(s *simulation) {
			s.each(96, 100, otherSite)
			s.each(96, 100, func(port *Port, _ *cable) { port.setMTU(1500) })
			s.address(subnetForEachRail)
		}, "map[ok:200] [mlx5_0 ok n96: 4 ports are a fabric of their own mlx5_1 ok n96: 4 ports are a fabric of their own]"},
		"a leaf that is all the check has, beside partners that stand for the rest": {35, 1, func(s *simulation) {
			s.cut[cable{}] = true
			s.each(32, 35, func(port *Port, _ *cable) { port.StandsFor = 150 })
		}, "map[ok:3 suspect:32] [mlx5_0 suspect n0: 32 ports reach each other]"},

		"four nodes have their planes in reverse": {64, 8, func(s *simulation) { s.each(10, 14, func(_ *Port, c *cable) { c.rail = 7 - c.rail }) }, "map[ok:512] []"},
		"four nodes have them shifted":            {64, 8, func(s *simulation) { s.each(10, 14, func(_ *Port, c *cable) { c.rail = (c.rail + 4) % 8 }) }, "map[ok:512] []"},
		"one node has them in reverse":            {64, 8, func(s *simulation) { s.each(0, 1, func(_ *Port, c *cable) { c.rail = 7 - c.rail }) }, "map[ok:512] []"},
		"half of the nodes have":                  {64, 4, func(s *simulation) { s.each(0, 32, func(_ *Port, c *cable) { c.rail = 3 - c.rail }) }, "map[ok:256] []"},
		"four nodes have every other plane": {64, 8, func(s *simulation) {
			s.each(10, 14, func(_ *Port, c *cable) { c.rail *= 2 })
			s.ports = filter(s.ports, func(port *Port) bool { return s.cables[port].rail < 8 })
		}, "map[ok:496] []"},

		"three ports are down where most pools are full": {64, 1, func(s *simulation) {
			s.each(0, 64, func(port *Port, _ *cable) { port.Verdict = Untested })
			s.each(0, 3, func(port *Port, _ *cable) { port.Verdict = Failed })
		}, "map[failed:3 untested:61] []"},
	} {
		for seed := range uint64(10) {
			s := simulate(t, seed, test.nodes, test.rails)
			test.arrange(s)
			if got := s.tally(); got != test.want {
				t.Errorf("%s, seed %d: %s", name, seed, got)
				break
			}
		}
	}
}

func TestALeafThatCannotReceiveFailsNoPort(t *testing.T) {
	for seed := range uint64(20) {
		s := simulate(t, seed, 256, 1)
		s.meddle = func(_ int, trial *Trial) {
			if s.cables[trial.To].leaf == 1 && s.cables[trial.From].leaf != 1 {
				trial.Outcome = OnlySmallPasses
			}
		}
		if got := s.tally(); strings.Contains(got, "failed") || !strings.Contains(got, "suspect") {
			t.Errorf("seed %d: %s", seed, got)
		}
	}
}

func TestSwappedCablesAreNamedWithBothRails(t *testing.T) {
	swapped := func(seed uint64, nodes int) *simulation {
		s := simulate(t, seed, nodes, 4)
		s.address(subnetForEachRail)
		s.cables[s.port(1, 0)].rail = 2
		s.cables[s.port(1, 2)].rail = 0
		return s
	}
	const (
		onThird = "it is on the rail of mlx5_2 (10.2.0.0/16), and its address belongs on that of mlx5_0 (10.0.0.0/16)"
		onFirst = "it is on the rail of mlx5_0 (10.0.0.0/16), and its address belongs on that of mlx5_2 (10.2.0.0/16)"
	)
	for seed := range uint64(10) {
		swapped(seed, 3+int(seed)).says("n1 mlx5_0 failed: "+onThird, "n1 mlx5_2 failed: "+onFirst)
		swapped(seed, 2).says("n0 mlx5_0 suspect: "+onThird+": swap the cables here or on n1", "n0 mlx5_2 suspect: "+onFirst,
			"n1 mlx5_0 suspect: "+onThird, "n1 mlx5_2 suspect: "+onFirst)
	}
}

func TestAPortThatReachesHalfOfTheNodesIsSuspect(t *testing.T) {
	for seed := range uint64(50) {
		s := simulate(t, seed, 64, 1)
		s.meddle = func(_ int, trial *Trial) {
			if from, to := numberOf(trial.From.Node), numberOf(trial.To.Node); min(from, to) == 0 && max(from, to) >= 32 {
				trial.Outcome = NothingPasses
			}
		}
		if results, _ := s.test(); !results[0].Verdict.IsBad() || slices.ContainsFunc(results[1:], func(r Result) bool { return r.Verdict == Failed }) {
			t.Errorf("seed %d: %+v", seed, filter(results, func(r Result) bool { return r.Cause != "" }))
		}
	}
}

func TestWhatIsCordoned(t *testing.T) {
	// Each word is a port of node a, as its HCA and its verdict. The HCA "out" is cordoned already.
	for ports, want := range map[string]string{
		"x:failed y:ok":               "[x]",
		"x:failed":                    "[x]",
		"x:failed x:failed y:ok":      "[x]",
		"x:ok x:failed y:ok":          "[] x of a is not cordoned",
		"x:failed y:failed":           "[] no further HCA of a",
		"x:failed out:untested":       "[] no further HCA of a",
		"out:failed y:ok":             "[]",
		"x:suspect y:slow z:untested": "[]",
	} {
		results := slices.Repeat([]Result{{Node: "b", HCA: "x", Verdict: OK}}, 30)
		for word := range strings.FieldsSeq(ports) {
			hca, verdict, _ := strings.Cut(word, ":")
			results = append(results, Result{Node: "a", HCA: hca, Verdict: Verdict(verdict)})
		}
		chosen, spared := ToCordon(results, func(_, hca string) bool { return hca == "out" })
		names := []string{}
		for _, r := range chosen {
			names = append(names, r.HCA)
		}
		if got := strings.TrimSpace(fmt.Sprint(names, " ", strings.Join(spared, ""))); !strings.HasPrefix(got, want) || len(spared) > 0 != strings.Contains(want, " ") {
			t.Errorf("%s: %s", ports, got)
		}
	}
}
