package api

import "net/netip"

// Network gives each pod with a share an interface and an address on each RoCE HCA.
type Network struct {
	Type NetworkType
	// Addresses is not empty, and of one family. The first entry that holds the address of an HCA's netdev applies to that HCA.
	Addresses []AddressRange
	// GIDView has a container see only its pod's GIDs as RoCE v2, so that libraries take those.
	GIDView bool
}

// IsIPv6 is false for nil.
func (n *Network) IsIPv6() bool { return n != nil && n.Addresses[0].Hosts.Addr().Is6() }

// NetworkType is the kind of interface that a pod gets.
type NetworkType string

// The values of a network's type.
const (
	Macvlan NetworkType = "macvlan"
	IPvlan  NetworkType = "ipvlan"
)

// AddressRange says which addresses the pods of the nodes in Hosts get. For IPv4 it divides Pods, which does not overlap
// Hosts, into equal blocks, one for each address of Hosts. For IPv6, Pods is the zero Prefix.
type AddressRange struct {
	Hosts netip.Prefix
	Pods  netip.Prefix
}
