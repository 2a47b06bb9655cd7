// Package blocks works out the addresses of pods from those of their nodes.
//
// The addresses of nodes are unique already, so each IPv4 one can stand for a block of a larger range. On IPv6 a pod
// takes a random address in its node's /64. Either way no node has to ask another, and nothing is stored.
package blocks

import (
	"encoding/binary"
	"net/netip"
	"slices"
)

// IPv6Bits is the length of the prefix in which a pod takes its IPv6 address. With 64 random bits, two never meet.
const IPv6Bits = 64

// Range is an api.AddressRange. The hook links this package, and has no use for the rest of api.
type Range struct {
	Hosts netip.Prefix
	// Pods is the zero Prefix for IPv6.
	Pods netip.Prefix
}

// IsIPv6 reports whether pods take their addresses in the subnets of their nodes, with no blocks.
func (r Range) IsIPv6() bool { return r.Hosts.Addr().Is6() }

// IsValid reports whether each node has addresses for its pods.
func (r Range) IsValid() bool {
	if r.IsIPv6() {
		return r.Hosts.Bits() <= IPv6Bits && !r.Pods.IsValid()
	}
	return r.Hosts.Addr().Is4() && r.Pods.Addr().Is4() && r.Size() > 0
}

// AllPods returns the range that holds the addresses of all pods.
func (r Range) AllPods() netip.Prefix {
	if r.IsIPv6() {
		return r.Hosts
	}
	return r.Pods
}

// scale is how many more bits Pods leaves free than Hosts does.
func (r Range) scale() int { return r.Hosts.Bits() - r.Pods.Bits() }

// Size returns the number of addresses in an IPv4 block, which is 0 if Pods is smaller than Hosts.
func (r Range) Size() int {
	if r.scale() < 0 {
		return 0
	}
	return 1 << r.scale()
}

// Serves reports whether a node's address, with the length of its subnet, can be the parent of pods.
func (r Range) Serves(node netip.Prefix) bool {
	return r.Hosts.Contains(node.Addr()) && (!r.IsIPv6() || node.Bits() <= IPv6Bits)
}

// Block returns the addresses that the pods of a node take, whose address lies in Hosts.
func (r Range) Block(node netip.Addr) netip.Prefix {
	if r.IsIPv6() {
		return netip.PrefixFrom(node, IPv6Bits).Masked()
	}
	return r.Scaled(Single(node))
}

// Moves reports whether the entry would give some of a node's present block to another node.
func (r Range) Moves(block netip.Prefix, node netip.Addr) bool {
	stays := r.Hosts.Contains(node) && r.Block(node) == block
	return r.Pods.Overlaps(block) && !stays
}

// Scaled returns where the pods of all nodes in a subnet are. The subnet overlaps Hosts.
func (r Range) Scaled(subnet netip.Prefix) netip.Prefix {
	switch {
	case subnet.Bits() <= r.Hosts.Bits():
		return r.AllPods()
	case r.IsIPv6():
		return subnet.Masked()
	}
	offset := number(subnet.Masked().Addr()) - number(r.Hosts.Addr())
	first := address(number(r.Pods.Addr()) + offset<<r.scale())
	return netip.PrefixFrom(first, subnet.Bits()-r.scale())
}

// SharesSubnet reports whether pods lie in the subnet of a node's address, and so are the neighbours of nodes.
func (r Range) SharesSubnet(node netip.Prefix) bool {
	return r.IsIPv6() || node.Bits() <= r.Pods.Bits() && node.Contains(r.Pods.Addr())
}

// Subnet returns the subnet of the pods of a node, whose address comes with the length of its own subnet.
func (r Range) Subnet(node netip.Prefix) netip.Prefix {
	if r.SharesSubnet(node) {
		return node.Masked()
	}
	return r.Scaled(node)
}

// PodAddress returns a pod's address with the length that its interface gets. Behind a point-to-point link that is a
// single address, so that neither end of the block is lost to broadcast.
func (r Range) PodAddress(pod netip.Addr, node netip.Prefix) netip.Prefix {
	if IsPointToPoint(node) {
		return Single(pod)
	}
	return netip.PrefixFrom(pod, r.Subnet(node).Bits())
}

// IsPointToPoint reports whether a node's address is a /31 or a /32. The switch then looks for no pod on the link: it
// routes the node's block to the node.
func IsPointToPoint(node netip.Prefix) bool { return node.Addr().Is4() && node.Bits() >= 31 }

// Single returns the prefix of one address.
func Single(address netip.Addr) netip.Prefix { return netip.PrefixFrom(address, address.BitLen()) }

// Last returns the last address of a prefix.
func Last(prefix netip.Prefix) netip.Addr {
	bytes := prefix.Addr().AsSlice()
	for bit := prefix.Bits(); bit < 8*len(bytes); bit++ {
		bytes[bit/8] |= 0x80 >> (bit % 8)
	}
	last, _ := netip.AddrFromSlice(bytes) // The length is that of an address.
	return last
}

// WithInterfaceID returns the address of an IPv6 /64 that ends in id.
func WithInterfaceID(subnet netip.Prefix, id uint64) netip.Addr {
	bytes := subnet.Addr().As16()
	binary.BigEndian.PutUint64(bytes[8:], id)
	return netip.AddrFrom16(bytes)
}

// OverlapsAny reports whether a prefix overlaps one of some others.
func OverlapsAny(prefix netip.Prefix, others []netip.Prefix) bool {
	return slices.ContainsFunc(others, prefix.Overlaps)
}

func number(addr netip.Addr) uint32 { return binary.BigEndian.Uint32(addr.AsSlice()) }

func address(number uint32) netip.Addr {
	var bytes [4]byte
	binary.BigEndian.PutUint32(bytes[:], number)
	return netip.AddrFrom4(bytes)
}
