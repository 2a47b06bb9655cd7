// Package reporting makes the report of a state.
package reporting

import (
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/rdma-shared/rdma-shared-driver/internal/cordon"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
	"github.com/rdma-shared/rdma-shared-driver/pkg/blocks"
	"github.com/rdma-shared/rdma-shared-driver/pkg/diagnosis"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// Offering returns the findings of a front end that has no problem, and has published all that it has room for.
func Offering(s *pool.State, offered func(*pool.Pool) int) report.Findings {
	var findings report.Findings
	for i := range s.Pools {
		findings.Offers = append(findings.Offers, report.Offer{Shares: offered(&s.Pools[i])})
	}
	return findings
}

// Of returns the report of a state, with what the components have found.
func Of(s *pool.State, findings report.Findings) *report.Report {
	r := &report.Report{
		HCAs:     convert(s.Host.HCAs, func(hca host.HCA) report.HCA { return reportHCA(hca, s.Host) }),
		Problems: slices.Concat(s.Problems, findings.Problems),
		Skipped: convert(s.Skipped, func(skipped pool.Skipped) report.Skipped {
			return report.Skipped{Name: skipped.Name, Why: diagnosis.WhySkipped(s, skipped)}
		}),
		Undecided:     s.UndecidedNames(),
		NvidiaPeermem: s.Host.NvidiaPeermem,
		Members:       convert(s.Members(), func(hca *host.HCA) report.HCA { return reportHCA(*hca, s.Host) }),
	}
	r.PeriodicUpdateInterval = new(int(s.PeriodicUpdateInterval.Seconds()))
	if s.Node != nil {
		r.Cordons = r.CordonsOf(cordon.Parse(s.Node.Cordon, s.Node.CordonNotes))
	}
	withheld := map[string]bool{}
	for _, p := range r.Problems {
		if p.Has(problem.Withholds) {
			withheld[p.Pool] = true
		}
	}
	for i := range s.Pools {
		p := &s.Pools[i]
		grant := p.Grant(p.Access)
		r.Pools = append(r.Pools, report.Pool{
			Name:         p.Name(),
			NodeSelector: labels.Set(p.NodeSelector).String(),
			RdmaHcaMax:   p.RdmaHcaMax,
			Offer:        findings.Offers[i],
			Settings:     p.Settings,
			Network:      reportNetwork(p),
			Env:          grant.Env,
			Healthy:      p.Healthy() && !withheld[p.Name()],
			Empty:        diagnosis.WhyEmpty(s.Host, p),
			HCAs:         p.HCANames(),
			Nodes:        convert(grant.Nodes, func(node host.Node) string { return node.Path }),
			Rejected:     convert(p.Rejected, func(r pool.Rejection) report.Rejection { return report.Rejection(r) }),
			Unmatched:    convert(p.Unmatched, func(u pool.Unmatched) report.Unmatched { return report.Unmatched(u) }),
			ActivePorts:  activePorts(p.HCAs),
		})
	}
	return r
}

func reportNetwork(p *pool.Pool) *report.Network {
	if p.Network == nil {
		return nil
	}
	network := &report.Network{Type: p.Network.Type, NoGIDView: !p.Network.GIDView}
	network.Addresses = convert(p.Ranges(), func(entry blocks.Range) report.Range { return report.Range(entry) })
	network.Rails = convert(p.Rails(), func(rail pool.Rail) report.Rail {
		return report.Rail{HCA: rail.HCA, Parent: rail.Parent.Netdev, Address: rail.Parent.Prefix.String(), Block: rail.Block().String()}
	})
	return network
}

// reportHCA converts whole structs where it can, so that a field that only one side has does not compile.
func reportHCA(hca host.HCA, h *host.Host) report.HCA {
	return report.HCA{
		Name:         hca.Name,
		ID:           hca.ID,
		FunctionType: hca.FunctionType,
		Function:     report.Function(hca.Function),
		Netdevs: convert(hca.Netdevs, func(n host.Netdev) report.Netdev {
			return report.Netdev{Name: n.Name, Role: string(n.Role), LinkType: n.LinkType, MTU: n.MTU}
		}),
		Ports:            convert(hca.Ports, func(port host.Port) report.Port { return report.Port(port) }),
		Nodes:            convert(hca.Nodes, func(node host.Node) report.DeviceNode { return report.DeviceNode(node) }),
		Isolated:         hca.Isolated,
		SubnetManagement: hca.SubnetManagement,
		Addresses:        convert(hca.Addresses, func(a host.Address) report.Address { return reportAddress(a, h.Routes[a]) }),
		PhysicalFunction: hca.PhysicalFunction,
		Firmware:         hca.Firmware,
		VerbsABI:         hca.VerbsABI,
		PCIe:             convert(hca.PCIe, func(link host.PCIeLink) report.PCIeLink { return report.PCIeLink(link) }),
		DownBondLinks:    convert(hca.DownBondLinks, func(link host.BondLink) report.BondLink { return report.BondLink(link) }),
		FullPKeys:        convert(hca.FullPKeys, func(key host.PKey) report.PKey { return report.PKey(key) }),
	}
}

func reportAddress(a host.Address, routes []blocks.Route) report.Address {
	// A check asks every node for its report, and with BGP each can have a route to every other.
	const mostRoutes = 16
	address := report.Address{Netdev: a.Netdev, Prefix: a.Prefix, Down: a.Down}
	if len(routes) > 0 && len(routes) <= mostRoutes {
		address.Routes = convert(routes, func(route blocks.Route) netip.Prefix { return route.To })
	}
	return address
}

// convert returns a list that is never nil, so that JSON has no null for it.
func convert[From, To any](items []From, one func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = one(item)
	}
	return converted
}

func activePorts(hcas []*host.HCA) (active int) {
	for _, hca := range hcas {
		for _, port := range hca.Ports {
			if port.Active() {
				active++
			}
		}
	}
	return active
}
