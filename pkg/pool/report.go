package pool

import (
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/rdma-shared/rdma-shared-driver/internal/problem"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
)

// Offering returns the findings of a front end that has no problem, and has published all that it has room for.
func (s *State) Offering(offered func(*Pool) int) report.Findings {
	var findings report.Findings
	for i := range s.Pools {
		findings.Offers = append(findings.Offers, report.Offer{Shares: offered(&s.Pools[i])})
	}
	return findings
}

// Report returns the report of the state, with what the components have found.
func (s *State) Report(findings report.Findings) *report.Report {
	r := &report.Report{
		HCAs:          convert(s.Host.HCAs, reportHCA),
		Problems:      slices.Concat(s.Problems, findings.Problems),
		Skipped:       convert(s.Skipped, func(s Skipped) report.Skipped { return report.Skipped(s) }),
		Undecided:     s.UndecidedNames(),
		NvidiaPeermem: s.Host.NvidiaPeermem,
		Members:       convert(s.Members(), func(hca *host.HCA) report.HCA { return reportHCA(*hca) }),
	}
	r.Cordons = r.CordonsOf(s.cordon)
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
			Offer:        findings.Offers[i],
			Access:       p.Access,
			Memlock:      p.Memlock.String(),
			PodLimits:    p.PodLimits,
			SharesMax:    p.SharesMax,
			MinRate:      p.MinRate,
			MaxFlaps:     p.MaxFlaps,
			PerHCA:       p.PerHCA,
			Network:      p.reportNetwork(),
			DSCP:         p.DSCP,
			Env:          grant.Env,
			Healthy:      p.Healthy() && !withheld[p.Name()],
			Empty:        p.Empty,
			HCAs:         p.HCANames(),
			Nodes:        convert(grant.Nodes, func(node host.Node) string { return node.Path }),
			Rejected:     convert(p.Rejected, func(r Rejection) report.Rejection { return report.Rejection(r) }),
			Unmatched:    convert(p.Unmatched, func(u Unmatched) report.Unmatched { return report.Unmatched(u) }),
			ActivePorts:  activePorts(p.HCAs),
		})
	}
	return r
}

// reportHCA converts whole structs where it can, so that a field that only one side has does not compile.
func reportHCA(hca host.HCA) report.HCA {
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
		Addresses:        convert(hca.Addresses, func(a host.Address) report.Address { return report.Address(a) }),
		PhysicalFunction: hca.PhysicalFunction,
		Firmware:         hca.Firmware,
		VerbsABI:         hca.VerbsABI,
		PCIe:             convert(hca.PCIe, func(link host.PCIeLink) report.PCIeLink { return report.PCIeLink(link) }),
		FullPKeys:        convert(hca.FullPKeys, func(key host.PKey) report.PKey { return report.PKey(key) }),
	}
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
