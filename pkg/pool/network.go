package pool

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/rdma-shared/rdma-shared-driver/internal/blocks"
	"github.com/rdma-shared/rdma-shared-driver/internal/problem"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
)

const giveParent = "give the HCA's netdev, or a bond or VLAN on it, an address within hosts; or correct network.addresses"

// Rail is where a pod gets its interface on one HCA.
type Rail struct {
	HCA string
	// Parent is the netdev below the interface, and its address within Range.Hosts.
	Parent host.Address
	Range  blocks.Range
}

func (r Rail) block() netip.Prefix { return r.Range.Block(r.Parent.Prefix.Addr()) }

// Rails returns the rail of each RoCE member, in order. A pool without a network has none.
func (p *Pool) Rails() []Rail { return p.railsOf(p.HCAs) }

func (p *Pool) railsOf(hcas []*host.HCA) (rails []Rail) {
	for _, hca := range hcas {
		if rail, found := p.railOf(hca); found {
			rails = append(rails, rail)
		}
	}
	return rails
}

func (p *Pool) railOf(hca *host.HCA) (Rail, bool) {
	if p.Network == nil {
		return Rail{}, false
	}
	for _, entry := range p.Network.Addresses {
		for _, address := range hca.Addresses {
			if entry.Hosts.Contains(address.Prefix.Addr()) {
				return Rail{HCA: hca.Name, Parent: address, Range: blocks.Range(entry)}, true
			}
		}
	}
	return Rail{}, false
}

// LacksParent reports whether a pod should get an interface on an HCA, and cannot.
func (p *Pool) LacksParent(hca *host.HCA) bool {
	_, found := p.railOf(hca)
	return p.Network != nil && hca.IsRoCE() && !found
}

// downParent returns the name of an HCA's parent if that is down, and otherwise "".
func (p *Pool) downParent(hca *host.HCA) string {
	if rail, found := p.railOf(hca); found && rail.Parent.Down {
		return rail.Parent.Netdev
	}
	return ""
}

func (p *Pool) rejectParentless(hca *host.HCA) Rejection {
	rejection := Rejection{HCA: hca.Name, Selector: report.NetworkCheck}
	for _, entry := range p.Network.Addresses {
		rejection.Wanted = append(rejection.Wanted, "an address in "+entry.Hosts.String())
	}
	for _, address := range hca.Addresses {
		rejection.Actual = append(rejection.Actual, fmt.Sprintf("%s on %s", address.Prefix, address.Netdev))
	}
	return rejection
}

func withoutParent(hca *host.HCA) string { return hca.Name + " has no address within network's hosts" }

// parentProblems has a problem for each HCA that new pods do not get, since its parent is missing or down.
func parentProblems(p *Pool) (problems []problem.Problem) {
	for _, hca := range p.Parentless {
		rejection := p.rejectParentless(hca)
		message := fmt.Sprintf("leaves out %s, on which pods can get no interface: network wants %s, and the HCA has %s",
			hca.Name, wording.List(rejection.Wanted), wording.List(rejection.Actual))
		problems = append(problems, p.problem(problem.NoParent, message, giveParent)...)
	}
	for _, hca := range p.HCAs {
		if parent := p.downParent(hca); parent != "" {
			message := fmt.Sprintf("gives new pods no %s, since its parent %s is down", hca.Name, parent)
			problems = append(problems, p.problem(problem.ParentDown, message, "set it up, and check its cable")...)
		}
	}
	return problems
}

// blockProblems has a problem for each block that has fewer addresses for pods than the pool has shares.
func (r *resolver) blockProblems(p *Pool) (problems []problem.Problem) {
	for _, rail := range p.Rails() {
		reserved := rail.Range.Reserved(rail.Parent.Prefix, r.Host.Routes[rail.Parent])
		room := rail.Range.Size() - len(reserved)
		if room >= p.RdmaHcaMax {
			continue
		}
		message := fmt.Sprintf("has %d shares, but the block %s of %s holds only %d pods: a gateway or an end of the subnet takes %s",
			p.RdmaHcaMax, rail.block(), rail.HCA, room, wording.List(convert(reserved, netip.Addr.String)))
		remedy := fmt.Sprintf("lower rdmaHcaMax to %d, or give the node another address on %s", room, rail.Parent.Netdev)
		problems = append(problems, p.problem(problem.BlockShort, message, remedy)...)
	}
	return problems
}

// ownFault says why a perHCA pool cannot give an HCA, whatever the state of its ports, or returns "".
func (p *Pool) ownFault(hca *host.HCA) string {
	if slices.Contains(p.Parentless, hca) {
		return withoutParent(hca)
	}
	return p.shortfall()
}

func (p *Pool) reportNetwork() *report.Network {
	if p.Network == nil {
		return nil
	}
	network := &report.Network{Type: p.Network.Type, NoGIDView: !p.Network.GIDView}
	network.Addresses = convert(p.ranges(), func(entry blocks.Range) report.Range { return report.Range(entry) })
	network.Rails = convert(p.Rails(), func(rail Rail) report.Rail {
		return report.Rail{HCA: rail.HCA, Parent: rail.Parent.Netdev, Address: rail.Parent.Prefix.String(), Block: rail.block().String()}
	})
	return network
}
