package check

import (
	"fmt"
	"slices"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/fabric"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/podcheck"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
)

// seesNoGID tells RDMA modules that hide the node's GIDs from a node whose ports lack addresses.
func (n *node) seesNoGID(survey *podcheck.Survey) bool {
	if n.hasNetwork || survey.SeesRoCEPort(func(seen *podcheck.Port) bool { return seen.JobGID(nil) != nil }) {
		return false
	}
	nodeHasAddress := slices.ContainsFunc(n.ports, func(p *port) bool { return len(p.reported.Addresses) > 0 })
	// The kernel's own modules show at least the default GID.
	return survey.SeesRoCEPort(func(seen *podcheck.Port) bool { return nodeHasAddress || len(seen.GIDs) == 0 })
}

// chooseGID has a RoCE port use the GID that a job would, or settles it for lack of one.
func (c *checker) chooseGID(n *node, p *port, seen *podcheck.Port, env podcheck.Environment) {
	const noAddress = "it has no RoCE v2 GID, since its interface on the node has no address in a subnet: give it one"
	gid := seen.JobGID(env)
	switch {
	case n.hasNetwork && !c.hostNetwork && seen.OwnGID() == nil:
		p.settle(fabric.Failed, `the pod has no GID of its own on it: see the problems in "kubectl rdma inspect", and whether the GID table is full`)
	case gid == nil && seen.JobGID(nil) != nil:
		p.settle(fabric.Untested, "the pod's variables name a GID that the port lacks: see NCCL_IB_GID_INDEX and NCCL_IB_ADDR_RANGE in the pool's env and in the image")
	case gid == nil && !c.hostNetwork && (len(seen.GIDs) == 0 || len(p.reported.Addresses) > 0):
		p.settle(fabric.Untested, "the pod has no interface on this RoCE port, and sees no GID: "+c.giveInterface())
	case gid == nil:
		p.settle(fabric.Failed, noAddress)
	case n.hasReport && gid.Address.Is4() && !p.nodeHasIPv4() && (!gid.IsOwn || c.hostNetwork && !gid.Subnet.IsValid()):
		// What is left in the table is some pod's, and goes with that pod.
		p.settle(fabric.Failed, noAddress)
	default:
		p.use(gid)
	}
}

func (c *checker) giveInterface() string {
	if c.Names.HostNetwork == "" {
		return `set "network" on the pool`
	}
	return fmt.Sprintf("give %s, or an %s with which Multus adds one", c.Names.HostNetwork, c.Names.Annotations)
}

func (p *port) nodeHasIPv4() bool {
	return slices.ContainsFunc(p.reported.Addresses, func(a report.Address) bool { return a.Prefix.Addr().Is4() })
}

// use takes the subnet and the MTU of the node's GID from the driver's report, since the pod does not have that interface.
func (p *port) use(gid *podcheck.GID) {
	p.options += fmt.Sprintf(" -x %d", gid.Index)
	for _, address := range p.reported.Addresses {
		if address.Prefix.Addr() == gid.Address || gid.IsOwn && address.Prefix.String() == p.parent {
			p.Subnet = address.Prefix.Masked()
			p.NodeAddress = address.Prefix.Addr()
			p.Routes = address.Routes
		}
	}
	for _, netdev := range p.reported.Netdevs {
		if netdev.Name == gid.Netdev {
			p.MTU = netdev.MTU
		}
	}
	if gid.IsOwn {
		p.Subnet = gid.Subnet
		p.MTU = gid.MTU
	}
	p.RDMAMTU = fabric.RoCEMTU(p.MTU)
}
