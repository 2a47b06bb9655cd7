package blocks

import (
	"math/rand/v2"
	"net/netip"
	"testing"
)

var prefix = netip.MustParsePrefix

func TestTheBlockAndSubnetOfANode(t *testing.T) {
	for _, test := range []struct{ hosts, pods, node, block, subnet string }{
		{"192.168.0.0/16", "10.64.0.0/10", "192.168.10.7/24", "10.66.129.192/26", "10.66.128.0/18"},
		{"192.168.8.0/21", "10.64.0.0/17", "192.168.11.2/24", "10.64.48.32/28", "10.64.48.0/20"},
		// The pods lie within the node's subnet.
		{"10.1.0.0/24", "10.1.64.0/18", "10.1.0.3/16", "10.1.64.192/26", "10.1.0.0/16"},
		// The node's subnet is larger than hosts, and the pods lie elsewhere.
		{"10.1.0.0/24", "10.2.0.0/20", "10.1.0.3/16", "10.2.0.48/28", "10.2.0.0/20"},
		{"10.1.0.0/24", "10.2.0.0/24", "10.1.0.255/23", "10.2.0.255/32", "10.2.0.0/24"},
	} {
		r := Range{Hosts: prefix(test.hosts), Pods: prefix(test.pods)}
		node := prefix(test.node)
		if got := r.Block(node.Addr()); got != prefix(test.block) {
			t.Errorf("%+v: the block is %s", test, got)
		}
		if got := r.Subnet(node); got != prefix(test.subnet) {
			t.Errorf("%+v: the subnet is %s", test, got)
		}
	}
}

func within(inner, outer netip.Prefix) bool {
	return inner.Bits() >= outer.Bits() && outer.Contains(inner.Addr())
}

func TestBlocksLieApartAndWithinPods(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	anyIn := func(p netip.Prefix) netip.Addr { return address(number(p.Addr()) + random.Uint32()>>p.Bits()) }
	for range 50_000 {
		podBits := 1 + random.IntN(32)
		hostBits := podBits + random.IntN(33-podBits)
		r := Range{
			Hosts: netip.PrefixFrom(address(random.Uint32()), hostBits).Masked(),
			Pods:  netip.PrefixFrom(address(random.Uint32()), podBits).Masked(),
		}
		if r.Hosts.Overlaps(r.Pods) {
			continue
		}
		node := netip.PrefixFrom(anyIn(r.Hosts), random.IntN(33))
		block := r.Block(node.Addr())
		if block != block.Masked() || !within(block, r.Pods) || 1<<(32-block.Bits()) != r.Size() {
			t.Fatalf("%+v: %s owns %s", r, node, block)
		}
		subnet := r.Subnet(node)
		for _, other := range []netip.Addr{anyIn(r.Hosts), node.Addr(), node.Addr().Next(), node.Addr().Prev()} {
			if !r.Hosts.Contains(other) {
				continue
			}
			if r.Block(other).Overlaps(block) != (other == node.Addr()) {
				t.Fatalf("%+v: %s owns %s, and %s owns %s", r, node, block, other, r.Block(other))
			}
			if node.Contains(other) && !within(r.Block(other), subnet) {
				t.Fatalf("%+v: %s and %s are neighbours, and their pods are not", r, node, other)
			}
		}
	}
}

func TestTheEndsOfASubnetAreNotUsable(t *testing.T) {
	for _, test := range []struct {
		addr, subnet string
		want         bool
	}{
		{"10.0.0.0", "10.0.0.0/23", false},
		{"10.0.0.255", "10.0.0.0/23", true},
		{"10.0.1.0", "10.0.0.0/23", true},
		{"10.0.1.255", "10.0.0.0/23", false},
		{"10.0.0.0", "10.0.0.0/31", true},
	} {
		if got := Usable(netip.MustParseAddr(test.addr), prefix(test.subnet)); got != test.want {
			t.Errorf("%+v: got %t", test, got)
		}
	}
}
