package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/fabric"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/podcheck"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
)

func (c *checker) useAnotherImage() string {
	return "give " + c.Names.Image + ` one with sh, sleep and perftest, such as the rdma-check that "make dist" builds`
}

// port is one of a node's pool.
type port struct {
	fabric.Port
	// reported is the port's HCA in the driver's report, or the zero HCA.
	reported report.HCA
	// parent is the node's address below the pods' interfaces, if the pool has a network.
	parent string
	// isLimited is set for a limited member of InfiniBand's default partition, and partition is the key that it uses instead.
	isLimited  bool
	partition  report.PKey
	isCordoned bool
	// options make perftest use the port, and the GID and the traffic class that a job would. They start with -d.
	options string
	// tcpPort is that of the server for small messages. The one for large messages has the next.
	tcpPort int
}

// settle gives the port a verdict without a trial. The first one stays.
func (p *port) settle(verdict fabric.Verdict, cause string) {
	if p.Verdict == "" {
		p.Verdict = verdict
		p.Cause = cause
	}
}

func (p *port) settleByState(state string) {
	if state != "ACTIVE" {
		p.settle(fabric.Failed, fmt.Sprintf("the port is %s: %s", state, podcheck.StateRemedy(state)))
	}
}

// reportedPorts returns those of the HCAs that match a pool, also of the ones that no pod gets now.
func reportedPorts(node string, r *report.Report, pool report.Pool) (ports []*port) {
	for _, hca := range r.HCAs {
		rejection, withheld := cluster.Withheld(pool, hca.Name)
		if !withheld && !slices.Contains(pool.HCAs, hca.Name) {
			continue
		}
		for _, reported := range hca.Ports {
			p := &port{reported: hca, Port: fabric.Port{Node: node, HCA: hca.Name, Number: reported.Number, PCIAddress: hca.PCIAddress, Fabric: reported.LinkLayer}}
			p.parent = parentOf(pool, hca.Name)
			p.isLimited = reported.IsLimitedMember()
			p.isCordoned = rejection.Selector == report.CordonCheck
			if p.isCordoned {
				p.settle(fabric.Untested, `it is cordoned, so no pod gets it: "kubectl rdma uncordon" puts it back`)
			}
			p.settleByState(reported.State)
			if rejection.Selector == report.NetworkCheck {
				p.settle(fabric.Failed, "pods get no GID on it, since its interface on the node lacks "+wording.List(rejection.Wanted)+": give it one")
			}
			if withheld {
				p.settle(fabric.Failed, "no pod gets "+rejection.String())
			}
			ports = append(ports, p)
		}
	}
	return ports
}

func parentOf(pool report.Pool, hca string) string {
	if pool.Network == nil {
		return ""
	}
	for _, rail := range pool.Network.Rails {
		if rail.HCA == hca {
			return rail.Address
		}
	}
	return ""
}

// prepare looks at a node's pod, and starts its servers. Afterwards each port is ready for trials, or has a verdict.
func (c *checker) prepare(ctx context.Context, n *node) {
	if n.obstacle == "" {
		if err := c.preparePod(ctx, n); err != nil {
			n.obstacle = err.Error()
		}
	}
	if len(n.ports) == 0 {
		n.ports = []*port{{Port: fabric.Port{Node: n.name}}}
		n.obstacle = cmp.Or(n.obstacle, `the pod got no HCA: "kubectl rdma inspect" says why`)
	}
	if n.obstacle != "" {
		for _, p := range n.ports {
			p.settle(fabric.Untested, n.obstacle)
		}
	}
}

func (c *checker) preparePod(ctx context.Context, n *node) error {
	survey, err := podcheck.Look(ctx, c.client, c.container(n))
	if err != nil {
		return fmt.Errorf("no command can be run in the pod: %w", err)
	}
	if !n.hasReport {
		for _, hca := range survey.HCAs {
			for _, seen := range hca.Ports {
				n.ports = append(n.ports, &port{Port: fabric.Port{Node: n.name, HCA: hca.Name, Number: seen.Number, PCIAddress: hca.PCIAddress}})
			}
		}
	}
	n.hidesGIDs = n.seesNoGID(survey)
	if !survey.HasPerftest {
		return errors.New("the image has no perftest (ib_write_bw): " + c.useAnotherImage())
	}
	for _, p := range n.ports {
		c.describe(n, p, survey)
	}
	return c.startServers(ctx, n, survey)
}

// describe fills in what the pod sees of a port, and settles it if a trial could add nothing.
func (c *checker) describe(n *node, p *port, survey *podcheck.Survey) {
	hca := survey.HCA(p.HCA)
	if hca == nil {
		if slices.ContainsFunc(n.offer.Devices, func(d cluster.Device) bool { return d.HCA == p.HCA && !isFree(d) }) {
			p.settle(fabric.Untested, `the pool is full or tainted on this HCA: see "kubectl rdma status -o wide"`)
		}
		p.settle(fabric.Failed, `it is in the pool, and the pod did not get it: see the problems in "kubectl rdma inspect"`)
		return
	}
	i := slices.IndexFunc(hca.Ports, func(seen *podcheck.Port) bool { return seen.Number == p.Number })
	if i < 0 {
		p.settle(fabric.Untested, "the pod does not see the port in /sys")
		return
	}
	seen := hca.Ports[i]
	p.Fabric = seen.LinkLayer + seen.SubnetPrefix
	p.MTU = seen.MTU
	p.LinkGbps = seen.Gigabits()
	p.options = fmt.Sprintf("-d %s -i %d", p.HCA, p.Number)
	p.settleByState(seen.State)
	switch {
	case hca.IsIWARP || seen.LinkLayer != podcheck.Ethernet && seen.LinkLayer != podcheck.InfiniBand:
		p.settle(fabric.Untested, "only InfiniBand and RoCE can be checked, not EFA or iWARP")
	case seen.LinkLayer == podcheck.InfiniBand:
		p.useInfiniBand(seen)
	default:
		c.chooseGID(n, p, seen, survey.Env)
	}
	// perftest takes its options as words, so only a number may get there.
	if class, err := strconv.ParseUint(survey.Env["NCCL_IB_TC"], 10, 8); err == nil {
		p.options += fmt.Sprintf(" --tclass=%d", class)
	}
	if fault := survey.ImageFault(hca); fault != "" {
		p.settle(fabric.Untested, fault)
	}
}

func isFree(d cluster.Device) bool { return !d.Cordoned && !d.Unhealthy && d.Taken < d.Shares }
