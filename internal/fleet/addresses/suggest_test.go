package addresses

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/pkg/blocks"
	"github.com/rdma-shared/rdma-shared-driver/pkg/config"
)

var prefix = netip.MustParsePrefix

func ipv4(number, bits int) netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{byte(number >> 24), byte(number >> 16), byte(number >> 8), byte(number)}), bits)
}

// layouts give the address of a node on a rail, in the ways that fabrics are numbered.
var layouts = map[string]func(node, rail int) netip.Prefix{
	"a /16 for each rail":     func(node, rail int) netip.Prefix { return ipv4(10<<24+rail<<16+node+1, 16) },
	"one subnet":              func(node, rail int) netip.Prefix { return ipv4(172<<24+16<<16+node*8+rail+1, 12) },
	"a /26 for each leaf":     func(node, rail int) netip.Prefix { return ipv4(10<<24+rail<<21+node/32<<6+node%32+2, 26) },
	"a /24 for each leaf":     func(node, rail int) netip.Prefix { return ipv4(10<<24+node/32<<16+rail<<8+node%32+10, 24) },
	"a /31 for each port":     func(node, rail int) netip.Prefix { return ipv4(100<<24+64<<16+rail<<17+2*node+1, 31) },
	"a /32 for each port":     func(node, rail int) netip.Prefix { return ipv4(10<<24+node<<8+rail, 32) },
	"rails in distant ranges": func(node, rail int) netip.Prefix { return ipv4((10+23*rail)<<24+node+1, 22) },
}

func fabric(layout string, nodes, rails int) (addresses []netip.Prefix) {
	for node := range nodes {
		for rail := range rails {
			addresses = append(addresses, layouts[layout](node, rail))
		}
	}
	return addresses
}

// accepted returns the entries as the driver reads them from a config.
func accepted(t *testing.T, entries []blocks.Range, shares int) (read []blocks.Range) {
	t.Helper()
	var items []string
	for _, entry := range entries {
		if entry.IsIPv6() {
			items = append(items, fmt.Sprintf("{hosts: %q}", entry.Hosts))
		} else {
			items = append(items, fmt.Sprintf("{hosts: %s, pods: %s}", entry.Hosts, entry.Pods))
		}
	}
	file, err := config.Parse("c", fmt.Appendf(nil, "configList: [{resourceName: a, rdmaHcaMax: %d, network: {addresses: [%s]}}]", shares, strings.Join(items, ", ")))
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range file.Pools[0].Network.Addresses {
		read = append(read, blocks.Range(entry))
	}
	return read
}

func entryOf(entries []blocks.Range, node netip.Prefix) (blocks.Range, bool) {
	i := slices.IndexFunc(entries, func(entry blocks.Range) bool { return entry.Serves(node) })
	if i < 0 {
		return blocks.Range{}, false
	}
	return entries[i], true
}

