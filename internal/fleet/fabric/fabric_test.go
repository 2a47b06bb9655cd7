package fabric

import (
	"fmt"
	"net/netip"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// remarks returns the results that have a cause, one on a line.
func (s *simulation) remarks() string {
	results, _ := s.test()
	var lines []string
	for _, r := range filter(results, func(r Result) bool { return r.Cause != "" }) {
		lines = append(lines, fmt.Sprint(r.Node, " ", r.HCA, " ", r.Verdict, ": ", r.Cause))
	}
	return strings.Join(lines, "\n")
}

// says checks that the remarks are as many as wanted, and that each starts as wanted.
func (s *simulation) says(wanted ...string) {
	s.t.Helper()
	remarks := s.remarks()
	if !slices.EqualFunc(slices.Collect(strings.Lines(remarks)), wanted, strings.HasPrefix) {
		s.t.Errorf("got\n%s\nwant\n%s", remarks, strings.Join(wanted, "\n"))
	}
}

// breakSome gives up to a tenth of the ports a defect, in one direction or in both.
func (s *simulation) breakSome(kinds []direction) {
	for _, i := range s.random.Perm(len(s.ports))[:1+s.random.IntN(len(s.ports)/10)] {
		kind := kinds[s.random.IntN(len(kinds))]
		s.defects[s.ports[i]] = []defect{{kind, kind}, {send: kind}, {receive: kind}}[s.random.IntN(3)]
	}
}

func TestEveryBadPortIsNamedAndNoSoundOneFails(t *testing.T) {
	for nodes, seeds := range map[int]uint64{2: 300, 3: 300, 4: 300, 5: 300, 7: 200, 16: 100, 64: 30, 251: 6, 1000: 4} {
		for seed := range seeds {
			s := simulate(t, seed, nodes, 8)
			kinds := []direction{dead, dropsBig}
			if seed%2 == 1 {
				s.fullGbps = 400
				kinds = append(kinds, halfSpeed, direction{slowBy: 0.4}, direction{slowBy: 0.95})
			}
			s.breakSome(kinds)
			results, _ := s.test()
			for i, result := range results {
				defect, isBad := s.defects[s.ports[i]]
				exact := OK
				switch {
				case defect.send.slowBy+defect.receive.slowBy > 0:
					exact = Slow
				case isBad:
					exact = Failed
				}
				// On a rail of a few nodes there may be no proven partner.
				if result.Verdict != exact && (result.Verdict != Suspect || nodes >= 16) {
					t.Fatalf("%d nodes, seed %d: a port with the defect %+v has the result %+v", nodes, seed, defect, result)
				}
			}
			if s.rounds > Rounds || s.trials > Rounds*len(s.ports) {
				t.Fatalf("%d nodes, seed %d: %d trials in %d rounds", nodes, seed, s.trials, s.rounds)
			}
		}
	}
}

func TestOneBadPortAmongThreeNodesIsFound(t *testing.T) {
	for seed := range uint64(20) {
		for defect, want := range map[defect]string{
			{dead, dead}:                   "n1 mlx5_0 failed: no message passes, with mlx5_0 of n",
			{receive: dropsBig}:            "n1 mlx5_0 failed: small messages pass and large ones do not when it receives, with",
			{send: halfSpeed}:              "n1 mlx5_0 slow: it sends at ",
			{send: direction{slowBy: 0.2}}: "n1 mlx5_0 ok: it sends at ",
		} {
			s := simulate(t, seed, 3, 2)
			s.fullGbps = 100
			s.defects[s.port(1, 0)] = defect
			s.says(want)
		}
	}
}

func TestTwoNodesCannotTellWhichEndIsBad(t *testing.T) {
	s := simulate(t, 1, 2, 2)
	s.defects[s.port(0, 1)] = defect{receive: dropsBig}
	s.says("n0 mlx5_1 suspect: small messages pass and large ones do not when it receives, with mlx5_1 of n1, and no third node",
		"n1 mlx5_1 suspect: small messages pass and large ones do not when it sends, with mlx5_1 of n0, and no third node")
}

func TestOneLuckyTrialMakesNoPortSlow(t *testing.T) {
	s := simulate(t, 1, 2, 2)
	s.fullGbps = 100
	s.meddle = func(round int, trial *Trial) {
		if round == 1 && trial.From == s.port(0, 0) {
			trial.Gbps *= 3
		}
	}
	s.says()
}

func TestAFabricThatIsSlowAllOverGetsANote(t *testing.T) {
	s := simulate(t, 1, 2, 1)
	s.fullGbps = 13
	s.ports[0].LinkGbps = 200
	s.ports[1].LinkGbps = 20
	if remarks := s.remarks(); !regexp.MustCompile(`^n0 mlx5_0 ok: it sends at 1[23].* 6% of its link's 200.*$`).MatchString(remarks) {
		t.Error(remarks)
	}
}

func TestMTUs(t *testing.T) {
	s := simulate(t, 1, 4, 2)
	s.port(2, 1).setMTU(1500)
	s.port(3, 0).setMTU(0)
	s.port(1, 0).setMTU(9216)
	s.port(0, 0).setMTU(4200)
	s.says("n2 mlx5_1 failed: its MTU is 1500, and that of 3 other nodes is 9000")

	s = simulate(t, 1, 2, 2)
	s.port(1, 0).setMTU(600)
	s.says("n0 mlx5_0 suspect: its MTU is 9000, that of n1 is 600", "n1 mlx5_0 suspect: its MTU is 600, that of n0 is 9000")
}

func TestAPortThatIsDownLeavesItsOnlyPartnerUntested(t *testing.T) {
	s := simulate(t, 1, 2, 2)
	s.port(0, 0).Verdict = Failed
	s.port(0, 0).Cause = "it is DOWN"
	s.says("n0 mlx5_0 failed: it is DOWN", "n1 mlx5_0 untested: it has no partner")
}

func TestADeadRailIsOneFault(t *testing.T) {
	for _, size := range []struct{ nodes, dead int }{{3, 3}, {8, 6}, {64, 64}, {64, 40}, {1000, 900}} {
		s := simulate(t, 1, size.nodes, 8)
		for i := range size.dead {
			s.defects[s.ports[8*i+5]] = defect{dead, dead}
		}
		results, faults := s.test()
		if len(faults) != 1 || faults[0].HCA != "mlx5_5" || faults[0].Bad < size.dead || faults[0].Cause != nothingPasses {
			t.Fatalf("%+v: the faults are %+v", size, faults)
		}
		for i, result := range results {
			_, isDead := s.defects[s.ports[i]]
			if result.Verdict == Failed || result.WithRail != (result.Verdict != OK) || isDead && !result.WithRail {
				t.Fatalf("%+v: %+v", size, result)
			}
		}
	}
}

func TestARailOfPortsThatAreDownIsOneFault(t *testing.T) {
	s := simulate(t, 1, 8, 1)
	for _, port := range s.ports[:7] {
		port.Verdict = Failed
		port.Cause = "it is DOWN"
	}
	s.ports[0].Cause = "it has no GID"
	results, faults := s.test()
	want := []RailFault{{"mlx5_0", 8, 6, Failed, "it is DOWN", []string{"n1", "n2", "n3", "n4", "n5", "n6"}}}
	if !reflect.DeepEqual(faults, want) || results[0].WithRail || !results[1].WithRail {
		t.Errorf("%+v\n%+v", faults, results)
	}
}

func TestARailInTwoHalvesFailsNoPort(t *testing.T) {
	for seed := range uint64(200) {
		s := simulate(t, seed, 64, 1)
		for _, port := range s.ports[:32] {
			s.cables[port].site = 1
		}
		results, faults := s.test()
		if len(faults) != 2 || faults[0].Bad != 32 || slices.ContainsFunc(results, func(r Result) bool { return r.Verdict != Suspect || !r.WithRail }) {
			t.Errorf("seed %d: a port has failed, or the faults are wrong: %+v", seed, faults)
		}
	}
}

func TestOneFailureIsNoVerdict(t *testing.T) {
	for _, nodes := range []int{2, 3, 20} {
		s := simulate(t, 1, nodes, 1)
		s.meddle = func(round int, trial *Trial) {
			if round == 1 && trial.From.Node == "n0" {
				trial.Outcome = NothingPasses
			}
		}
		if remarks := s.remarks(); strings.Count(remarks, "ok: one trial failed") != 2 || strings.Count(remarks, "\n") != 1 {
			t.Errorf("%d nodes:\n%s", nodes, remarks)
		}
	}
}

func TestAnErrorOfTheToolBlamesNoPort(t *testing.T) {
	for seed := range uint64(20) {
		s := simulate(t, seed, 6, 1)
		s.meddle = func(_ int, trial *Trial) {
			if trial.From.Node == "n4" || trial.To.Node == "n4" {
				trial.Outcome = NotRun
				trial.Detail = "its pod is gone"
			}
		}
		s.says("n4 mlx5_0 untested: its pod is gone")
	}
}

// A trial across rails fails in the simulation, so a fabric passes only if its rails are matched.
func TestRailsAreMatched(t *testing.T) {
	subnets := func(s *simulation, of func(node, rail int) string) {
		for i, port := range s.ports {
			port.Subnet = netip.MustParsePrefix(of(i/4, s.cables[port].rail))
		}
	}
	for name, arrange := range map[string]func(*simulation){
		"by subnet, with crossed cables": func(s *simulation) {
			a, b := s.port(3, 0), s.port(3, 2)
			s.cables[a], s.cables[b] = s.cables[b], s.cables[a]
			subnets(s, func(_, rail int) string { return fmt.Sprintf("10.%d.0.0/16", rail) })
		},
		"all in one subnet": func(s *simulation) {
			subnets(s, func(int, int) string { return "10.0.0.0/8" })
		},
		"a subnet for each leaf": func(s *simulation) {
			subnets(s, func(node, rail int) string { return fmt.Sprintf("10.%d.%d.0/24", rail, node/3) })
		},
		"a subnet for each port": func(s *simulation) {
			subnets(s, func(node, rail int) string { return fmt.Sprintf("10.%d.%d.0/31", rail, node) })
		},
		"names in another order": func(s *simulation) {
			s.port(1, 0).HCA = "mlx5_9"
		},
		"other PCI addresses": func(s *simulation) {
			for rail := range 4 {
				s.port(2, rail).PCIAddress = fmt.Sprintf("0000:%02x:00.0", rail+1)
			}
		},
		"a node that has lost an HCA": func(s *simulation) {
			s.ports = slices.Delete(s.ports, 1, 2)
		},
		"InfiniBand beside Ethernet": func(s *simulation) {
			for node := range 8 {
				s.port(node, 1).Fabric = "InfiniBand"
			}
			s.port(5, 1).PCIAddress = "0000:ff:00.0"
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := simulate(t, 1, 8, 4)
			arrange(s)
			s.says()
		})
	}
}
