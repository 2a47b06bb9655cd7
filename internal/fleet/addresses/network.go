package addresses

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
	"github.com/rdma-shared/rdma-shared-driver/pkg/blocks"
)

// Network is the value of a pool's key network. Its JSON is that of the config.
type Network struct {
	Type      api.NetworkType `json:"type"`
	GIDView   *bool           `json:"gidView,omitempty"`
	Addresses []report.Range  `json:"addresses"`
}

// Suggestion is a network for a pool, and what its admin should know of it.
type Suggestion struct {
	Network Network
	// Rails counts those that it serves, and Unserved names the RoCE HCAs that have no address of its family.
	Rails    int
	Unserved []string
	Shares   int
	// Room counts the nodes' addresses that its entries have a block for. It is 0 on IPv6, which has no blocks.
	Room int64
	// Remaps is set if running pods may have addresses that it gives to other nodes.
	Remaps bool
}

// Taken is a range that something else uses.
type Taken struct {
	netip.Prefix
	// By is in words, such as "the cluster's Services".
	By string
}

// Suggest works out the network of a pool for the rails that its nodes have now. The family of pods chooses that of
// the rails. On IPv6 nothing else of it matters.
func Suggest(pool string, reports Reports, pods netip.Prefix, ofCluster []Taken) (*Suggestion, error) {
	s := &Suggestion{Network: Network{Type: api.Macvlan}}
	var demand Demand
	for _, node := range slices.Sorted(maps.Keys(reports)) {
		s.addNode(&demand, node, reports[node], reports[node].Pool(pool), pods.Addr().Is6())
	}
	s.Rails = len(demand.Nodes)
	s.Shares = demand.Shares
	if s.Rails == 0 {
		return nil, errors.New(`no RoCE HCA of the pool has an address of that range's family; "kubectl rdma inspect NODE -o json" shows their addresses, and for IPv6 rails any IPv6 range will do`)
	}
	entries, err := demand.entriesBeside(pods, ofCluster, rangesOfOtherPools(pool, reports))
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		s.Network.Addresses = append(s.Network.Addresses, report.Range(entry))
		if pods.Addr().Is4() {
			s.Room += size(entry.Hosts)
		}
	}
	s.Remaps = slices.ContainsFunc(RailsOf(pool, reports), func(rail Rail) bool {
		return slices.ContainsFunc(entries, func(entry blocks.Range) bool { return entry.Moves(rail.Block, rail.Address.Addr()) })
	})
	return s, nil
}

// addNode keeps the choices that the pool's network has made already.
func (s *Suggestion) addNode(demand *Demand, node string, r *report.Report, pool report.Pool, wantsIPv6 bool) {
	// A driver of the last release tells only how many shares it offers.
	demand.Shares = max(demand.Shares, pool.RdmaHcaMax, pool.Shares)
	if pool.Network != nil && pool.Network.Type == api.IPvlan {
		s.Network.Type = api.IPvlan
	}
	if pool.Network != nil && pool.Network.NoGIDView {
		s.Network.GIDView = new(false)
	}
	for _, hca := range r.HCAs {
		_, isWithheld := cluster.Withheld(pool, hca.Name)
		if !hca.IsRoCE() || !isWithheld && !slices.Contains(pool.HCAs, hca.Name) {
			continue
		}
		address, found := parentOf(hca, pool, wantsIPv6)
		if !found {
			s.Unserved = append(s.Unserved, hca.Name+" of "+node)
			continue
		}
		demand.Nodes = append(demand.Nodes, address)
		if blocks.IsPointToPoint(address) {
			s.Network.Type = api.IPvlan
		}
	}
}

// parentOf prefers the address that the HCA's pods go by now, and else takes its first.
func parentOf(hca report.HCA, pool report.Pool, wantsIPv6 bool) (first netip.Prefix, found bool) {
	for _, address := range hca.Addresses {
		prefix := address.Prefix
		if prefix.Addr().Is6() != wantsIPv6 || wantsIPv6 && prefix.Bits() > blocks.IPv6Bits {
			continue
		}
		if pool.Network != nil && slices.ContainsFunc(pool.Network.Rails, func(rail report.Rail) bool { return rail.Address == prefix.String() }) {
			return prefix, true
		}
		first = cmp.Or(first, prefix)
	}
	return first, first.IsValid()
}

func rangesOfOtherPools(pool string, reports Reports) map[blocks.Range]string {
	ranges := map[blocks.Range]string{}
	for _, r := range reports {
		for _, other := range r.Pools {
			if other.Name == pool || other.Network == nil {
				continue
			}
			for _, entry := range other.Network.Addresses {
				ranges[blocks.Range(entry)] = other.Name
			}
		}
	}
	return ranges
}

// entriesBeside keeps clear of all that the driver would refuse.
func (d Demand) entriesBeside(pods netip.Prefix, taken []Taken, ofOtherPools map[blocks.Range]string) ([]blocks.Range, error) {
	if pods.Addr().Is6() {
		for _, other := range taken {
			d.Avoid = append(d.Avoid, other.Prefix)
		}
		return d.SuggestIPv6()
	}
	taken = slices.Clone(taken)
	for _, reserved := range blocks.ReservedIPv4 {
		taken = append(taken, Taken{reserved, "the reserved range"})
	}
	for entry, pool := range ofOtherPools {
		taken = append(taken, Taken{entry.Pods, "the pods of " + pool}, Taken{entry.Hosts, "the hosts of " + pool})
		d.Avoid = append(d.Avoid, entry.Pods)
	}
	if i := slices.IndexFunc(taken, func(other Taken) bool { return other.Overlaps(pods) }); i >= 0 {
		return nil, fmt.Errorf("%s overlaps %s, %s; give a range that nothing else uses", pods, taken[i].By, taken[i].Prefix)
	}
	return d.SuggestIPv4(pods)
}