func TestWhatIsSuggestedForUsualFabrics(t *testing.T) {
	for _, test := range []struct {
		layout       string
		nodes, rails int
		shares       int
		pods, want   string
	}{
		{"a /16 for each rail", 2, 1, 8, "198.18.0.0/15", "[{10.0.0.0/18 198.18.0.0/15}]"},
		{"a /16 for each rail", 100, 2, 63, "198.18.0.0/15", "[{10.0.0.0/22 198.18.0.0/16} {10.1.0.0/22 198.19.0.0/16}]"},
		{"a /24 for each leaf", 20, 8, 16, "198.18.0.0/15", "[{10.0.0.0/20 198.18.0.0/16}]"},
		{"a /31 for each port", 2, 1, 64, "198.18.0.0/15", "[{100.64.0.0/29 198.18.0.0/23}]"},
		{"a /16 for each rail", 1000, 8, 63, "198.18.0.0/15", "198.18.0.0/15 is too small for 63 shares on each of 8000 rails; give a /13 or larger, or lower rdmaHcaMax"},
		{"a /16 for each rail", 2, 1, 8, "10.0.0.0/15", "a node has 10.0.0.1/16 on a rail, which overlaps 10.0.0.0/15; the two must lie apart"},
	} {
		entries, err := Demand{Nodes: fabric(test.layout, test.nodes, test.rails), Shares: test.shares}.SuggestIPv4(prefix(test.pods))
		got := fmt.Sprint(entries)
		if err != nil {
			got = err.Error()
		}
		if got != test.want {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}

func TestEachNodeGetsABlockOfItsOwnFromASuggestion(t *testing.T) {
	random := rand.New(rand.NewPCG(25, 1))
	names := slices.Sorted(maps.Keys(layouts))
	for round := range 10 * len(names) {
		layout := names[round%len(names)]
		nodes := 1 + random.IntN(1<<random.IntN(10))
		rails := 1 + random.IntN(8)
		if round < len(names) {
			nodes, rails = 1000, 8
		}
		// Some nodes of a real fleet are away.
		all := fabric(layout, nodes, rails)
		demand := Demand{Nodes: append(slices.DeleteFunc(all[1:], func(netip.Prefix) bool { return random.IntN(20) == 0 }), all[0]), Shares: 1 + random.IntN(128)}
		pods := netip.PrefixFrom(netip.MustParseAddr("200.0.0.0"), 8+random.IntN(12))
		t.Run(fmt.Sprintf("%s, %d x %d, %d shares in %s", layout, nodes, rails, demand.Shares, pods), func(t *testing.T) {
			entries, err := demand.SuggestIPv4(pods)
			if err != nil {
				// The range that the error asks for must do.
				var bits int
				_, advice, _ := strings.Cut(err.Error(), "give a /")
				if _, scanErr := fmt.Sscan(advice, &bits); scanErr != nil {
					t.Fatal(err)
				}
				pods = netip.PrefixFrom(pods.Addr(), bits)
				if entries, err = demand.SuggestIPv4(pods); err != nil {
					t.Fatal(err)
				}
			}
			checkBlocks(t, demand, pods, accepted(t, entries, demand.Shares))
		})
	}
}

func checkBlocks(t *testing.T, demand Demand, pods netip.Prefix, entries []blocks.Range) {
	var given []netip.Prefix
	for _, node := range demand.Nodes {
		entry, found := entryOf(entries, node)
		if !found {
			t.Fatalf("no entry holds %s", node)
		}
		block := entry.Block(node.Addr())
		if !pods.Contains(block.Addr()) || entry.Size()-len(entry.Reserved(node, nil)) < demand.Shares {
			t.Fatalf("%s gets %s", node, block)
		}
		given = append(given, block)
	}
	slices.SortFunc(given, func(a, b netip.Prefix) int { return a.Addr().Compare(b.Addr()) })
	for i := 1; i < len(given); i++ {
		if given[i].Overlaps(given[i-1]) {
			t.Fatalf("two nodes get %s", given[i])
		}
	}
}

func TestASuggestionHasRoomForTwiceTheNodesIfTheRangeHas(t *testing.T) {
	for layout := range layouts {
		entries, err := Demand{Nodes: fabric(layout, 256, 8), Shares: 4}.SuggestIPv4(prefix("200.0.0.0/5"))
		if err != nil {
			t.Fatal(err)
		}
		served := slices.DeleteFunc(fabric(layout, 500, 8), func(node netip.Prefix) bool { _, found := entryOf(entries, node); return !found })
		if len(served) != 500*8 {
			t.Errorf("%s: %v hold %d rails", layout, entries, len(served))
		}
	}
}

func TestIPv6EntriesHoldAllRailsAndNoOtherNetwork(t *testing.T) {
	random := rand.New(rand.NewPCG(25, 2))
	for range 50 {
		demand := Demand{Avoid: []netip.Prefix{prefix("fd00:10:96::/112"), prefix("fd00:10:244::/56")}}
		for node := range 1 + random.IntN(1000) {
			for _, rail := range []string{"fd00:1", "fd00:2", "fd00:11", "fd00:12", "fd00:f", "fd01:0", "2001:db8", "2a02:1"}[:1+node%8] {
				demand.Nodes = append(demand.Nodes, prefix(fmt.Sprintf("%s:%x:%x::1/64", rail, node/32, node%32)))
			}
		}
		entries, err := demand.SuggestIPv6()
		if err != nil || len(entries) > 8 {
			t.Fatal(entries, err)
		}
		entries = accepted(t, entries, 63)
		for _, node := range demand.Nodes {
			if entry, found := entryOf(entries, node); !found || blocks.OverlapsAny(entry.Hosts, demand.Avoid) {
				t.Fatalf("%s gets %v of %v", node, entry, entries)
			}
		}
	}
}
