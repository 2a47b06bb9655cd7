package blocks

import (
	"fmt"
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

func TestTheReservedAddressesOfABlock(t *testing.T) {
	viaGateway := []Route{{To: prefix("0.0.0.0/0"), Gateway: netip.MustParseAddr("10.1.0.254")}, {To: prefix("10.1.0.0/24")}}
	for _, test := range []struct{ hosts, pods, node, want string }{
		{"10.1.0.0/28", "10.1.0.128/25", "10.1.0.14/24", "[]"},
		{"10.1.0.0/28", "10.1.0.128/25", "10.1.0.15/24", "[10.1.0.254 10.1.0.255]"},
		{"10.1.0.0/28", "10.1.0.128/25", "10.1.0.15/23", "[10.1.0.254]"},
		{"10.2.0.0/24", "10.3.0.0/20", "10.2.0.0/16", "[10.3.0.0]"},
		{"10.2.0.0/24", "10.3.0.0/24", "10.2.0.0/31", "[]"},
	} {
		r := Range{Hosts: prefix(test.hosts), Pods: prefix(test.pods)}
		if got := fmt.Sprint(r.Reserved(prefix(test.node), viaGateway)); got != test.want {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}

// narrowest returns the route that the kernel would take to an address.
func narrowest(routes []Route, to netip.Addr) (found Route) {
	for _, route := range routes {
		if route.To.Contains(to) && route.To.Bits() > found.To.Bits() {
			found = route
		}
	}
	return found
}

func TestAPodReachesOtherPodsAsItsNodeReachesTheirs(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	entries := []Range{{prefix("192.168.0.0/21"), prefix("198.18.0.0/15")}, {prefix("192.168.8.0/22"), prefix("10.0.0.0/18")}}
	anyNode := func() netip.Addr { return address(number(entries[0].Hosts.Addr()) + random.Uint32N(12<<8)) }
	entryOf := func(node netip.Addr) Range { return entries[node.As4()[2]/8] }
	for range 5000 {
		node := netip.PrefixFrom(anyNode(), 20+random.IntN(11))
		ofNode := []Route{{To: node.Masked()}}
		for gateway := range random.Uint32N(6) {
			// The node's own subnet is always a pod's neighbourhood, so no route here lies within it.
			if to := netip.PrefixFrom(anyNode(), random.IntN(29)).Masked(); !node.Contains(to.Addr()) || to.Bits() < node.Bits() {
				ofNode = append(ofNode, Route{to, address(gateway + 1)})
			}
		}
		ofPod := entryOf(node.Addr()).FabricRoutes(node, ofNode, entries)
		for _, route := range ofPod {
			if !within(route.To, entries[0].Pods) && !within(route.To, entries[1].Pods) {
				t.Fatalf("%s with %v: a pod has a route to %s", node, ofNode, route.To)
			}
		}
		other := anyNode()
		want := narrowest(ofNode, other)
		got := narrowest(ofPod, entryOf(other).Block(other).Addr())
		if got.To.IsValid() != want.To.IsValid() || got.Gateway != want.Gateway {
			t.Fatalf("%s with %v reaches %s by %v, and its pods reach the other's by %v", node, ofNode, other, want, got)
		}
	}
}

func TestAnIPv6PodLiesInItsNodesSubnetAndGoesItsWay(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	r := Range{Hosts: prefix("fd00::/16")}
	anyNode := func() netip.Addr {
		return netip.MustParseAddr(fmt.Sprintf("fd00:%x:%x:%x::7", random.IntN(8), random.IntN(32), random.IntN(32)))
	}
	for range 8000 {
		node := netip.PrefixFrom(anyNode(), 56+random.IntN(9))
		pod := WithInterfaceID(r.Block(node.Addr()), random.Uint64())
		if own := r.PodAddress(pod, node); own.Masked() != node.Masked() || !r.Block(node.Addr()).Contains(pod) || Last(own).Less(pod) {
			t.Fatalf("a pod of %s gets %s", node, own)
		}
		ofNode := []Route{{To: node.Masked()}}
		for gateway := range random.Uint64N(6) {
			ofNode = append(ofNode, Route{netip.PrefixFrom(anyNode(), random.IntN(56)).Masked(), WithInterfaceID(prefix("fe80::/64"), gateway)})
		}
		ofPod := r.FabricRoutes(node, ofNode, []Range{r})
		for _, route := range ofPod {
			if !within(route.To, r.Hosts) {
				t.Fatalf("%s with %v: a pod has a route to %s", node, ofNode, route.To)
			}
		}
		other := anyNode()
		want := narrowest(ofNode, other)
		got := narrowest(ofPod, WithInterfaceID(r.Block(other), random.Uint64()))
		if got.To.IsValid() != want.To.IsValid() || got.Gateway != want.Gateway {
			t.Fatalf("%s with %v reaches %s by %v, and its pods reach the other's by %v", node, ofNode, other, want, got)
		}
	}
}

func TestAPointToPointRailLosesNoAddress(t *testing.T) {
	r := Range{Hosts: prefix("10.2.0.0/24"), Pods: prefix("10.3.0.0/20")}
	for _, node := range []netip.Prefix{prefix("10.2.0.0/31"), prefix("10.2.0.1/31"), prefix("10.2.0.9/32")} {
		pod := r.Block(node.Addr()).Addr()
		if reserved := r.Reserved(node, nil); len(reserved) > 0 || r.PodAddress(pod, node) != Single(pod) {
			t.Errorf("%s reserves %v, and a pod gets %s", node, reserved, r.PodAddress(pod, node))
		}
	}
}
