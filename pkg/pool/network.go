package pool

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
	"github.com/rdma-shared/rdma-shared-driver/pkg/blocks"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
)

// Rail is where a pod gets its interface on one HCA.
type Rail struct {
	HCA string
	// Parent is the netdev below the interface, and its address within Range.Hosts.
	Parent host.Address
	Range  blocks.Range
}

// Block returns the addresses that the node gives its pods on the rail.
func (r Rail) Block() netip.Prefix { return r.Range.Block(r.Parent.Prefix.Addr()) }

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
			if blocks.Range(entry).Serves(address.Prefix) {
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

// RailsThatNeedIPvlan returns the point-to-point rails of a macvlan pool. The switch sends what it routes to a node's
// block to the node's own MAC address, which no macvlan gets.
func (p *Pool) RailsThatNeedIPvlan() []Rail {
	return slices.DeleteFunc(p.Rails(), func(rail Rail) bool {
		return p.Network.Type == api.IPvlan || !blocks.IsPointToPoint(rail.Parent.Prefix)
	})
}

// DownParent returns the name of an HCA's parent if that is down, and otherwise "".
func (p *Pool) DownParent(hca *host.HCA) string {
	if rail, found := p.railOf(hca); found && rail.Parent.Down {
		return rail.Parent.Netdev
	}
	return ""
}

func (p *Pool) rejectParentless(hca *host.HCA) Rejection {
	rejection := Rejection{HCA: hca.Name, Selector: report.NetworkCheck}
	for _, entry := range p.Network.Addresses {
		wanted := "an address in " + entry.Hosts.String()
		if p.Network.IsIPv6() {
			wanted += " whose subnet is a /64 or larger"
		}
		rejection.Wanted = append(rejection.Wanted, wanted)
	}
	for _, address := range hca.Addresses {
		rejection.Actual = append(rejection.Actual, fmt.Sprintf("%s on %s", address.Prefix, address.Netdev))
	}
	return rejection
}

// Ranges returns the entries of the pool's network, if it has one.
func (p *Pool) Ranges() (ranges []blocks.Range) {
	if p.Network == nil {
		return nil
	}
	for _, entry := range p.Network.Addresses {
		ranges = append(ranges, blocks.Range(entry))
	}
	return ranges
}
