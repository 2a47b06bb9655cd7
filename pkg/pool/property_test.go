package pool_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
)

var vocabulary = api.Selectors{
	api.Vendors: {"15b3", "8086", "1d0f"}, api.DeviceIDs: {"1017", "101b"}, api.Drivers: {"mlx5_core", "ice"},
	api.IfNames: {"eth0", "eth1", "eth[2-4]", "*"}, api.LinkTypes: {"ether", "infiniband"}, api.RdmaDevices: {"hca0", "hca[1-3]", "hca?"},
	api.PCIAddresses: {"0000:01:00.0", "0000:02:00.0"}, api.FunctionTypes: {"pf", "vf", "sf", "virtual"},
}

func TestSelectorRules(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	keys := slices.Sorted(maps.Keys(vocabulary))
	pick := func(s api.Selector) string { return vocabulary[s][random.IntN(len(vocabulary[s]))] }
	selected := 0
	for range 1000 {
		h := &host.Host{}
		for i := range 6 {
			h.HCAs = append(h.HCAs, host.HCA{Name: fmt.Sprint("hca", i), FunctionType: pick(api.FunctionTypes), Nodes: make([]host.Node, 1),
				Function: host.Function{PCIAddress: pick(api.PCIAddresses), VendorID: pick(api.Vendors), DeviceID: pick(api.DeviceIDs), Driver: pick(api.Drivers)},
				Netdevs:  []host.Netdev{{Name: fmt.Sprint("eth", random.IntN(6)), Role: host.RoleOwn, LinkType: pick(api.LinkTypes)}}})
		}
		// members returns a bit for each member.
		members := func(selectors api.Selectors) (bits int) {
			p := pool.Resolve(api.Config{Pools: []api.Pool{{RdmaHcaMax: 1, Selectors: selectors}}}, h, nil).Pools[0]
			if len(p.HCAs)+len(p.Rejected) != len(h.HCAs) {
				t.Fatalf("%v: an HCA has no verdict", selectors)
			}
			for _, member := range p.HCAs {
				bits |= 1 << (member.Name[3] - '0')
			}
			return bits
		}
		physical := members(api.Selectors{api.FunctionTypes: {"pf", "vf"}})
		random.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
		first := keys[0]
		second := keys[1]
		a := pick(first)
		b := pick(first)
		others := []string{pick(second), pick(second)}
		both := members(api.Selectors{first: {a, b}, second: others})
		selected |= both

		for rule, holds := range map[string]bool{
			"OR within a selector":      both == members(api.Selectors{first: {a}, second: others})|members(api.Selectors{first: {b}, second: others}),
			"AND between selectors":     both&physical == members(api.Selectors{first: {a, b}})&members(api.Selectors{second: others})&physical,
			"order makes no difference": both == members(api.Selectors{second: {others[1], others[0]}, first: {b, a}}),
			"one more selector adds no physical HCA": members(api.Selectors{first: {a, b}, second: others, keys[2]: {pick(keys[2])}})&physical&^both == 0 &&
				both&physical&^members(nil) == 0,
		} {
			if !holds {
				t.Fatalf("%s: broken for %s %v, %s %v on %+v", rule, first, []string{a, b}, second, others, h.HCAs)
			}
		}
	}
	if selected != 1<<6-1 {
		t.Errorf("some HCAs were never selected: %b", selected)
	}
}
