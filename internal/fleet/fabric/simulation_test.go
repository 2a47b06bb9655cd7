package fabric

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strconv"
	"testing"
)

// direction is how one direction of a simulated port behaves. The zero value is sound.
type direction struct {
	lost Outcome
	// slowBy is the part of the full rate that it lacks, and lossy the part of its runs that it loses.
	slowBy, lossy float64
}

type defect struct{ send, receive direction }

var (
	dead      = direction{lost: NothingPasses}
	dropsBig  = direction{lost: OnlySmallPasses}
	halfSpeed = direction{slowBy: 0.5}
	lossy     = direction{lossy: 0.3}
)

// cable is where a port is plugged in. A site is a fabric that no cable joins to another.
type cable struct{ site, rail, leaf int }

// simulation is a fabric of leaves. Their uplinks join the leaves of one rail or, with spines, those of all rails.
type simulation struct {
	t         *testing.T
	random    *rand.Rand
	ports     []*Port
	cables    map[*Port]*cable
	hasSpines bool
	// cut has the leaves that have lost their uplinks.
	cut     map[cable]bool
	defects map[*Port]defect
	// fullGbps is 0 if rates are not measured.
	fullGbps float64
	// meddle may change a trial's outcome.
	meddle         func(round int, trial *Trial)
	rounds, trials int
}

// simulate returns InfiniBand planes, with a leaf for each 32 nodes.
func simulate(t *testing.T, seed uint64, nodes, rails int) *simulation {
	s := &simulation{t: t, random: rand.New(rand.NewPCG(seed, uint64(nodes))), cables: map[*Port]*cable{}, cut: map[cable]bool{}, defects: map[*Port]defect{}}
	for node := range nodes {
		for rail := range rails {
			port := &Port{Node: fmt.Sprint("n", node), HCA: fmt.Sprint("mlx5_", rail), Number: 1, PCIAddress: fmt.Sprintf("0000:%02x:00.0", rail)}
			port.setMTU(9000)
			s.ports = append(s.ports, port)
			s.cables[port] = &cable{rail: rail, leaf: node / 32}
		}
	}
	return s
}

func (p *Port) setMTU(mtu int) {
	p.MTU = mtu
	p.RDMAMTU = RoCEMTU(mtu)
}

func numberOf(node string) int {
	number, _ := strconv.Atoi(node[1:])
	return number
}

// port returns that of a node's HCA, wherever it is plugged in.
func (s *simulation) port(node, hca int) *Port {
	return s.ports[slices.IndexFunc(s.ports, func(p *Port) bool { return p.Node == fmt.Sprint("n", node) && p.HCA == fmt.Sprint("mlx5_", hca) })]
}

// address makes the fabric RoCE, with the subnets that fit the cables as they are now. A site has routes only into itself.
func (s *simulation) address(subnetOf func(node int, c cable) string) {
	for _, port := range s.ports {
		c := s.cables[port]
		port.Subnet = netip.MustParsePrefix(subnetOf(numberOf(port.Node), *c)).Masked()
		port.NodeAddress = port.Subnet.Addr().Next()
		port.Routes = []netip.Prefix{netip.PrefixFrom(port.NodeAddress, 8).Masked()}
	}
}

func subnetForEachRail(_ int, c cable) string { return fmt.Sprintf("%d.%d.0.0/16", 10+c.site, c.rail) }

func subnetForEachLeaf(_ int, c cable) string {
	return fmt.Sprintf("%d.%d.%d.0/24", 10+c.site, c.rail, c.leaf)
}

func (s *simulation) isJoined(a, b *Port) bool {
	from, to := *s.cables[a], *s.cables[b]
	return from == to || from.site == to.site && !s.cut[from] && !s.cut[to] && (s.hasSpines || from.rail == to.rail)
}

func (s *simulation) run(round int, trials []*Trial) {
	s.rounds++
	s.trials += len(trials)
	sends := map[*Port]bool{}
	receives := map[*Port]bool{}
	for _, trial := range trials {
		if sends[trial.From] || receives[trial.To] || trial.From.Node == trial.To.Node || trial.From.Verdict != "" || trial.To.Verdict != "" {
			s.t.Fatalf("round %d must not have a trial from %+v to %+v", round, trial.From, trial.To)
		}
		sends[trial.From] = true
		receives[trial.To] = true
	}
	for _, trial := range trials {
		out := s.defects[trial.From].send
		in := s.defects[trial.To].receive
		switch {
		case !s.isJoined(trial.From, trial.To), out.lost == NothingPasses, in.lost == NothingPasses, s.random.Float64() < max(out.lossy, in.lossy):
			trial.Outcome = NothingPasses
		case out.lost == OnlySmallPasses, in.lost == OnlySmallPasses:
			trial.Outcome = OnlySmallPasses
		default:
			trial.Outcome = Passed
			trial.Gbps = s.fullGbps * (1 - max(out.slowBy, in.slowBy)) * (1 - 0.05*s.random.Float64())
		}
		if s.meddle != nil {
			s.meddle(round, trial)
		}
	}
}

func (s *simulation) test() ([]Result, []RailFault) { return Test(s.ports, s.random, s.run) }

func noneIsCordoned(string, string) bool { return false }
