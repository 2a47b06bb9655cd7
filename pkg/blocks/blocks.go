// Package blocks works out the addresses of pods from those of their nodes.
//
// The addresses of nodes are unique already, so each can stand for a block of a larger range. No node has to ask
// another, and nothing is stored.
package blocks

import (
	"encoding/binary"
	"math"
	"net/netip"
)

// Range is an api.AddressRange. The hook links this package, and has no use for the rest of api.
type Range struct {
	Hosts netip.Prefix
	Pods  netip.Prefix
}

// IsValid reports whether both ranges are IPv4, and each node has a block.
func (r Range) IsValid() bool { return r.Hosts.Addr().Is4() && r.Pods.Addr().Is4() && r.Size() > 0 }

// scale is how many more bits Pods leaves free than Hosts does.
func (r Range) scale() int { return r.Hosts.Bits() - r.Pods.Bits() }

// Size returns the number of addresses in a block, which is 0 if Pods is smaller than Hosts.
func (r Range) Size() int {
	if r.scale() < 0 {
		return 0
	}
	return 1 << r.scale()
}

// Block returns the addresses that a node owns through its address, which lies in Hosts.
func (r Range) Block(node netip.Addr) netip.Prefix {
	return r.Scaled(netip.PrefixFrom(node, node.BitLen()))
}

// Scaled returns the blocks of all nodes in a subnet, which overlaps Hosts.
func (r Range) Scaled(subnet netip.Prefix) netip.Prefix {
	if subnet.Bits() <= r.Hosts.Bits() {
		return r.Pods
	}
	offset := number(subnet.Masked().Addr()) - number(r.Hosts.Addr())
	first := address(number(r.Pods.Addr()) + offset<<r.scale())
	return netip.PrefixFrom(first, subnet.Bits()-r.scale())
}

// SharesSubnet reports whether pods lie in the subnet of a node's address, and so are the neighbours of nodes.
func (r Range) SharesSubnet(node netip.Prefix) bool {
	return node.Bits() <= r.Pods.Bits() && node.Contains(r.Pods.Addr())
}

// Subnet returns the subnet of the pods of a node, whose address comes with the length of its own subnet.
func (r Range) Subnet(node netip.Prefix) netip.Prefix {
	if r.SharesSubnet(node) {
		return node.Masked()
	}
	return r.Scaled(node)
}

// Last returns the last address of an IPv4 prefix.
func Last(prefix netip.Prefix) netip.Addr {
	return address(number(prefix.Addr()) | math.MaxUint32>>prefix.Bits())
}

func number(addr netip.Addr) uint32 { return binary.BigEndian.Uint32(addr.AsSlice()) }

func address(number uint32) netip.Addr {
	var bytes [4]byte
	binary.BigEndian.PutUint32(bytes[:], number)
	return netip.AddrFrom4(bytes)
}
